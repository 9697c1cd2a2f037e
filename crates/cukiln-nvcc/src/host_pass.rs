//! When the host pass may be given a slice, and what that must keep.

use std::path::Path;

use crate::arch_tests::without_comments;
use crate::{Command, HostCompiler, Plan, Role};

/// The host compiler's flags under which unused declarations leave no trace. One that ends in `*` is a prefix.
const SLICEABLE_FLAGS: &str = "-c -x -o -w -pipe -pthread -pedantic -pedantic-errors -g0 -g1 -gno-column-info -iquote* -isystem* \
    -idirafter* --sysroot* -D* -U* -I* -O* -W* -m* -std=* -fPIC -fpic -fPIE -fpie -frandom-seed=* -fvisibility* \
    -ffunction-sections -fdata-sections -fomit-frame-pointer -fno-omit-frame-pointer -fstack-protector* \
    -fno-stack-protector -fstack-clash-protection -fcf-protection* -fexceptions -fno-exceptions -frtti -fno-rtti \
    -fstrict-aliasing -fno-strict-aliasing -fwrapv -fno-plt -fopenmp -ffast-math -fno-math-errno -fno-trapping-math \
    -ffp-contract=* -funroll-loops -ftree-vectorize -fdiagnostics-color* -fmessage-length=* -ffile-prefix-map=* \
    -fdebug-prefix-map=* -fmacro-prefix-map=* -fno-canonical-system-headers -fasynchronous-unwind-tables";
/// The toolkit's headers that the generated C++ includes after the user's code.
const LATER_HEADERS: [&str; 2] = ["crt/host_runtime.h", "crt/math_functions.hpp"];
/// Their `#if` lines test these, which the host compile does not define.
const ABSENT_MACROS: [&str; 5] = ["__CUDACC__", "_WIN32", "__APPLE__", "__ANDROID__", "__QNX__"];
/// What cudafe++ itself writes.
const GENERATED_NAMES: &str = " exit cudaLaunchKernel";
/// GCC numbers every column of its input, and gives up on columns when the numbers run low. That takes more lines.
const LINES_WITH_COLUMNS: usize = 500_000;
/// GCC gives up on the rest of a line at one of these.
const LAST_COLUMNS: std::ops::Range<usize> = 4040..4100;
/// How those in a launch stub begin. A number follows.
const MADE_UP_NAME: &str = "__T";
const MOST_DIGITS_GAINED: usize = 4;
const NO_COLUMNS: &str = "-gno-column-info";
/// Flags that put the names of parameters, or columns, into an object.
const RECORDING_PREFIXES: [&str; 3] = ["-g", "-flto", "-fsanitize"];

