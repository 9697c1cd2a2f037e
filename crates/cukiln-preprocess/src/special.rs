//! The macros that the compiler computes.

use crate::pass::{Meaning, Pass};
use crate::token::*;
use crate::{Sure, unsure};

/// Each release of GCC has some of these.
const NAMES: &str = "__LINE__ __FILE__ __COUNTER__ _Pragma __DATE__ __TIME__ __TIMESTAMP__ __BASE_FILE__ __FILE_NAME__ \
    __INCLUDE_LEVEL__ __has_include __has_include_next __has_include__ __has_include_next__ __has_embed";
/// These take a name, and only the compiler knows their answer.
const QUESTIONS: &str =
    "__has_attribute __has_cpp_attribute __has_c_attribute __has_builtin __has_feature __has_extension";

impl Pass<'_> {
    pub fn define_special_names(&mut self) {
        for name in NAMES.split_whitespace().chain(QUESTIONS.split_whitespace()) {
            if self.answer(format!("#ifdef {name}\n1\n#else\n0\n#endif")) == "1" {
                let symbol = self.shared.names.intern(name.as_bytes());
                self.binding(symbol).meaning = Some(Meaning::Special);
            }
        }
    }

    fn answer(&mut self, question: String) -> String {
        self.shared.answers.get(&question).cloned().unwrap_or_else(|| {
            self.shared.questions.insert(question);
            "0".into()
        })
    }

    /// Says whether the name was replaced.
    pub fn expand_special(&mut self, name: Token) -> Sure<bool> {
        let (kind, spelling) = match name.symbol {
            PRAGMA_OPERATOR if self.is_in_directive => return unsure("`_Pragma` is in a directive"),
            // Before release 12, GCC acted on it here.
            PRAGMA_OPERATOR if self.depth > 0 => {
                self.doubt();
                return Ok(false);
            }
            PRAGMA_OPERATOR => {
                self.pragma_operator(name)?;
                self.push(vec![Token::of_kind(Kind::Closing)], None)?;
                return Ok(true);
            }
            LINE => {
                // Which of several lines GCC gives is known only for the usual call.
                let has_one_line =
                    name.line == self.frame.line && (self.is_in_directive || name.line == self.place.line);
                if !has_one_line && (self.is_in_directive || !self.is_plain_call) {
                    self.doubt();
                }
                (Kind::Number, name.line.to_string().into())
            }
            FILE => {
                if self.command.renames_files {
                    self.doubt();
                }
                (Kind::Literal, quoted(&self.frame.header.path))
            }
            COUNTER => {
                self.counter += 1;
                (Kind::Number, (self.counter - 1).to_string().into())
            }
            HAS_INCLUDE | HAS_INCLUDE_NEXT if self.is_in_directive => {
                let found = self.in_brackets(|pass| pass.named_header(name.symbol == HAS_INCLUDE_NEXT))?;
                (Kind::Number, vec![if found.is_some() { b'1' } else { b'0' }])
            }
            _ => (Kind::Number, self.question(name)?.into()),
        };
        self.computed_in = Some(name.system);
        let (symbol, mut tokens) = (self.shared.names.intern(&spelling), self.new_list());
        tokens.push(Token { kind, symbol, is_built_in: !self.expansions.is_empty(), follows_space: false, ..name });
        self.push(tokens, None)?;
        Ok(true)
    }

    fn in_brackets<T>(&mut self, read: impl FnOnce(&mut Self) -> Sure<T>) -> Sure<T> {
        if self.next_significant()?.is(b'(') {
            let inside = self.deeper(read)?;
            if self.next_significant()?.is(b')') {
                return Ok(inside);
            }
        }
        unsure("a bracket is missing")
    }

    fn question(&mut self, name: Token) -> Sure<String> {
        let spell = |pass: &Self, token| String::from_utf8_lossy(pass.shared.names.spelling(token)).into_owned();
        let operator = spell(self, name);
        if !QUESTIONS.split_whitespace().any(|known| known == operator) || !self.is_in_directive {
            return unsure(&format!("it uses `{operator}`"));
        }
        let operand = self.in_brackets(|pass| {
            let mut parts = vec![pass.next_significant()?];
            if pass.upcoming().is_some_and(|next| pass.shared.names.spelling(next) == b"::") {
                parts.extend([pass.next_significant()?, pass.next_significant()?]);
            }
            match parts.iter().step_by(2).all(|part| part.is_name()) {
                true => Ok(parts.iter().map(|&part| spell(pass, part)).collect::<String>()),
                false => unsure("a question to the compiler is about no name"),
            }
        })?;
        Ok(self.answer(format!("{operator}({operand})")))
    }
}
