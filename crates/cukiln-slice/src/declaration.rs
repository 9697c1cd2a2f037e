//! Recognises the shape of one declaration, and the names that it declares.

use std::ops::Range;

use crate::lex::Source;
use crate::names::*;

/// Attributes known to emit nothing, without their underscores.
const QUIET_ATTRIBUTES: &str = "abi_tag access aligned alloc_align alloc_size always_inline artificial cold const \
    cudart_builtin deprecated device device_builtin device_builtin_surface_type device_builtin_texture_type error \
    flatten format format_arg gnu gnu_inline host hot leaf malloc may_alias maybe_unused mode no_unique_address \
    nodiscard noinline nonnull noreturn nothrow nv_pure packed pure returns_nonnull returns_twice type_visibility \
    unused vector_size visibility warn_unused_result warning externally_visible exclude_from_explicit_instantiation";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    /// Recognised, so its end is known, but it must stay.
    #[default]
    Fixed,
    Class {
        body: Option<Range<usize>>,
    },
    Enum,
    /// A typedef, an alias, a using-declaration or a concept.
    Alias,
    Function {
        parameters: Range<usize>,
        defined: bool,
    },
    Variable {
        initialised: bool,
    },
}

/// One component of a qualified name.
#[derive(Clone, Debug)]
pub struct Name {
    pub symbol: Symbol,
    pub token: usize,
    pub arguments: Option<Range<usize>>,
}

#[derive(Debug, Default)]
pub struct Declaration {
    pub shape: Shape,
    pub end: usize,
    /// The declared name, last, after its qualifiers. An operator's or a destructor's own name is not in it.
    pub path: Vec<Name>,
    /// Enumerators, and the tag of a class that a typedef declares.
    pub other_names: Vec<Symbol>,
    pub template_headers: Vec<Range<usize>>,
    pub operator: Option<usize>,
    pub is_destructor: bool,
    /// The opening brace of a function's body.
    pub body: Option<usize>,
    pub is_static: bool,
    pub has_type: bool,
    pub is_inline: bool,
    pub is_extern: bool,
    /// `extern template`.
    pub suppresses_instantiation: bool,
    /// It has something that acts without being named: `virtual`, `friend`, an asm label, an unknown attribute.
    pub acts_unnamed: bool,
    is_typedef: bool,
}

pub fn recognise(source: &Source, start: usize) -> Option<Declaration> {
    let mut reader = Reader { source, index: start, declaration: Declaration::default() };
    reader.read()?;
    reader.declaration.end = reader.index;
    Some(reader.declaration)
}

struct Reader<'s, 'a> {
    source: &'s Source<'a>,
    index: usize,
    declaration: Declaration,
}

impl Reader<'_, '_> {
    fn peek(&self, ahead: usize) -> Symbol {
        self.source.at(self.index + ahead)
    }

    fn step(&mut self) {
        self.index = self.source.next(self.index);
    }

    fn finish(&mut self, shape: Shape) -> Option<()> {
        self.index = self.source.after_semicolon(self.index)?;
        self.declaration.shape = shape;
        Some(())
    }

    /// Reads specifiers and names up to the token that settles the shape.
    fn read(&mut self) -> Option<()> {
        loop {
            self.attributes();
            match self.peek(0) {
                TEMPLATE => self.template_header()?,
                REQUIRES => self.index = self.source.after_requires_clause(self.index)?,
                STATIC_ASSERT | ASM => return self.finish(Shape::Fixed),
                USING => return self.using(),
                CONCEPT => {
                    self.step();
                    self.name()?;
                    return self.finish(Shape::Alias);
                }
                CLASS | ENUM => {
                    if let Some(shape) = self.class_or_enum()? {
                        return self.finish(shape);
                    }
                }
                SCOPE | TILDE | OPERATOR => self.name()?,
                symbol if is_identifier(symbol) => self.name()?,
                OPEN_PAREN => return self.parenthesis(),
                SEMICOLON | ASSIGN | OPEN_BRACKET | OPEN_BRACE | COMMA | COLON => return self.object(),
                _ => self.specifier()?,
            }
        }
    }

    fn specifier(&mut self) -> Option<()> {
        let symbol = self.peek(0);
        let declaration = &mut self.declaration;
        match symbol {
            INLINE => declaration.is_inline = true,
            EXTERN => declaration.is_extern = true,
            TYPEDEF => declaration.is_typedef = true,
            VIRTUAL | FRIEND => declaration.acts_unnamed = true,
            BUILTIN_TYPE | TYPE_CALL | STAR | AMPERSAND | AND => {
                declaration.has_type = true;
                declaration.path.clear();
            }
            STRING if declaration.is_extern => {}
            STATIC => declaration.is_static = true,
            QUALIFIER | TYPENAME | IGNORED | SPECIFIER_CALL => {}
            _ => return None,
        }
        self.step();
        if matches!(symbol, TYPE_CALL | SPECIFIER_CALL) && self.peek(0) == OPEN_PAREN {
            self.step();
        }
        Some(())
    }

