//! Decides whether a library declaration can wait until it is named, and for which names.

use std::ops::Range;

use crate::declaration::{Declaration, Name, Shape};
use crate::items::{Item, Parser, lives_on_device};
use crate::lex::is_word_byte;
use crate::names::*;

impl Parser<'_, '_> {
    /// Whether a library declaration does nothing until it is named.
    pub fn can_wait(&self, item: &mut Item, declaration: &Declaration) -> bool {
        let source = self.source;
        if declaration.acts_unnamed || (declaration.path.is_empty() && declaration.operator.is_none()) {
            return false;
        }
        if declaration.suppresses_instantiation {
            // It matters only where its template is used, with the class templates that it names.
            item.needs.clear();
            let takes_arguments = item.tokens.clone().filter(|&index| source.at(index + 1) == LESS);
            item.class_candidates.extend(takes_arguments.map(|index| source.at(index)));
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
                let is_inline_constant = ["inline", "constexpr"].iter().all(|word| {
                    item.tokens.clone().any(|index| source.at(index) == INLINE && source.spells(index, word))
                }) && !declaration.is_static;
                declaration.has_type
                    && (item.in_template || only_declares || is_inline_constant)
                    && !lives_on_device(source, item)
            }
            Shape::Function { parameters, defined } => {
                let is_quiet = match defined {
                    true => declaration.is_inline || item.in_template,
                    false => !declaration.template_headers.is_empty() || self.is_prototype(declaration, parameters),
                };
                is_quiet && self.tie_to_classes(item, declaration, parameters)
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

    /// A function also waits for a class that it cannot be called without. No expression spells an operator's name.
    fn tie_to_classes(&self, item: &mut Item, declaration: &Declaration, parameters: &Range<usize>) -> bool {
        let source = self.source;
        let operator = declaration.operator.filter(|_| declaration.path.is_empty());
        // With template arguments spelled out nothing is deduced, and any argument may convert. `get` takes only an index.
        let is_always_deduced =
            |name: Symbol| !self.roles[name as usize].takes_arguments || source.names.spelling(name) == b"get";
        let is_free_template = item.in_template && item.needs.is_empty() && declaration.has_type;
        if operator.is_none() && !(is_free_template && item.names.iter().all(|&name| is_always_deduced(name))) {
            return true;
        }
        if let Some(operator) = operator.filter(|operator| source.at(operator + 1) == STRING) {
            let text = source.token_text(operator + 1).get(2..).unwrap_or_default();
            let suffix = &text[..text.iter().take_while(|&&byte| is_word_byte(byte)).count()];
            // Nothing can name `END`.
            item.needs.push(END);
            return !suffix.is_empty() && !source.suffixes.contains(suffix);
        }
        if let Some(operator) = operator {
            item.operands = self.operands(parameters, declaration);
            item.is_postfix = ["+", "-"].iter().any(|sign| source.token_text(operator + 1) == sign.as_bytes())
                && source.at(operator + 1) == source.at(operator + 2);
        }
        let is_specialisation = !declaration.template_headers.is_empty() && !item.in_template;
        for parameter in source.split_list(parameters.clone()).unwrap_or_default() {
            // Nothing is deduced from an argument that is left out.
            if source.symbols[parameter.clone()].contains(&ASSIGN) {
                continue;
            }
            let Some(Name { symbol, arguments: Some(arguments), .. }) = self.named_class(parameter, declaration) else {
                continue;
            };
            // Only deduction rules out a conversion from some other class.
            let is_deduced = source.split_list(arguments).unwrap_or_default().into_iter().any(|argument| {
                let mut words = source.symbols[argument]
                    .iter()
                    .filter(|&&it| !matches!(it, ELLIPSIS | OPEN_PAREN | CLOSE_PAREN | STAR | QUALIFIER))
                    .peekable();
                words.peek().is_some() && words.all(|&name| self.is_parameter(name, declaration))
            });
            if is_deduced || is_specialisation {
                item.class_candidates.push(symbol);
            }
        }
        true
    }

    /// The `X<...>` of a type written as `const ns::X<...>& name`, with any of the parts around `X` left out.
    pub fn named_class(&self, tokens: Range<usize>, declaration: &Declaration) -> Option<Name> {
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
        is_plain.then(|| Name { symbol, token: index, arguments: (end > index + 1).then(|| index + 2..end - 1) })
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
