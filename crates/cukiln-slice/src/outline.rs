//! Tells the edits that cannot change device code from those that might.
//!
//! A user's function is *spare* if it is plain host code, or an inline device function that nothing calls, and leads to
//! no kernel, no device variable, no template of the user's and no [trace](crate::traces). An outline hashes all of a slice but its spare
//! functions. If two slices have equal outlines, only the compiler's opinion of the spare functions that differ is
//! missing, and those can be compiled by themselves.

use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use crate::items::{Item, Unit};
use crate::lex::{LineKind, Source};
use crate::names::*;
use crate::{Options, Origin, bodies, emit, emitters, items, lex, reach, traces};

/// These put a position into the code.
const POSITION_BUILTINS: [&str; 3] = ["__builtin_LINE", "__builtin_COLUMN", "__builtin_source_location"];

/// Hashes of a spare function's name and text, whether it is private, and hashes of the private names that it uses.
pub type Spare = (u64, u64, bool, Vec<u64>);

/// The spare functions that an edit touched, with what they need and what they may have stopped using.
pub struct Changes {
    pub text: Vec<u8>,
    /// The functions that still have their callers, whether or not the text has one.
    pub still_called: FxHashSet<Vec<u8>>,
}

pub struct Outline<'a> {
    source: Source<'a>,
    unit: Unit,
    /// Indices of items.
    spare: Vec<(usize, Spare)>,
    /// The tokens in the bodies of spare host functions.
    hidden: Vec<bool>,
    positions: bool,
    pub hash: u128,
}

impl<'a> Outline<'a> {
    /// With `positions`, moving a line counts as a change.
    pub fn of(slice: &'a [u8], options: &Options, positions: bool) -> Option<Self> {
        let source = lex::lex(slice, options.origin_of)?;
        let mut unit = items::parse(&source);
        emitters::pin(&source, &mut unit.items, options.relocatable);
        let (spare, hidden) = find_spare(&source, &unit, options);
        spare.iter().for_each(|&id| unit.items[id].pinned = false);
        let kept = reach::kept_tokens(&source, &unit.items, hidden.clone(), b"");
        let reads_position = |name: &&str| {
            source
                .names
                .find(name.as_bytes())
                .is_some_and(|name| source.symbols.iter().zip(&kept).any(|it| it == (&name, &true)))
        };
        let positions = positions || POSITION_BUILTINS.iter().any(reads_position);
        let hash = hash_tokens(&source, &kept, positions).digest128();
        // What a spare function means can change with any library declaration.
        let libraries = unit.items.iter().filter(|item| item.origin != Origin::User && item.parent.is_none());
        let seed = libraries.fold(0, |seed, item| xxh3_64_with_seed(source.text_of(item.tokens.clone()), seed));
        let mut is_private = vec![false; source.names.count()];
        for item in unit.items.iter().filter(|item| warns_if_unused(item)) {
            item.names.iter().for_each(|&name| is_private[name as usize] = true);
        }
        let hashes = |item: &Item| {
            let tokens = item.tokens.clone().map(|index| source.spelling_at(index));
            let mut used =
                Vec::from_iter(source.symbols[item.tokens.clone()].iter().filter(|&&it| is_private[it as usize]));
            // Its own head is no use of it.
            used.iter().position(|&&name| name == item.names[0]).map(|place| used.swap_remove(place));
            let used = used.into_iter().map(|&name| name_hash(&source, name)).collect();
            let text = tokens.fold(seed, |seed, token| xxh3_64_with_seed(token, seed));
            (name_hash(&source, item.names[0]), text, item.is_private, used)
        };
        let spare = spare.into_iter().map(|id| (id, hashes(&unit.items[id]))).collect();
        Some(Self { hash, source, unit, spare, hidden, positions })
    }

    /// A hash of what kernels and device variables reach. It proves nothing, but if it changes, device code likely has.
    pub fn device_side_hash(&mut self) -> u128 {
        let (source, items) = (&self.source, &mut self.unit.items);
        let is_root = |item: &Item| {
            item.origin == Origin::User && (item.is_operator || emitters::emits(source, item, items, false))
        };
        let mut pins: Vec<_> = items.iter().map(is_root).collect();
        let mut swap_pins = |items: &mut [Item]| {
            items.iter_mut().zip(&mut pins).for_each(|(item, pin)| std::mem::swap(&mut item.pinned, pin));
        };
        swap_pins(items);
        let mut kept = reach::kept_tokens(source, items, self.hidden.clone(), b"");
        swap_pins(items);
        kept.iter_mut().zip(&source.origins).for_each(|(kept, origin)| *kept &= *origin == Origin::User);
        hash_tokens(source, &kept, self.positions).digest128()
    }