/// Why the host pass must see its whole input, if it must, given that the device passes need not.
pub fn reason_not_to_slice(plan: &Plan, compiler: &HostCompiler) -> Option<String> {
    if compiler.is_clang {
        return Some("it has been checked only with GCC".into());
    }
    if plan.with_role(Role::HostCompile).any(has_debug_information) && !has_known_variables(plan) {
        return Some("`-g1` has been checked only for C++14 and C++17, with GCC 11 to 15".into());
    }
    if plan.with_role(Role::Cudafe).any(|it| it.has("--c++20")) && !plan.with_role(Role::HostCompile).all(optimises) {
        return Some("unused C++20 code moves the functions that an unoptimised object holds".into());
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

/// Whether the slicer is known to keep all the variables of the C++ library.
fn has_known_variables(plan: &Plan) -> bool {
    plan.with_role(Role::Cudafe).all(|cudafe| {
        let major = cudafe.value("--gnu_version").and_then(|number| number.parse::<u32>().ok()).map(|it| it / 10_000);
        (cudafe.has("--c++14") || cudafe.has("--c++17")) && matches!(major, Some(11..=15))
    })
}

pub fn has_debug_information(compile: &Command) -> bool {
    compile.has("-g1")
}

/// If it does not, GCC adds an instruction wherever a jump would be the only thing at its line and column.
pub fn optimises(compile: &Command) -> bool {
    compile.args.iter().rfind(|arg| arg.starts_with("-O")).is_some_and(|level| level != "-O0")
}

/// Whether the object of the whole input might show that GCC lost the columns which a slice keeps.
pub fn may_lose_columns(compile: &Command, lines: usize) -> bool {
    let shows_columns = has_debug_information(compile) && !compile.has(NO_COLUMNS) || !optimises(compile);
    shows_columns && lines > LINES_WITH_COLUMNS
}

/// The stub registers every kernel on one line. Whether made-up names of another length could move that line's last
/// statement across the column where GCC stops counting, which shows in an object that is not optimised.
pub fn ends_near_the_last_column(stub: &[u8]) -> bool {
    stub.split(|&byte| byte == b'\n').any(|line| {
        let play = memchr::memmem::find_iter(line, MADE_UP_NAME).count() * MOST_DIGITS_GAINED;
        let last_statement = memchr::memrchr_iter(b';', line).nth(1).filter(|_| play > 0);
        last_statement.is_some_and(|column| column + play >= LAST_COLUMNS.start && column < LAST_COLUMNS.end + play)
    })
}

/// A flag under which the object shows the launch stub's made-up names, which cicc numbers across its whole input.
pub fn flag_that_records_the_stub(compile: &Command) -> Option<&str> {
    let is_harmless =
        |flag: &str| flag == "-g0" || flag.starts_with("-gno-") || flag == "-g1" && compile.has(NO_COLUMNS);
    let records = |flag: &&str| RECORDING_PREFIXES.iter().any(|it| flag.starts_with(it)) && !is_harmless(flag);
    compile.args.iter().map(String::as_str).find(records)
}

/// Text that names what the compiler needs besides the user's code.
pub fn later_text(include_dirs: &[impl AsRef<Path>]) -> Option<Vec<u8>> {
    let read = |name| without_comments(&include_dirs.iter().find_map(|it| std::fs::read(it.as_ref().join(name)).ok())?);
    let texts: Option<Vec<_>> = LATER_HEADERS.into_iter().map(read).collect();
    Some([without_other_platforms(&texts?.concat()), GENERATED_NAMES.into()].concat())
}

/// A name that this loses wrongly makes the slice fail, and the whole input is compiled.
fn without_other_platforms(text: &[u8]) -> Vec<u8> {
    let is_never_met = |condition: &[u8]| {
        let names_an_absent_macro = |part: &str| ABSENT_MACROS.iter().any(|name| part.contains(name));
        !condition.contains(&b'!') && String::from_utf8_lossy(condition).split("||").all(names_an_absent_macro)
    };
    let mut skipped_groups = 0;
    let is_read = |line: &&[u8]| {
        let directive = line.trim_ascii_start().strip_prefix(b"#").unwrap_or_default().trim_ascii_start();
        if directive.starts_with(b"if")
            && (skipped_groups > 0 || directive.strip_prefix(b"if ").is_some_and(is_never_met))
        {
            skipped_groups += 1;
        } else if skipped_groups > 0 && directive.starts_with(b"endif")
            || skipped_groups == 1 && directive.starts_with(b"el")
        {
            skipped_groups -= 1;
        }
        skipped_groups == 0
    };
    text.split_inclusive(|&byte| byte == b'\n').filter(is_read).flatten().copied().collect()
}

#[test]
fn only_groups_that_the_host_compile_never_reads_go() {
    let text = "#if defined(__cplusplus) && defined(__CUDACC__)\nA\n#ifdef X\nB\n#else\nC\n#endif\n#else\nd\n#endif\n\
        #if defined(_WIN32) || defined(__APPLE__)\nE\n#endif\n#if defined(_WIN32) || X\nf\n#endif\n#if !defined(__CUDACC__)\ng\n#endif\n";
    let read = String::from_utf8(without_other_platforms(text.as_bytes())).unwrap();
    assert_eq!(read.lines().filter(|line| !line.starts_with('#')).collect::<String>(), "dfg");
}
