//! Follows names from the pinned items to everything that they can reach.

use rustc_hash::FxHashSet;

use crate::items::Item;
use crate::lex::{Source, is_word_byte};
use crate::lookup::{Lookup, Scopes};
use crate::names::*;

/// What the language and the CUDA front end look up without the code spelling it.
const UNSPELLED_NAMES: &str = "begin end get tuple_size tuple_element type value initializer_list type_info bad_cast \
    bad_typeid size_t ptrdiff_t nullptr_t align_val_t nothrow_t destroying_delete_t byte source_location __impl \
    strong_ordering weak_ordering partial_ordering coroutine_traits coroutine_handle promise_type from_address \
    await_ready await_suspend await_resume await_transform initial_suspend final_suspend get_return_object \
    return_void return_value yield_value unhandled_exception terminate memcpy memmove memset malloc free printf \
    vprintf dim3 uint3 cudaStream_t cudaError_t cudaLaunchDeviceV2 cudaGetParameterBufferV2";
const UNSPELLED_PREFIXES: &[&str] = &["__cuda", "__cxa_", "__nv_lambda_"];
const ALIAS_ATTRIBUTES: &[&str] = &["alias", "__alias__", "weakref", "__weakref__", "ifunc", "__ifunc__"];

/// For each token, whether it stays. `hidden` tokens do not, and name nothing. Every word of `roots` is named.
pub fn kept_tokens(source: &Source, items: &[Item], hidden: Vec<bool>, roots: &[u8]) -> Vec<bool> {
    let mut reach = Reach::new(source, items, &hidden);
    reach.name_roots();
    roots.split(|&byte| !is_word_byte(byte)).for_each(|word| reach.name_spelling(word));
    reach.follow();
    while reach.keep_an_overload_of_each() {}
    let mut tokens = hidden.iter().map(|hidden| !hidden).collect::<Vec<_>>();
    for (item, _) in items.iter().zip(&reach.kept).filter(|(_, kept)| !**kept) {
        tokens[item.tokens.clone()].fill(false);
    }
    tokens
}

struct Reach<'s, 'a> {
    source: &'s Source<'a>,
    items: &'s [Item],
    hidden: &'s [bool],
    lookup: Lookup<'s, 'a>,
    /// For each name, where code that stays looks for it.
    named: Vec<Scopes>,
    /// Named after a namespace's `::` in code that stays.
    spelled: Vec<bool>,
    kept: Vec<bool>,
    waiting: Vec<Vec<usize>>,
    candidates: Vec<usize>,
    /// Words that make the strings beside them names.
    quoting_words: Vec<Symbol>,
}

impl<'s, 'a> Reach<'s, 'a> {
    fn new(source: &'s Source<'a>, items: &'s [Item], hidden: &'s [bool]) -> Self {
        let mut waiting = vec![Vec::new(); source.names.count()];
        for (id, item) in items.iter().enumerate().filter(|(_, item)| !item.pinned) {
            for &name in item.names.iter().chain(&item.needs) {
                waiting[name as usize].push(id);
            }
        }
        let aliases = ALIAS_ATTRIBUTES.iter().filter_map(|word| source.names.find(word.as_bytes()));
        Self {
            source,
            items,
            hidden,
            lookup: Lookup::new(source),
            named: vec![Scopes::NONE; source.names.count()],
            spelled: vec![false; source.names.count()],
            kept: vec![false; items.len()],
            waiting,
            candidates: (0..items.len()).filter(|&id| items[id].pinned).collect(),
            quoting_words: aliases.chain([ASM]).collect(),
        }
    }

    fn follow(&mut self) {
        while let Some(id) = self.candidates.pop() {
            if !self.kept[id] && self.is_needed(&self.items[id]) {
                self.keep(id);
            }
        }
    }

    /// A qualified name must be found even where no overload of it fits. Says whether that took any more.
    fn keep_an_overload_of_each(&mut self) -> bool {
        let functions = self
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| item.is_function && !item.is_operator && item.parent.is_none());
        let mut functions: Vec<_> = functions.filter_map(|(id, item)| Some((id, *item.names.first()?, item))).collect();
        functions.retain(|(_, name, item)| {
            self.spelled[*name as usize] && item.needs.iter().all(|it| item.class_candidates.contains(it))
        });
        let mut found = FxHashSet::default();
        let mut took_more = false;
        // The first in the text, since any later code may look for it.
        for (id, name, item) in functions {
            if found.insert((name, item.namespace)) && !self.kept[id] {
                self.keep(id);
                took_more = true;
            }
        }
        self.follow();
        took_more
    }

    fn name_roots(&mut self) {
        let source = self.source;
        UNSPELLED_NAMES.split_whitespace().for_each(|name| self.name_spelling(name.as_bytes()));
        source.pragma_names.iter().for_each(|&symbol| self.name(symbol, Scopes::ALL));
        for symbol in 0..source.names.count() as Symbol {
            let spelling = source.names.spelling(symbol);
            // `__cuda_` is libcu++'s own prefix.
            let is_runtime_hook = UNSPELLED_PREFIXES.iter().any(|prefix| spelling.starts_with(prefix.as_bytes()));
            if is_runtime_hook && !spelling.starts_with(b"__cuda_") {
                self.name(symbol, Scopes::ALL);
            }
        }
    }

    fn is_needed(&self, item: &Item) -> bool {
        let is_found = |name: &Symbol| self.named[*name as usize].meets(item.found_in);
        let is_named = |name: &Symbol| self.named[*name as usize] != Scopes::NONE;
        let wanted = (item.names.is_empty() || item.names.iter().any(is_found)) && item.needs.iter().all(is_named);
        (item.pinned || wanted) && item.parent.is_none_or(|parent| self.kept[parent])
    }

    fn keep(&mut self, id: usize) {
        let Self { source, items, hidden, .. } = *self;
        self.kept[id] = true;
        self.candidates.extend(&items[id].members);
        let (mut in_quoted_names, around) = (false, self.lookup.around(&items[id]));
        for index in items[id].own_tokens(items).flatten().filter(|&index| !hidden[index]) {
            match source.symbols[index] {
                SEMICOLON => in_quoted_names = false,
                STRING if in_quoted_names => source
                    .token_text(index)
                    .split(|&byte| !is_word_byte(byte))
                    .for_each(|word| self.name_spelling(word)),
                symbol if items[id].is_mute && items[id].names.contains(&symbol) => {}
                symbol => {
                    let scopes = match items[id].name_token == Some(index) {
                        true => items[id].found_in,
                        false => self.lookup.of_token(index, around),
                    };
                    self.spelled[symbol as usize] |=
                        source.at(index.wrapping_sub(1)) == SCOPE && scopes.meets(Scopes::NAMESPACES);
                    in_quoted_names |= self.quoting_words.contains(&symbol);
                    self.name(symbol, scopes);
                }
            }
        }
    }

    fn name(&mut self, symbol: Symbol, scopes: Scopes) {
        let named = &mut self.named[symbol as usize];
        if named.with(scopes) == *named {
            return;
        }
        *named = named.with(scopes);
        self.candidates.extend(&self.waiting[symbol as usize]);
        // A built-in becomes a call of the library function of the same name.
        if let Some(function) = self.source.names.spelling(symbol).strip_prefix(b"__builtin_") {
            self.name_spelling(function);
        }
    }

    fn name_spelling(&mut self, spelling: &[u8]) {
        if let Some(symbol) = self.source.names.find(spelling) {
            self.name(symbol, Scopes::ALL);
        }
    }
}
