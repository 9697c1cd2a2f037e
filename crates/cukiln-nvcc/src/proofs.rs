//! The library declarations that the compilers have been seen to accept.

use std::sync::{Condvar, Mutex};

use cukiln_engine::{Artifact, Engine, Key, Outcome, STEP_DIR};
use cukiln_slice::Unproven;

use crate::Command;

/// Flags whose whole effect is in the text of a declaration, or that name this compile alone.
const UNKEYED_FLAG_PREFIXES: [&str; 7] = ["-D", "-U", "-I", "-iquote", "-isystem", "-frandom-seed", "--frandom-seed"];
/// Beyond this many, the declarations of old toolkits and configurations are forgotten.
const MOST_PROVEN: usize = 200_000;

const FIRST_TEXT: &str = "first text";

static PIONEERS: Mutex<usize> = Mutex::new(0);
static PIONEER_ENDED: Condvar = Condvar::new();

/// The hashes of the declarations that some tools, under certain flags, have accepted in silence.
pub struct Proofs {
    key: Key,
    sorted: Vec<u64>,
    _pioneer: Option<Pioneer>,
}

/// A compile that began with nothing proven. One for each core keeps the machine busy, so the rest wait for their proofs.
struct Pioneer;

impl Drop for Pioneer {
    fn drop(&mut self) {
        *PIONEERS.lock().unwrap() -= 1;
        PIONEER_ENDED.notify_all();
    }
}

impl Proofs {
    /// Adds the commands' flags to a key that covers their tools.
    pub fn key(key: Key, commands: &[&Command]) -> Key {
        let is_flag = |arg: &&String| {
            arg.starts_with('-')
                && !arg.contains(STEP_DIR)
                && !UNKEYED_FLAG_PREFIXES.iter().any(|it| arg.starts_with(it))
        };
        let mut key = commands.iter().fold(key, |key, command| key.list(command.args.iter().filter(is_flag)));
        // These take a separate value.
        for pair in commands.iter().flat_map(|command| command.args.windows(2)) {
            if pair[0].starts_with("--diag")
                || pair[0] == "-arch"
                || pair[0] == "-Werror" && !pair[1].starts_with(['-', '/'])
            {
                key = key.text(&pair[1]);
            }
        }
        key
    }

    pub fn load(engine: &Engine, key: Key) -> Self {
        let mut pioneers = PIONEERS.lock().unwrap();
        loop {
            let proofs = Self::stored(engine, &key);
            // A compile that waits for a server leaves its core idle.
            if proofs.are_at_hand(engine) || engine.has_remote() {
                return proofs;
            }
            if *pioneers < engine.cores() {
                *pioneers += 1;
                return Self { _pioneer: Some(Pioneer), ..proofs };
            }
            pioneers = PIONEER_ENDED.wait(pioneers).unwrap();
        }
    }

    /// As [`Self::load`], but it never waits.
    pub fn stored(engine: &Engine, key: &Key) -> Self {
        Self { key: key.clone(), sorted: engine.store().read(&key.finish()).unwrap_or_default(), _pioneer: None }
    }

    pub fn reload(&self, engine: &Engine) -> Self {
        Self::stored(engine, &self.key)
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    /// Whether there are some, if only in a text that is yet to be read.
    pub fn are_at_hand(&self, engine: &Engine) -> bool {
        !self.is_empty() || self.unread_first_text(engine).is_some()
    }

    pub fn keep_first_text(&self, engine: &Engine, text: &Artifact, messages: &str) {
        let outputs = [(FIRST_TEXT.to_owned(), text.clone())].into();
        let outcome = Outcome { stderr: messages.into(), outputs, ..Outcome::default() };
        engine.keep(&self.key.clone().text(FIRST_TEXT), &outcome);
    }

    /// With the messages that it drew.
    pub fn unread_first_text(&self, engine: &Engine) -> Option<(Artifact, String)> {
        let mut outcome = self.is_empty().then(|| engine.find(&self.key.clone().text(FIRST_TEXT)))??;
        Some((outcome.outputs.remove(FIRST_TEXT)?, outcome.messages()))
    }

    pub fn holds(&self, hash: u64) -> bool {
        self.sorted.binary_search(&hash).is_ok()
    }

    /// Adds the declarations of a slice that compiled, but for those on a line that `messages` may speak of.
    pub fn add(&self, engine: &Engine, declarations: &[Unproven], messages: &str) {
        let numbers = messages.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        let numbers: std::collections::BTreeSet<u32> = numbers.collect();
        let is_quiet =
            |it: &&Unproven| numbers.range(it.lines.clone()).next().is_none() || !messages.contains(&*it.file_name);
        let new: Vec<_> = declarations.iter().filter(is_quiet).map(|it| it.hash).collect();
        if !new.is_empty() {
            // Read afresh, to keep what other compiles have added meanwhile.
            let mut all = Some(self.reload(engine).sorted).filter(|all| all.len() < MOST_PROVEN).unwrap_or_default();
            all.extend(new);
            all.sort_unstable();
            all.dedup();
            engine.store().write(&self.key.finish(), &all);
        }
    }
}
