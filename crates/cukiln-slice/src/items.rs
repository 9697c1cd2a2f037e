//! Divides the tokens into items, and decides which names each item waits for.

use std::ops::Range;

use crate::Origin;
use crate::declaration::{self, Declaration, Name, Shape};
use crate::lex::{Source, is_word_byte};
use crate::names::*;

const MAX_CLASS_DEPTH: usize = 32;

/// A declaration at namespace scope, or a member that its class can do without.
#[derive(Default)]
pub struct Item {
    pub tokens: Range<usize>,
    pub parent: Option<usize>,
    pub members: Vec<usize>,
    /// It stays whatever is named.
    pub pinned: bool,
    /// It is needed once one of these is named (or it has none)...
    pub names: Vec<Symbol>,
    /// ...and all of these are.
    pub needs: Vec<Symbol>,
    /// Names in its signature that it needs too, if they turn out to be classes and not aliases.
    class_candidates: Vec<Symbol>,
    pub in_template: bool,
    pub is_variable: bool,
    pub in_toolkit: bool,
}

impl Item {
    /// Its tokens, less those of its members.
    pub fn own_tokens<'i>(&'i self, items: &'i [Item]) -> impl Iterator<Item = Range<usize>> + 'i {
        let members = || self.members.iter().map(|&member| &items[member].tokens);
        let starts = [self.tokens.start].into_iter().chain(members().map(|tokens| tokens.end));
        let ends = members().map(|tokens| tokens.start).chain([self.tokens.end]);
        starts.zip(ends).map(|(start, end)| start..end)
    }
}

/// What a spelling has been declared as, anywhere.
#[derive(Clone, Copy, Default)]
struct Roles {
    namespace: bool,
    class: bool,
    alias: bool,
}

pub fn parse(source: &Source) -> Vec<Item> {
    let mut parser = Parser {
        source,
        items: Vec::new(),
        roles: vec![Roles::default(); source.names.count()],
        slices_members: !instantiates_a_whole_class(source),
    };
    let mut index = 0;
    while index < source.symbols.len() {
        index = parser.scope_boundary(index).unwrap_or_else(|| parser.namespace_item(index));
    }
    let Parser { mut items, roles, .. } = parser;
    for item in &mut items {
        let is_class = |name: &&Symbol| roles[**name as usize].class && !roles[**name as usize].alias;
        item.needs.extend(item.class_candidates.iter().filter(is_class));
        item.needs.retain(|&name| !roles[name as usize].namespace);
        item.pinned |= item.names.is_empty() && item.needs.is_empty();
    }
    items
}

/// `template class X<int>;` uses every member without naming one.
fn instantiates_a_whole_class(source: &Source) -> bool {
    source.symbols.windows(3).any(|tokens| tokens[1] == TEMPLATE && tokens[2] == CLASS && tokens[0] != EXTERN)
}

struct Parser<'s, 'a> {
    source: &'s Source<'a>,
    items: Vec<Item>,
    roles: Vec<Roles>,
    slices_members: bool,
}

impl Parser<'_, '_> {
    /// Steps over what opens or closes a namespace or a linkage block. These tokens belong to no item, and stay.
    fn scope_boundary(&mut self, start: usize) -> Option<usize> {
        let source = self.source;
        let mut index = (start..).find(|&index| source.at(index) != PRAGMA)?;
        match (source.at(index), source.at(index + 1), source.at(index + 2)) {
            (CLOSE_BRACE, ..) => Some(index + 1),
            (EXTERN, STRING, OPEN_BRACE) => Some(index + 3),
            (NAMESPACE, ..) | (INLINE, NAMESPACE, _) => loop {
                match source.at(index) {
                    OPEN_BRACE | SEMICOLON => return Some(index + 1),
                    END => return None,
                    symbol => self.roles[symbol as usize].namespace = true,
                }
                index = source.next(index);
            },
            _ => None,
        }
    }

    fn namespace_item(&mut self, start: usize) -> usize {
        let source = self.source;
        let declaration = declaration::recognise(source, start);
        let end = declaration.as_ref().map_or_else(|| source.after_unknown(start), |known| known.end);
        let end = end.min(source.symbols.len());
        let origin = source.origins[start..end].iter().copied().min().unwrap_or(Origin::User);
        let in_toolkit = source.origins[start..end].contains(&Origin::Toolkit);
        let mut item = Item { tokens: start..end, pinned: true, in_toolkit, ..Item::default() };
        match declaration {
            Some(declaration) => {
                self.describe(&mut item, &declaration);
                item.pinned = origin == Origin::User || !self.can_wait(&mut item, &declaration);
                self.add(item, &declaration, origin != Origin::User, 0);
            }
            None => {
                // Whatever it declares is among the names before its body.
                let head = source.symbols[start..end].iter().take_while(|&&symbol| symbol != OPEN_BRACE);
                item.names = head.copied().filter(|&symbol| is_identifier(symbol)).collect();
                self.items.push(item);
            }
        }
        end
    }