    fn attributes(&mut self) {
        loop {
            let list = match (self.peek(0), self.peek(1), self.peek(2)) {
                (PRAGMA, ..) => 0..0,
                (ATTRIBUTE, OPEN_PAREN, OPEN_PAREN) => {
                    self.step();
                    self.source.inside(self.index + 1)
                }
                (OPEN_BRACKET, OPEN_BRACKET, _) => self.source.inside(self.index + 1),
                _ => return,
            };
            let mut index = list.start;
            while index < list.end {
                let symbol = self.source.at(index);
                // Nearly every declaration in the toolkit has these.
                let common = matches!(symbol, DEVICE | DEVICE_BUILTIN);
                if is_identifier(symbol) && !common && !is_quiet(self.source.names.spelling(symbol)) {
                    self.declaration.acts_unnamed = true;
                }
                index = self.source.next(index);
            }
            self.step();
        }
    }

    fn template_header(&mut self) -> Option<()> {
        self.step();
        if self.peek(0) == LESS {
            let end = self.source.after_angles(self.index)?;
            self.declaration.template_headers.push(self.index + 1..end - 1);
            self.index = end;
        } else if self.declaration.is_extern {
            self.declaration.suppresses_instantiation = true;
        } else {
            self.declaration.acts_unnamed = true;
        }
        Some(())
    }

    /// Reads a qualified name. The name before it, if any, turns out to have been the type.
    fn name(&mut self) -> Option<()> {
        self.declaration.has_type |= !self.declaration.path.is_empty();
        self.declaration.path.clear();
        self.index += usize::from(self.peek(0) == SCOPE);
        loop {
            self.index += usize::from(self.peek(0) == TEMPLATE);
            match self.peek(0) {
                OPERATOR => return self.operator_name(),
                TILDE => {
                    self.declaration.is_destructor = true;
                    self.index = self.source.after_template_id(self.index + 1)?;
                    return Some(());
                }
                symbol if is_identifier(symbol) => {
                    let end = self.source.after_template_id(self.index)?;
                    let arguments = (end > self.index + 1).then(|| self.index + 2..end - 1);
                    self.declaration.path.push(Name { symbol, token: self.index, arguments });
                    self.index = end;
                }
                _ => return None,
            }
            if self.peek(0) != SCOPE {
                return Some(());
            }
            self.step();
        }
    }

    fn operator_name(&mut self) -> Option<()> {
        self.declaration.operator = Some(self.index);
        self.step();
        loop {
            let symbol = self.peek(0);
            self.step();
            match self.peek(0) {
                OPEN_PAREN if symbol != TYPE_CALL => return Some(()),
                SEMICOLON => return Some(()),
                OPEN_BRACE | CLOSE_BRACE | END => return None,
                _ => {}
            }
        }
    }

    fn using(&mut self) -> Option<()> {
        self.step();
        if !matches!(self.peek(0), NAMESPACE | ENUM | TYPENAME) && self.name().is_some() {
            self.attributes();
            if self.declaration.operator.is_none() && matches!(self.peek(0), SEMICOLON | ASSIGN) {
                let last = self.declaration.path.pop()?;
                // `using Base::Base;` inherits constructors, which no expression names.
                let inherits = self.declaration.path.last().is_some_and(|base| base.symbol == last.symbol);
                self.declaration.acts_unnamed |= inherits;
                self.declaration.path = vec![last];
                return self.finish(Shape::Alias);
            }
        }
        self.finish(Shape::Fixed)
    }

    /// Gives the shape if the class or enum is the whole declaration, and nothing if it is only the type in one.
    fn class_or_enum(&mut self) -> Option<Option<Shape>> {
        let is_enum = self.peek(0) == ENUM;
        self.step();
        self.index += usize::from(is_enum && self.peek(0) == CLASS);
        self.attributes();
        while self.peek(0) == SPECIFIER_CALL {
            self.specifier()?;
            self.attributes();
        }
        if is_identifier(self.peek(0)) || self.peek(0) == SCOPE {
            self.name()?;
        }
        self.index += usize::from(self.peek(0) == FINAL);
        if self.peek(0) == COLON {
            self.until(&[OPEN_BRACE, SEMICOLON])?;
        }
        let body = (self.peek(0) == OPEN_BRACE).then(|| self.source.inside(self.index));
        if let Some(body) = &body {
            if is_enum {
                self.enumerators(body.clone());
            }
            self.step();
            self.attributes();
        }
        if self.peek(0) == SEMICOLON {
            return Some(Some(if is_enum { Shape::Enum } else { Shape::Class { body } }));
        }
        self.declaration.has_type = true;
        self.declaration.acts_unnamed |= body.is_some() && !self.declaration.is_typedef;
        if let Some(tag) = self.declaration.path.pop().filter(|_| self.declaration.is_typedef) {
            self.declaration.other_names.push(tag.symbol);
        }
        Some(None)
    }

