//! When the host pass may be given a slice, and what that must keep.

use std::path::Path;

use crate::arch_tests::without_comments;
use crate::{HostCompiler, Plan, Role};

/// The host compiler's flags under which unused declarations leave no trace. One that ends in `*` is a prefix.
///
/// `-g1` is not among them: GCC orders its debug strings by a hash table, whose size counts unused variables too.
const SLICEABLE_FLAGS: &str = "-c -x -o -w -pipe -pthread -pedantic -pedantic-errors -g0 -iquote* -isystem* \
    -idirafter* --sysroot* -D* -U* -I* -O* -W* -m* -std=* -fPIC -fpic -fPIE -fpie -frandom-seed=* -fvisibility* \
    -ffunction-sections -fdata-sections -fomit-frame-pointer -fno-omit-frame-pointer -fstack-protector* \
    -fno-stack-protector -fstack-clash-protection -fcf-protection* -fexceptions -fno-exceptions -frtti -fno-rtti \
    -fstrict-aliasing -fno-strict-aliasing -fwrapv -fno-plt -fopenmp -ffast-math -fno-math-errno -fno-trapping-math \
    -ffp-contract=* -funroll-loops -ftree-vectorize -fdiagnostics-color* -fmessage-length=* -ffile-prefix-map=* \
    -fdebug-prefix-map=* -fmacro-prefix-map=* -fno-canonical-system-headers -fasynchronous-unwind-tables";
/// The toolkit's headers that the generated C++ includes after the user's code.
const LATER_HEADERS: [&str; 2] = ["crt/host_runtime.h", "crt/math_functions.hpp"];
/// What cudafe++ itself writes.
const GENERATED_NAMES: &str = " exit cudaLaunchKernel";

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