    /// A hash of the lines of the kernels that are not templates, which the launch stub repeats.
    pub fn kernel_places_hash(&self) -> u128 {
        let (source, mut hasher) = (&self.source, Xxh3::new());
        let has_kernel = |item: &&Item| {
            item.parent.is_none()
                && !(item.in_template && item.is_recognised)
                && source.symbols[item.tokens.clone()].contains(&GLOBAL)
        };
        for Item { tokens, .. } in self.unit.items.iter().filter(has_kernel) {
            let first = source.lines.partition_point(|line| line.tokens.end as usize <= tokens.start);
            for line in source.lines[first..].iter().take_while(|line| (line.tokens.start as usize) < tokens.end) {
                let file = source.files[line.file as usize];
                let offset = (line.tokens.start as usize).saturating_sub(tokens.start);
                for part in [file.quoted_path, file.system_flags, &line.number.to_le_bytes(), &offset.to_le_bytes()] {
                    hasher.update(part);
                }
            }
        }
        hasher.digest128()
    }

    pub fn spare(&self) -> Vec<Spare> {
        self.spare.iter().map(|(_, hashes)| hashes.clone()).collect()
    }

    /// The spare functions that are new since `earlier`, and those that name one that changed. `None` if there are none.
    pub fn changes_since(mut self, earlier: &[Spare]) -> Option<Changes> {
        let all_now = self.spare();
        let (now, before): (FxHashSet<_>, FxHashSet<_>) = (all_now.iter().collect(), earlier.iter().collect());
        let changed_names: FxHashSet<_> = now.symmetric_difference(&before).map(|(name, ..)| *name).collect();
        let count =
            |all: &[Spare], name: u64| all.iter().filter(|&&(it, _, is_private, _)| it == name && is_private).count();
        let added = changed_names.iter().copied().filter(|&name| count(&all_now, name) > count(earlier, name));
        let lost: Vec<_> = before.difference(&now).collect();
        let may_be_unused: FxHashSet<_> = lost.iter().flat_map(|(.., used)| used).copied().chain(added).collect();
        let source = &self.source;
        let has_changed: Vec<_> =
            (0..source.names.count()).map(|name| changed_names.contains(&name_hash(source, name as Symbol))).collect();
        // No code is made of this text, and anything that it turns out to lack only costs the whole run of cicc.
        for item in self.unit.items.iter_mut().filter(|item| item.parent.is_none()) {
            if item.names.is_empty() && item.needs.is_empty() {
                item.names = item.operands.iter().copied().filter(|&operand| is_identifier(operand)).collect();
            }
            item.pinned =
                item.names.is_empty() && item.needs.is_empty() && source.at(item.tokens.start) != STATIC_ASSERT;
            item.needs.extend((source.at(item.tokens.start) == STATIC_ASSERT).then_some(END));
        }
        let (mut is_empty, mut still_called) = (true, FxHashSet::default());
        for item in self.unit.items.iter_mut().filter(|item| warns_if_unused(item)) {
            let is_named = item.names.iter().any(|&name| may_be_unused.contains(&name_hash(source, name)));
            if is_named || item.is_operator && !lost.is_empty() {
                (item.pinned, is_empty) = (true, false);
            } else if item.is_function && item.needs.is_empty() {
                still_called.extend(item.names.iter().map(|&name| source.names.spelling(name).to_vec()));
            }
        }
        for &(id, _) in &self.spare {
            let item = &mut self.unit.items[id];
            if source.symbols[item.tokens.clone()].iter().any(|&symbol| has_changed[symbol as usize]) {
                (item.pinned, is_empty) = (true, false);
                self.hidden[item.tokens.clone()].fill(false);
            }
        }
        let is_hidden = self.hidden.clone();
        let mut kept = reach::kept_tokens(source, &self.unit.items, self.hidden, b"");
        // An empty body would draw warnings, so a function that is only called is left as a declaration.
        let mut prototypes = Vec::new();
        for body in self.unit.bodies.iter().filter(|body| !body.tokens.is_empty() && is_hidden[body.tokens.start]) {
            kept[body.tokens.end] = false;
            prototypes.push((body.tokens.start - 1, b";".to_vec()));
        }
        (!is_empty).then(|| Changes { text: emit::emit(source, &kept, &prototypes), still_called })
    }
}

