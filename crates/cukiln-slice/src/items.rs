//! Divides the tokens into items.

use std::ops::Range;

use crate::Origin;
use crate::bodies::Body;
use crate::conversions::{self, Conversions};
use crate::declaration::{self, Declaration, Shape};
use crate::lex::Source;
use crate::lookup::Scopes;
use crate::names::*;

const MAX_CLASS_DEPTH: usize = 32;

/// A declaration at namespace scope, or a member that its class can do without.
#[derive(Clone, Default)]
pub struct Item {
    pub tokens: Range<usize>,
    pub parent: Option<usize>,
    pub members: Vec<usize>,
    /// It stays whatever is named.
    pub pinned: bool,
    /// The compilers have not yet been seen to accept it, so all of it stays.
    pub is_unproven: bool,
    /// Keeping it does not keep its namesakes.
    pub is_mute: bool,
    /// It is needed once one of these is named (or it has none)...
    pub names: Vec<Symbol>,
    /// ...and all of these are.
    pub needs: Vec<Symbol>,
    /// The token that declares its name.
    pub name_token: Option<usize>,
    /// The `X` of `X<T>::name`.
    pub qualifier: Option<Symbol>,
    /// Where a use must look to find it.
    pub found_in: Scopes,
    /// Names in its signature that it needs too, if they turn out to be classes and not aliases.
    pub class_candidates: Vec<Symbol>,
    /// The types of a free operator's parameters.
    pub operands: Vec<Symbol>,
    pub is_postfix: bool,
    /// The opening brace of a function that states its return type.
    pub plain_body: Option<usize>,
    /// The least droppable among its tokens'.
    pub origin: Origin,
    pub in_toolkit: bool,
    pub in_template: bool,
    /// A hash of its namespaces' names.
    pub namespace: u64,
    /// Its outermost namespace, if a library opened that.
    pub library: Option<Symbol>,
    /// In one of the C++ library's namespaces.
    pub is_in_std: bool,
    pub is_recognised: bool,
    pub is_variable: bool,
    pub is_function: bool,
    pub is_class: bool,
    pub is_operator: bool,
    pub is_inline: bool,
    /// It is `static`, or in an unnamed namespace.
    pub is_private: bool,
    pub is_specialisation: bool,
    pub suppresses_instantiation: bool,
    pub acts_unnamed: bool,
}