    fn enumerators(&mut self, body: Range<usize>) {
        let starts = body.filter(|&index| matches!(self.source.at(index - 1), OPEN_BRACE | COMMA | PRAGMA));
        self.declaration.other_names.extend(starts.map(|index| self.source.at(index)).filter(|&s| is_identifier(s)));
    }

    /// Moves to the next of `stops` outside all brackets, noting attributes on the way.
    fn until(&mut self, stops: &[Symbol]) -> Option<()> {
        loop {
            self.attributes();
            match self.peek(0) {
                symbol if stops.contains(&symbol) => return Some(()),
                SEMICOLON | CLOSE_BRACE | END => return None,
                symbol if is_identifier(symbol) => self.index = self.source.after_template_id(self.index)?,
                _ => self.step(),
            }
        }
    }

    fn parenthesis(&mut self) -> Option<()> {
        let inside = self.source.inside(self.index);
        if !matches!(self.peek(1), STAR | AMPERSAND | AND) && !self.declaration.is_typedef {
            return self.function(inside);
        }
        // Of pointers to functions and arrays, only `typedef R (*name)(...)` is common enough to recognise.
        let plain = inside.len() == 2 && self.peek(1) == STAR && is_identifier(self.peek(2));
        if !plain || !self.declaration.is_typedef {
            return None;
        }
        self.declaration.path = vec![Name { symbol: self.peek(2), token: self.index + 2, arguments: None }];
        self.object()
    }

    fn function(&mut self, parameters: Range<usize>) -> Option<()> {
        self.step();
        if matches!(self.peek(0), OPEN_PAREN) || (self.peek(0) == OPEN_BRACKET && self.peek(1) != OPEN_BRACKET) {
            return None;
        }
        loop {
            self.until(&[SEMICOLON, ASSIGN, OPEN_BRACE, COLON, COMMA, ASM, TRY, REQUIRES, FINAL, OVERRIDE])?;
            match self.peek(0) {
                SEMICOLON => return self.finish(Shape::Function { parameters, defined: false }),
                ASSIGN => {
                    let deleted = self.source.names.spelling(self.peek(1)) == b"delete";
                    return self.finish(Shape::Function { parameters, defined: !deleted });
                }
                OPEN_BRACE => {
                    self.declaration.body = Some(self.index);
                    self.step();
                    self.declaration.shape = Shape::Function { parameters, defined: true };
                    return Some(());
                }
                COLON => self.member_initialisers()?,
                REQUIRES => self.index = self.source.after_requires_clause(self.index)?,
                ASM | FINAL | OVERRIDE => {
                    self.declaration.acts_unnamed = true;
                    self.step();
                }
                _ => return None,
            }
        }
    }

    fn member_initialisers(&mut self) -> Option<()> {
        loop {
            self.step();
            self.until(&[OPEN_PAREN, OPEN_BRACE])?;
            self.step();
            self.index += usize::from(self.peek(0) == ELLIPSIS);
            match self.peek(0) {
                COMMA => {}
                OPEN_BRACE => return Some(()),
                _ => return None,
            }
        }
    }

    /// A variable or a typedef, from just after its name.
    fn object(&mut self) -> Option<()> {
        self.until(&[SEMICOLON, ASSIGN, OPEN_BRACE, COMMA, COLON, ASM])?;
        let shape = match self.peek(0) {
            SEMICOLON if self.declaration.is_typedef => Shape::Alias,
            SEMICOLON => Shape::Variable { initialised: false },
            ASSIGN | OPEN_BRACE => Shape::Variable { initialised: true },
            _ => Shape::Fixed,
        };
        self.finish(shape)
    }
}

fn is_quiet(attribute: &[u8]) -> bool {
    static QUIET: std::sync::LazyLock<rustc_hash::FxHashSet<&[u8]>> =
        std::sync::LazyLock::new(|| QUIET_ATTRIBUTES.split_whitespace().map(str::as_bytes).collect());
    let bare = attribute.strip_circumfix(b"__", b"__");
    QUIET.contains(bare.unwrap_or(attribute))
}
