//! The pragmas that the preprocessor acts on. The others pass through.

use crate::lex::{lex, single};
use crate::output::Place;
use crate::pass::{Meaning, Pass};
use crate::token::*;
use crate::{Sure, unsure};

impl Pass<'_> {
    pub fn pragma(&mut self, words: &[Token], place: Place) -> Sure<()> {
        let spellings: Vec<_> = words.iter().map(|&word| self.shared.names.spelling(word)).collect();
        let place = Place { column: words.first().map_or(1, |word| word.column), ..place };
        let is_in_source = self.includers.is_empty();
        match spellings[..] {
            _ if words.iter().any(|word| matches!(word.kind, Kind::Odd | Kind::Suffix)) => {
                unsure("a pragma is unusual")?
            }
            [b"once"] if !is_in_source => {
                self.once_only.insert(self.frame.header.file.identity);
                self.output.go_to(place);
            }
            [b"GCC", b"system_header"] if !is_in_source => {
                self.output.go_to(place);
                self.frame.header.system = System::Cxx;
                self.output.mark(&self.frame.header.path, self.frame.line + 1, "", System::Cxx);
            }
            [action @ (b"push_macro" | b"pop_macro"), b"(", [b'"', name @ .., b'"'], b")"] if !name.is_empty() => {
                let (is_push, name) = (action == b"push_macro", name.to_vec());
                let name = single(&name, &mut self.shared.names)?.symbol;
                self.output.go_to(place);
                self.save_or_restore(name, is_push)?;
            }
            [b"once" | b"push_macro" | b"pop_macro" | b"message" | b"redefine_extname", ..]
            | [b"GCC", b"system_header" | b"poison" | b"dependency" | b"warning" | b"error", ..] => {
                unsure("it has a pragma that GCC acts on")?
            }
            [
                b"GCC",
                b"diagnostic",
                b"warning" | b"error",
                b"\"-Wundef\"" | b"\"-Wunused-macros\"" | b"\"-Wpedantic\"",
            ] => unsure("a pragma turns on a warning of the preprocessor's")?,
            [b"omp", ..] if self.is_defined(OPENMP) => unsure("it has OpenMP's pragmas, in which macros expand")?,
            [b"GCC", b"target" | b"optimize" | b"push_options" | b"pop_options" | b"reset_options", ..] => {
                self.doubt();
                self.output.pragma(place, words, &self.shared.names);
            }
            _ => self.output.pragma(place, words, &self.shared.names),
        }
        Ok(())
    }

    fn save_or_restore(&mut self, name: Symbol, saves: bool) -> Sure<()> {
        if self.binding(name).is_expanding {
            return unsure("a macro replaces itself");
        }
        let meaning = self.meaning(name).cloned();
        let stack = self.pushed.entry(name).or_default();
        if saves {
            stack.push(meaning);
        } else if let Some(mut meaning) = stack.pop() {
            // GCC reads the saved definition afresh, as if it were on this line.
            if let Some(Meaning::Macro(_, system)) = &mut meaning {
                *system = Some(self.frame.header.system);
            }
            self.binding(name).meaning = meaning;
        }
        Ok(())
    }

    /// What follows `_Pragma`.
    pub fn pragma_operator(&mut self, name: Token) -> Sure<()> {
        let was_collecting = std::mem::replace(&mut self.is_collecting, true);
        let line = self.frame.line;
        self.is_plain_call = false;
        let [open, string, close] = [self.next_significant()?, self.next_significant()?, self.next_significant()?];
        self.is_collecting = was_collecting;
        if self.frame.line != line {
            self.doubt();
        }
        let (true, [b'"', escaped @ .., b'"']) = (open.is(b'(') && close.is(b')'), self.shared.names.spelling(string))
        else {
            return unsure("`_Pragma` lacks its string");
        };
        let (mut text, mut rest) = (b"_ ".to_vec(), escaped);
        while let [b'\\', byte @ (b'\\' | b'"'), after @ ..] | [byte, after @ ..] = rest {
            text.push(*byte);
            rest = after;
        }
        let words = lex(&text, &mut self.shared.names)?;
        if self.output.is_token_like(&words[1..], &self.shared.names) {
            self.output.go_to(Place { system: name.system, ..self.place });
            return self.pragma(&words[1..], Place { system: name.system, ..self.place });
        }
        // GCC's count of lines includes one that it has only looked at.
        let ahead = self.frame.upcoming().filter(|_| self.has_looked_ahead);
        self.pragma(&words[1..], Place { line: ahead.map_or(self.frame.line, |token| token.line), ..self.here() })?;
        self.output.go_to(self.line_start);
        Ok(())
    }
}
