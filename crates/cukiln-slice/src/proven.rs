//! Slices the input of the host pass, or of a device pass that has none beside it.
//!
//! No other pass reports what a dropped declaration would have. So a declaration goes only if the
//! same text, in the same surroundings, is known to have passed the same compilers without a word.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::items::Item;
use crate::lex::{LineKind, Source};
use crate::names::*;
use crate::{
    Options, Origin, constants, debug_strings, emit, emitters, host_object, items, lex, precompiled, reach, tables,
};

/// A slice that drops less than one token in this many saves too little to risk compiling twice.
const WORTHWHILE_SHARE: usize = 10;

pub struct HostOptions<'a> {
    pub common: Options<'a>,
    /// Text that the compiler will see after this one.
    pub later_text: &'a [u8],
    pub is_proven: &'a dyn Fn(u64) -> bool,
    /// The host compiler optimises.
    pub inlines: bool,
    /// The host compiler writes debug information for functions and external variables, as under `-g1`.
    pub describes_variables: bool,
}

/// The text is `None` if too little is proven yet for a slice to pay.
pub type Sliced = (Option<Vec<u8>>, ProvenSlice);

#[derive(Default)]
pub struct ProvenSlice {
    pub drops_some: bool,
    pub unproven: Vec<Unproven>,
    lacks_special_functions: bool,
    emptied_tables: Vec<Vec<u8>>,
}

impl ProvenSlice {
    /// Whether an object that was compiled from it has a symbol which dropped code would have moved, renumbered or filled.
    pub fn may_have_changed(&self, object: &[u8]) -> bool {
        let has_a_table = || self.emptied_tables.iter().any(|name| memchr::memmem::find(object, name).is_some());
        self.drops_some && (host_object::has_movable_symbol(object, self.lacks_special_functions) || has_a_table())
    }
}

/// A library declaration that stays in full, so that compiling the slice can prove it.
pub struct Unproven {
    pub hash: u64,
    pub file_name: String,
    pub lines: RangeInclusive<u32>,
}

pub fn slice_for_host(text: &[u8], options: &HostOptions) -> Option<Sliced> {
    slice(text, &options.common, options.is_proven, Some(options))
}

pub fn slice_without_host_pass(text: &[u8], options: &Options, is_proven: &dyn Fn(u64) -> bool) -> Option<Sliced> {
    slice(text, options, is_proven, None)
}

/// What compiling the whole of a text proves.
pub fn library_declarations(text: &[u8], origin_of: &dyn Fn(&[u8]) -> Origin) -> Vec<Unproven> {
    let options = Options { origin_of, relocatable: false, relaxed_constexpr: false };
    slice(text, &options, &|_| false, None).map(|(_, slice)| slice.unproven).unwrap_or_default()
}

fn slice(
    text: &[u8],
    options: &Options,
    is_proven: &dyn Fn(u64) -> bool,
    host: Option<&HostOptions>,
) -> Option<Sliced> {
    let source = lex::lex(text, options.origin_of)?;
    let mut unit = items::parse(&source);
    if specialises_for_library_types(&source, &unit.items) {
        return None;
    }
    let unproven = pin_unproven(&source, &mut unit.items, is_proven);
    let mut slice = ProvenSlice { unproven, ..ProvenSlice::default() };
    let pays = |dropped: usize| dropped * WORTHWHILE_SHARE > source.symbols.len();
    let proven = unit.items.iter().filter(|it| it.origin != Origin::User && it.parent.is_none() && !it.is_unproven);
    if !pays(proven.map(|item| item.tokens.len()).sum()) {
        return Some((None, slice));
    }
    emitters::pin(&source, &mut unit.items, options.relocatable);
    let (mut hidden, mut traps) = (vec![false; source.symbols.len()], Vec::new());
    let is_proven = |item: &&Item| !item.is_unproven;
    match host {
        Some(host) => {
            // Debug information describes what was inlined, too.
            slice.lacks_special_functions =
                host.inlines && !host.describes_variables || !host_object::shares_with_special_functions(&source);
            host_object::pin(&source, &mut unit.items, slice.lacks_special_functions);
            constants::pin(&source, &mut unit.items);
            if host.describes_variables {
                debug_strings::pin(&source, &mut unit.items);
            }
            traps = precompiled::set_traps(&source, &unit, &mut hidden);
            slice.emptied_tables =
                tables::hide_from_the_host(&source, unit.items.iter().filter(is_proven), &mut hidden);
        }
        None => tables::hide_from_the_device(&source, unit.items.iter().filter(is_proven), &mut hidden),
    }
    let kept = reach::kept_tokens(&source, &unit.items, hidden, host.map_or(b"", |host| host.later_text));
    drop(unit);
    slice.drops_some = pays(kept.iter().filter(|kept| !**kept).count());
    Some((slice.drops_some.then(|| emit::emit(&source, &kept, &traps)), slice))
}