/// The spare items, and for each token whether it is in the body of one that is host code.
fn find_spare(source: &Source, unit: &Unit, options: &Options) -> (Vec<usize>, Vec<bool>) {
    let items = &unit.items;
    // Instantiating a template can emit code, and can change what a later use of it means.
    let acts = |item: &Item| {
        emitters::emits(source, item, items, false)
            || (item.origin == Origin::User && source.symbols[item.tokens.clone()].contains(&TEMPLATE))
            || (item.origin == Origin::User && source.has_generic_lambda(item.tokens.clone()))
    };
    let leads =
        emitters::leading_to(source, items, |item| item.origin != Origin::System, acts, emitters::Through::Templates);
    let traces = traces::leading_to_traces(source, items, options);
    // Any function might use one of these.
    let unnamed = || (0..items.len()).filter(|&id| is_called_without_its_name(source, &items[id]));
    if unnamed().any(|id| leads[id] && source.has_template(items[id].tokens.clone()) && launches(source, &items[id])) {
        return (Vec::new(), vec![false; source.symbols.len()]);
    }
    let any_may_trace = unnamed().any(|id| traces[id]);
    let on_device = bodies::declared_for_the_device(source, items);
    let is_plain = |id: usize| {
        let item = &items[id];
        item.origin == Origin::User
            && item.is_function
            && !item.is_operator
            && !item.acts_unnamed
            && item.needs.is_empty()
            && item.names.len() == 1
            && !leads[id]
    };
    let (mut spare, mut hidden) = (Vec::new(), vec![false; source.symbols.len()]);
    let mut is_host_code = vec![false; items.len()];
    for body in unit.bodies.iter().filter(|body| is_plain(body.item) && !traces[body.item] && !any_may_trace) {
        let item = &items[body.item];
        if !on_device[item.names[0] as usize] {
            hidden[body.tokens.clone()].fill(true);
            is_host_code[body.item] = true;
        }
    }
    for id in (0..items.len()).filter(|&id| is_plain(id)) {
        let item = &items[id];
        let is_unemitted =
            item.is_inline && !(options.relocatable && emitters::has_local_static(source, item.tokens.clone()));
        if is_host_code[id] || is_unemitted || !source.symbols[item.tokens.clone()].contains(&OPEN_BRACE) {
            spare.push(id);
        }
    }
    (spare, hidden)
}

/// Members are left out, since their class must be named.
fn is_called_without_its_name(source: &Source, item: &Item) -> bool {
    let serves_the_language = |&name: &Symbol| matches!(source.names.spelling(name), b"begin" | b"end" | b"get");
    item.origin == Origin::User
        && item.needs.is_empty()
        && (item.is_operator || item.is_function && item.names.iter().any(serves_the_language))
}

/// Whether it holds `<<<`, or calls anything: an operator that only computes cannot reach a kernel.
fn launches(source: &Source, item: &Item) -> bool {
    !source.has_attribute(item.tokens.clone(), DEVICE)
        || source.symbols[item.tokens.clone()].windows(2).any(|pair| pair == [COMPOUND, LESS])
}

/// The compiler warns about these, so an edit must not lose the last use of one unnoticed. A `const` variable is private too.
fn warns_if_unused(item: &Item) -> bool {
    item.origin == Origin::User && (item.is_private || item.is_variable)
}

fn hash_tokens(source: &Source, kept: &[bool], positions: bool) -> Xxh3 {
    let mut hasher = Xxh3::new();
    for line in &source.lines {
        if positions && kept[line.tokens.start as usize..line.tokens.end as usize].contains(&true) {
            hasher.update(source.files[line.file as usize].quoted_path);
            hasher.update(&line.number.to_le_bytes());
        }
        if line.kind == LineKind::Stateful {
            hasher.update(&source.text[line.start as usize..=(line.end as usize).min(source.text.len() - 1)]);
        }
        for index in (line.tokens.start as usize..line.tokens.end as usize).filter(|&index| kept[index]) {
            hasher.update(source.spelling_at(index));
            // Tokens of one character make different operators when they touch.
            let touches =
                source.symbols[index] < END && source.at(index + 1) < END && source.token_text(index).len() == 1;
            hasher.update(if touches { b"\0" } else { b"\n" });
            if positions {
                hasher.update(&(source.starts[index] - line.start).to_le_bytes());
            }
        }
    }
    hasher
}

fn name_hash(source: &Source, name: Symbol) -> u64 {
    xxh3_64(source.names.spelling(name))
}
