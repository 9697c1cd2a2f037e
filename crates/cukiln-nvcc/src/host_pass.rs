//! When the host pass may be given a slice, and which library declarations it has been seen to accept.

use std::path::Path;

use cukiln_engine::{Digest, Engine, Key, STEP_DIR};
use cukiln_slice::Unproven;

use crate::arch_tests::without_comments;
use crate::{Command, HostCompiler, Plan, Role};

/// The host compiler's flags under which unused declarations leave no trace. One that ends in `*` is a prefix.
const SLICEABLE_FLAGS: &str = "-c -x -o -w -pipe -pthread -pedantic -pedantic-errors -g0 -g1 -iquote* -isystem* \
    -idirafter* --sysroot* -D* -U* -I* -O* -W* -m* -std=* -fPIC -fpic -fPIE -fpie -frandom-seed=* -fvisibility* \
    -ffunction-sections -fdata-sections -fomit-frame-pointer -fno-omit-frame-pointer -fstack-protector* \
    -fno-stack-protector -fstack-clash-protection -fcf-protection* -fexceptions -fno-exceptions -frtti -fno-rtti \
    -fstrict-aliasing -fno-strict-aliasing -fwrapv -fno-plt -fopenmp -ffast-math -fno-math-errno -fno-trapping-math \
    -ffp-contract=* -funroll-loops -ftree-vectorize -fdiagnostics-color* -fmessage-length=* -ffile-prefix-map=* \
    -fdebug-prefix-map=* -fmacro-prefix-map=* -fno-canonical-system-headers -fasynchronous-unwind-tables";
/// Flags whose whole effect is in the text of a declaration, or that name this compile alone.
const UNKEYED_FLAG_PREFIXES: [&str; 7] = ["-D", "-U", "-I", "-iquote", "-isystem", "-frandom-seed", "--frandom-seed"];
/// The toolkit's headers that the generated C++ includes after the user's code.
const LATER_HEADERS: [&str; 2] = ["crt/host_runtime.h", "crt/math_functions.hpp"];
/// What cudafe++ itself writes.
const GENERATED_NAMES: &str = " exit cudaLaunchKernel";
/// Beyond this many, the declarations of old toolkits and configurations are forgotten.
const MOST_PROVEN: usize = 200_000;

/// Why the host pass must see its whole input, if it must, given that the device passes need not.
pub fn reason_not_to_slice(plan: &Plan, compiler: &HostCompiler) -> Option<String> {
    if compiler.is_clang {
        return Some("it has been checked only with GCC".into());
    }
    let matches =
        |flag: &str, known: &str| known.strip_suffix('*').map_or(flag == known, |prefix| flag.starts_with(prefix));
    let mut flags =
        plan.with_role(Role::HostCompile).flat_map(|command| &command.args).filter(|arg| arg.starts_with('-'));
    // This one makes warnings of what has been proven only as a system header.
    let unknown = flags.find(|flag| {
        *flag == "-Wsystem-headers" || !SLICEABLE_FLAGS.split_whitespace().any(|known| matches(flag, known))
    });
    unknown.map(|flag| format!("of the host compiler's flag `{flag}`"))
}

/// Text that names what the compiler needs besides the user's code.
pub fn later_text(include_dirs: &[impl AsRef<Path>]) -> Option<Vec<u8>> {
    let read = |name| without_comments(&include_dirs.iter().find_map(|it| std::fs::read(it.as_ref().join(name)).ok())?);
    let texts: Option<Vec<_>> = LATER_HEADERS.into_iter().map(read).collect();
    Some([texts?.concat(), GENERATED_NAMES.into()].concat())
}

/// The hashes of the declarations that two tools, under certain flags, have accepted in silence.
pub struct Proofs {
    key: Digest,
    sorted: Vec<u64>,
}

impl Proofs {
    /// `key` covers the tools.
    pub fn load(engine: &Engine, key: Key, commands: [&Command; 2]) -> Self {
        let is_flag = |arg: &&String| {
            arg.starts_with('-')
                && !arg.contains(STEP_DIR)
                && !UNKEYED_FLAG_PREFIXES.iter().any(|it| arg.starts_with(it))
        };
        let mut key = commands.iter().fold(key, |key, command| key.list(command.args.iter().filter(is_flag)));
        // These take a separate value.
        for pair in commands.iter().flat_map(|command| command.args.windows(2)) {
            if pair[0].starts_with("--diag") || pair[0] == "-Werror" && !pair[1].starts_with(['-', '/']) {
                key = key.text(&pair[1]);
            }
        }
        let key = key.finish();
        Self { key, sorted: engine.store().read(&key).unwrap_or_default() }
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
            let mut all: Vec<u64> =
                engine.store().read(&self.key).filter(|all: &Vec<u64>| all.len() < MOST_PROVEN).unwrap_or_default();
            all.extend(new);
            all.sort_unstable();
            all.dedup();
            engine.store().write(&self.key, &all);
        }
    }
}