impl Item {
    /// Its tokens, less those of its members.
    pub fn own_tokens<'i>(&'i self, items: &'i [Item]) -> impl Iterator<Item = Range<usize>> + 'i {
        let members = || self.members.iter().map(|&member| &items[member].tokens);
        let starts = [self.tokens.start].into_iter().chain(members().map(|tokens| tokens.end));
        let ends = members().map(|tokens| tokens.start).chain([self.tokens.end]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    /// Its tokens before a plain body, or all of them if it has none.
    pub fn head(&self) -> Range<usize> {
        self.tokens.start..self.plain_body.unwrap_or(self.tokens.end)
    }

    pub fn pin_with_its_classes(items: &mut [Item], id: usize) {
        let mut next = Some(id);
        while let Some(id) = next {
            items[id].pinned = true;
            next = items[id].parent;
        }
    }
}

/// What a spelling has been declared as, anywhere.
#[derive(Clone, Copy, Default)]
pub struct Roles {
    pub namespace: bool,
    /// A class or an enum.
    pub class: bool,
    /// At namespace scope, for a type of another name.
    pub alias: bool,

    /// Somewhere, it is followed by `<`.
    pub takes_arguments: bool,
}

pub struct Unit {
    /// In the order of the text, each class before its members.
    pub items: Vec<Item>,
    pub bodies: Vec<Body>,
}

pub fn parse(source: &Source) -> Unit {
    let mut parser = Parser {
        source,
        items: Vec::new(),
        bodies: Vec::new(),
        conversions: Conversions::default(),
        roles: vec![Roles::default(); source.names.count()],
        scopes: Vec::new(),
        slices_members: !instantiates_a_whole_class(source),
    };
    for pair in source.symbols.windows(2).filter(|pair| pair[1] == LESS) {
        parser.roles[pair[0] as usize].takes_arguments = true;
    }
    let mut index = 0;
    while index < source.symbols.len() {
        index = parser.scope_boundary(index).unwrap_or_else(|| parser.namespace_item(index));
    }
    let Parser { mut items, roles, bodies, conversions, .. } = parser;
    for item in &mut items {
        let is_class = |name: &&Symbol| roles[**name as usize].class && !roles[**name as usize].alias;
        item.needs.extend(item.class_candidates.iter().filter(is_class));
        item.needs.retain(|&name| !roles[name as usize].namespace);
        if !item.operands.is_empty() {
            conversions::tie(item, &conversions, &roles);
        }
        item.pinned |= item.names.is_empty() && item.needs.is_empty();
    }
    Unit { items, bodies }
}

/// `template class X<int>;` uses every member without naming one.
fn instantiates_a_whole_class(source: &Source) -> bool {
    source.symbols.windows(3).any(|tokens| tokens[1] == TEMPLATE && tokens[2] == CLASS && tokens[0] != EXTERN)
}

pub struct Parser<'s, 'a> {
    pub source: &'s Source<'a>,
    pub roles: Vec<Roles>,
    pub conversions: Conversions,
    items: Vec<Item>,
    bodies: Vec<Body>,
    /// The namespaces and linkage blocks that are open.
    scopes: Vec<Scope>,
    slices_members: bool,
}

#[derive(Clone, Copy, Default)]
struct Scope {
    hash: u64,
    library: Option<Symbol>,
    is_in_std: bool,
    is_unnamed: bool,
}

impl Parser<'_, '_> {
    /// Steps over what opens or closes a namespace or a linkage block. These tokens belong to no item, and stay.
    fn scope_boundary(&mut self, start: usize) -> Option<usize> {
        let source = self.source;
        let mut index = (start..).find(|&index| source.at(index) != PRAGMA)?;
        let mut scope = self.scopes.last().copied().unwrap_or_default();
        match (source.at(index), source.at(index + 1), source.at(index + 2)) {
            (CLOSE_BRACE, ..) => drop(self.scopes.pop()),
            (EXTERN, STRING, OPEN_BRACE) => {
                self.scopes.push(scope);
                index += 2;
            }
            (NAMESPACE, ..) | (INLINE, NAMESPACE, _) => {
                while !matches!(source.at(index), OPEN_BRACE | SEMICOLON) {
                    let symbol = Some(source.at(index)).filter(|&symbol| symbol != END)?;
                    self.roles[symbol as usize].namespace = true;
                    let name = source.names.spelling(symbol);
                    scope.is_in_std |=
                        source.origins[index] == Origin::System && (name == b"std" || name.starts_with(b"__gnu"));
                    scope.hash = xxhash_rust::xxh3::xxh3_64_with_seed(name, scope.hash);
                    scope.library = scope
                        .library
                        .or(Some(symbol).filter(|&it| is_identifier(it) && source.origins[index] != Origin::User));
                    scope.is_unnamed |= symbol == NAMESPACE && source.at(index + 1) == OPEN_BRACE;
                    index = source.next(index);
                }
                self.scopes.extend((source.at(index) == OPEN_BRACE).then_some(scope));
            }
            _ => return None,
        }
        Some(index + 1)
    }

    fn namespace_item(&mut self, start: usize) -> usize {
        let source = self.source;
        let declaration = declaration::recognise(source, start);
        let end = declaration.as_ref().map_or_else(|| source.after_unknown(start), |known| known.end);
        let end = end.min(source.symbols.len());
        let origin = source.origins[start..end].iter().copied().min().unwrap_or(Origin::User);
        let in_toolkit = source.origins[start..end].contains(&Origin::Toolkit);
        let Scope { hash: namespace, library, is_in_std, is_unnamed: is_private } =
            self.scopes.last().copied().unwrap_or_default();
        let mut item = Item {
            tokens: start..end,
            pinned: true,
            origin,
            in_toolkit,
            namespace,
            library,
            is_in_std,
            is_private,
            ..Item::default()
        };
        match declaration {
            Some(declaration) => {
                self.describe(&mut item, &declaration);
                item.pinned = origin == Origin::User || !self.can_wait(&mut item, &declaration);
                self.add(item, &declaration, origin != Origin::User, 0);
            }
            None => {
                item.in_template = source.symbols[start..end].contains(&TEMPLATE);
                // Whatever it declares is among the names before its body.
                let mut index = start;
                while index < end && source.at(index) != OPEN_BRACE {
                    let is_followed = matches!(
                        source.at(index + 1),
                        OPEN_PAREN
                            | CLOSE_PAREN
                            | OPEN_BRACKET
                            | OPEN_BRACE
                            | LESS
                            | SEMICOLON
                            | COMMA
                            | COLON
                            | ASSIGN
                            | SCOPE
                            | FINAL
                            | ATTRIBUTE
                    );
                    item.names.extend(Some(source.at(index)).filter(|&symbol| is_identifier(symbol) && is_followed));
                    index = if source.at(index) == ATTRIBUTE { source.next(index + 1) } else { index + 1 };
                }
                self.items.push(item);
            }
        }
        end
    }

    fn add(&mut self, item: Item, declaration: &Declaration, in_library: bool, depth: usize) -> usize {
        let id = self.items.len();
        self.bodies.extend(Body::of(self.source, item.tokens.start, declaration, id));
        self.items.push(item);
        if let Shape::Class { body: Some(body) } = &declaration.shape
            && self.slices_members
            && in_library
            && !declaration.acts_unnamed
            && depth < MAX_CLASS_DEPTH
        {
            self.add_members(id, body.clone(), depth);
        } else if let Shape::Class { body: Some(_) } | Shape::Enum = declaration.shape {
            for &name in &self.items[id].names {
                self.conversions.entry(name).or_default().is_open |= declaration.shape != Shape::Enum;
            }
        }
        id
    }

    /// Only named functions and types become items: the rest shapes the class, and stays with it.
    fn add_members(&mut self, class: usize, body: Range<usize>, depth: usize) {
        let source = self.source;
        let name = self.items[class].names.last().copied().unwrap_or(END);
        self.conversions.entry(name).or_default();
        let mut index = body.start;
        while index < body.end {
            if source.at(index) == ACCESS {
                index += 2;
                continue;
            }
            let start = index;
            let Some(member) = declaration::recognise(source, start) else {
                index = source.after_unknown(start);
                self.conversions.entry(name).or_default().is_open = true;
                continue;
            };
            index = member.end;
            self.note_member(name, start, &member);
            let is_optional = match member.shape {
                Shape::Function { .. } => member.has_type && member.operator.is_none() && !member.is_destructor,
                // A using-declaration may inherit constructors under any spelling.
                Shape::Alias => source.at(member.end - 3) != SCOPE || !source.symbols[start..index].contains(&USING),
                Shape::Class { .. } => true,
                _ => false,
            };
            if is_optional && !member.acts_unnamed && member.path.len() == 1 && member.end <= body.end {
                let Item { in_template, in_toolkit, origin, library, is_in_std, .. } = self.items[class];
                let mut item = Item {
                    tokens: start..index,
                    parent: Some(class),
                    in_template,
                    in_toolkit,
                    origin,
                    library,
                    is_in_std,
                    ..Item::default()
                };
                self.describe(&mut item, &member);
                let id = self.add(item, &member, true, depth + 1);
                self.items[class].members.push(id);
            } else if member.end <= body.end {
                self.bodies.extend(Body::of(source, start, &member, class));
            }
        }
    }

    fn describe(&mut self, item: &mut Item, declaration: &Declaration) {
        item.in_template |= declaration.template_headers.iter().any(|header| !header.is_empty());
        item.is_variable = matches!(declaration.shape, Shape::Variable { .. } | Shape::Fixed);
        item.is_recognised = declaration.shape != Shape::Fixed;
        item.is_function = matches!(declaration.shape, Shape::Function { .. });
        item.is_class = matches!(declaration.shape, Shape::Class { .. });
        item.plain_body =
            declaration.body.filter(|&brace| !(item.tokens.start..brace).any(|index| self.source.is_auto(index)));
        item.is_operator = declaration.operator.is_some();
        item.is_inline = declaration.is_inline;
        item.is_private |= declaration.is_static;
        item.is_specialisation = declaration.template_headers.iter().any(Range::is_empty)
            || declaration.path.last().is_some_and(|name| name.arguments.is_some());
        item.suppresses_instantiation = declaration.suppresses_instantiation;
        item.acts_unnamed = declaration.acts_unnamed;
        item.found_in = self.scopes_of(item, declaration);
        item.names.clone_from(&declaration.other_names);
        item.needs = declaration.path.iter().map(|name| name.symbol).collect();
        if declaration.operator.is_none()
            && !declaration.is_destructor
            && let Some(name) = item.needs.pop()
        {
            item.names.push(name);
            item.name_token = declaration.path.last().map(|name| name.token);
            let is_alias =
                declaration.shape == Shape::Alias && item.parent.is_none() && !self.keeps_its_name(item, name);
            let roles = &mut self.roles[name as usize];
            roles.class |= item.is_class || declaration.shape == Shape::Enum;
            roles.alias |= is_alias;
        }
        item.qualifier = item.needs.first().copied();
    }

    /// `using std::vector;` and `using vector = std::vector<T, Pool>;` lead to a class of the same name.
    fn keeps_its_name(&self, alias: &Item, name: Symbol) -> bool {
        let source = self.source;
        let Some(keyword) = alias.tokens.clone().find(|&index| source.at(index) == USING) else { return false };
        let mut index = (keyword..alias.tokens.end).find(|&index| source.at(index) == ASSIGN).unwrap_or(keyword) + 1;
        while source.at(index) == SCOPE || self.roles[source.at(index) as usize].namespace {
            index += 1;
        }
        source.at(index) == name && source.after_template_id(index) == Some(alias.tokens.end - 1)
    }
}

pub fn lives_on_device(source: &Source, variable: &Item) -> bool {
    let has = |word| source.has_attribute(variable.tokens.clone(), word);
    [DEVICE, CONSTANT, MANAGED, SHARED].into_iter().any(has) && !has(DEVICE_BUILTIN)
}