    fn add(&mut self, item: Item, declaration: &Declaration, in_library: bool, depth: usize) -> usize {
        let id = self.items.len();
        self.items.push(item);
        if let Shape::Class { body: Some(body) } = &declaration.shape
            && self.slices_members
            && in_library
            && !declaration.acts_unnamed
            && depth < MAX_CLASS_DEPTH
        {
            self.add_members(id, body.clone(), depth);
        }
        id
    }

    /// Only named functions and types become items: the rest shapes the class, and stays with it.
    fn add_members(&mut self, class: usize, body: Range<usize>, depth: usize) {
        let source = self.source;
        let mut index = body.start;
        while index < body.end {
            if source.at(index) == ACCESS {
                index += 2;
                continue;
            }
            let start = index;
            let Some(member) = declaration::recognise(source, start) else {
                index = source.after_unknown(start);
                continue;
            };
            index = member.end;
            let is_optional = match member.shape {
                Shape::Function { .. } => member.has_type && member.operator.is_none() && !member.is_destructor,
                // A using-declaration may inherit constructors under any spelling.
                Shape::Alias => source.at(member.end - 3) != SCOPE || !source.symbols[start..index].contains(&USING),
                Shape::Class { .. } => true,
                _ => false,
            };
            if is_optional && !member.acts_unnamed && member.path.len() == 1 && member.end <= body.end {
                let Item { in_template, in_toolkit, .. } = self.items[class];
                let mut item =
                    Item { tokens: start..index, parent: Some(class), in_template, in_toolkit, ..Item::default() };
                self.describe(&mut item, &member);
                let id = self.add(item, &member, true, depth + 1);
                self.items[class].members.push(id);
            }
        }
    }

    fn describe(&mut self, item: &mut Item, declaration: &Declaration) {
        item.in_template |= declaration.template_headers.iter().any(|header| !header.is_empty());
        item.is_variable = matches!(declaration.shape, Shape::Variable { .. } | Shape::Fixed);
        item.names.clone_from(&declaration.other_names);
        item.needs = declaration.path.iter().map(|name| name.symbol).collect();
        if declaration.operator.is_none()
            && !declaration.is_destructor
            && let Some(name) = item.needs.pop()
        {
            item.names.push(name);
            let roles = &mut self.roles[name as usize];
            roles.class |= matches!(declaration.shape, Shape::Class { .. });
            roles.alias |= declaration.shape == Shape::Alias;
        }
    }

    /// Whether a library declaration does nothing until it is named.
    fn can_wait(&self, item: &mut Item, declaration: &Declaration) -> bool {
        let source = self.source;
        if declaration.acts_unnamed || (declaration.path.is_empty() && declaration.operator.is_none()) {
            return false;
        }
        if declaration.suppresses_instantiation {
            // The C++ library's instantiations are host code, so they only spare the device pass some work.
            item.needs = source.symbols[item.tokens.clone()].iter().copied().filter(|&s| is_identifier(s)).collect();
            return !item.in_toolkit;
        }
        // A specialisation for a class is used only where that class is.
        for arguments in declaration.path.iter().filter_map(|name| name.arguments.clone()) {
            let arguments = source.split_list(arguments).unwrap_or_default();
            let classes = arguments.into_iter().filter_map(|argument| self.named_class(argument, declaration));
            item.class_candidates.extend(classes.map(|class| class.symbol));
        }
        match &declaration.shape {
            Shape::Fixed => false,
            Shape::Class { .. } | Shape::Enum | Shape::Alias => true,
            Shape::Variable { initialised } => {
                let only_declares = declaration.is_extern && !initialised;
                declaration.has_type && (item.in_template || only_declares) && !lives_on_device(source, item)
            }
            Shape::Function { parameters, defined } => {
                let is_quiet = match defined {
                    true => declaration.is_inline || item.in_template,
                    false => !declaration.template_headers.is_empty() || self.is_prototype(declaration, parameters),
                };
                is_quiet && self.operator_can_wait(item, declaration, parameters)
            }
        }
    }