/// That is an error if any library declaration, used or not, has instantiated the template first.
fn specialises_for_library_types(source: &Source, items: &[Item]) -> bool {
    let mut is_users = vec![false; source.names.count()];
    for item in items.iter().filter(|item| item.origin == Origin::User && !item.is_specialisation) {
        item.names.iter().for_each(|&name| is_users[name as usize] = true);
    }
    items
        .iter()
        .filter(|item| {
            item.origin == Origin::User && source.symbols[item.tokens.clone()].starts_with(&[TEMPLATE, LESS])
        })
        .any(|item| {
            let head = source.symbols[item.tokens.clone()].iter().take_while(|&&symbol| symbol != OPEN_BRACE);
            item.is_specialisation && !head.into_iter().any(|&name| is_users[name as usize])
        })
}

fn pin_unproven(source: &Source, items: &mut [Item], is_proven: &dyn Fn(u64) -> bool) -> Vec<Unproven> {
    // What user code before a declaration can do to it: open a namespace, set a pragma, or declare a name that it uses.
    let (mut surroundings, mut declared) = (0, vec![false; source.names.count()]);
    let mut pragmas =
        source.lines.iter().filter(|line| line.kind == LineKind::Stateful && line.origin == Origin::User).peekable();
    let (mut unproven, mut pins_members) = (Vec::new(), false);
    for item in items {
        if item.parent.is_some() {
            item.pinned |= pins_members;
            continue;
        }
        while let Some(line) = pragmas.next_if(|line| line.tokens.start as usize <= item.tokens.start) {
            surroundings = xxh3_64_with_seed(&source.text[line.start as usize..line.end as usize], surroundings);
        }
        let tokens = &source.symbols[item.tokens.clone()];
        if item.origin == Origin::User {
            item.names.iter().for_each(|&name| declared[name as usize] = true);
            if tokens.starts_with(&[USING, NAMESPACE]) {
                surroundings = xxh3_64_with_seed(source.text_of(item.tokens.clone()), surroundings);
            }
            continue;
        }
        let hash = xxh3_64_with_seed(source.text_of(item.tokens.clone()), surroundings);
        // The C++ library's own names hide the user's from everything in its namespaces.
        let meets_user_code = !item.is_in_std && tokens.iter().any(|&symbol| declared[symbol as usize]);
        pins_members = meets_user_code || !is_proven(hash);
        (item.pinned, item.is_unproven) = (item.pinned || pins_members, pins_members);
        if pins_members && !meets_user_code {
            let (first, last) = (source.line_of(item.tokens.start), source.line_of(item.tokens.end - 1));
            let [path, last_path] = [first, last].map(|line| source.files[line.file as usize].quoted_path);
            let name = path.rsplit(|&byte| byte == b'/' || byte == b'"').nth(1).filter(|_| path == last_path);
            let lines = if name.is_some() && first.number <= last.next_number {
                first.number..=last.next_number
            } else {
                0..=u32::MAX
            };
            unproven.push(Unproven {
                hash,
                file_name: String::from_utf8_lossy(name.unwrap_or_default()).into_owned(),
                lines,
            });
        }
    }
    unproven
}