    /// Tells `int f(T);` from the variable `int x(level);`.
    fn is_prototype(&self, declaration: &Declaration, parameters: &Range<usize>) -> bool {
        let tokens = &self.source.symbols[parameters.clone()];
        let looks_like_parameters = match tokens {
            [] | [QUALIFIER | CLASS | ENUM, ..] | [BUILTIN_TYPE] => true,
            [BUILTIN_TYPE, second, ..] => !matches!(*second, OPEN_PAREN | OPEN_BRACE),
            _ if tokens.contains(&EXPRESSION_WORD) => false,
            [.., STAR | AMPERSAND] => true,
            // No expression has a name straight after a type, unless it holds a lambda.
            _ => {
                let names_a_parameter =
                    |pair: &[Symbol]| (is_identifier(pair[0]) || pair[0] == BUILTIN_TYPE) && is_identifier(pair[1]);
                tokens.windows(2).any(names_a_parameter) && !tokens.contains(&OPEN_BRACE)
            }
        };
        let has_suffix = matches!(self.source.at(parameters.end + 1), SPECIFIER_CALL | ASSIGN);
        let is_extern = declaration.is_extern && self.source.at(parameters.start) != NUMBER;
        declaration.has_type && (looks_like_parameters || has_suffix || is_extern || declaration.operator.is_some())
    }

    /// No expression spells an operator's name, so it waits for a class that it cannot be called without.
    fn operator_can_wait(&self, item: &mut Item, declaration: &Declaration, parameters: &Range<usize>) -> bool {
        let source = self.source;
        let Some(operator) = declaration.operator.filter(|_| declaration.path.is_empty()) else { return true };
        if source.at(operator + 1) == STRING {
            let text = source.token_text(operator + 1).get(2..).unwrap_or_default();
            let suffix = &text[..text.iter().take_while(|&&byte| is_word_byte(byte)).count()];
            // Nothing can name `END`.
            item.needs.push(END);
            return !suffix.is_empty() && !source.suffixes.contains(suffix);
        }
        let is_specialisation = !declaration.template_headers.is_empty() && !item.in_template;
        for parameter in source.split_list(parameters.clone()).unwrap_or_default() {
            let Some(Name { symbol, arguments: Some(arguments) }) = self.named_class(parameter, declaration) else {
                continue;
            };
            // Only deduction rules out a conversion from some other class.
            let is_deduced = source.split_list(arguments).unwrap_or_default().into_iter().any(|argument| {
                matches!(source.symbols[argument], [name] | [name, ELLIPSIS] if self.is_parameter(name, declaration))
            });
            if is_deduced || is_specialisation {
                item.class_candidates.push(symbol);
            }
        }
        true
    }

    /// The `X<...>` of a type written as `const ns::X<...>& name`, with any of the parts around `X` left out.
    fn named_class(&self, tokens: Range<usize>, declaration: &Declaration) -> Option<Name> {
        let source = self.source;
        let mut index = tokens.clone().find(|&index| !matches!(source.at(index), QUALIFIER | SCOPE))?;
        while source.at(index + 1) == SCOPE && self.roles[source.at(index) as usize].namespace {
            index += 2;
        }
        let symbol = source.at(index);
        if !is_identifier(symbol) || self.is_parameter(symbol, declaration) {
            return None;
        }
        let end = source.after_template_id(index)?;
        let rest = source.symbols.get(end..tokens.end)?;
        let is_plain =
            rest.iter().all(|&next| matches!(next, QUALIFIER | STAR | AMPERSAND | AND) || is_identifier(next));
        is_plain.then(|| Name { symbol, arguments: (end > index + 1).then(|| index + 2..end - 1) })
    }

    fn is_parameter(&self, name: Symbol, declaration: &Declaration) -> bool {
        let source = self.source;
        let declares = |index: usize| {
            let before = source.at(index - 1);
            source.at(index) == name
                && (matches!(before, TYPENAME | CLASS | ELLIPSIS | BUILTIN_TYPE) || is_identifier(before))
        };
        is_identifier(name) && declaration.template_headers.iter().any(|header| header.clone().any(declares))
    }
}

pub fn lives_on_device(source: &Source, variable: &Item) -> bool {
    let has = |word| source.has_attribute(variable.tokens.clone(), word);
    [DEVICE, CONSTANT, MANAGED, SHARED].into_iter().any(has) && !has(DEVICE_BUILTIN)
}
