//! The arguments of `gcc -E`.

use std::path::PathBuf;

use crate::{Sure, unsure};

/// Flags that the preprocessor does not act on, or only through the macros that the compiler defines.
const PASSIVE_PREFIXES: &str = "-O -W -g -m -f -std= --sysroot= -pedantic -pthread -pipe -w";
const ACTIVE_PREFIXES: &str = "-Wp, -Wunused-macros -Wsystem-headers -Wtraditional -Wheader-guard -Wleading-whitespace \
    -Wtrailing-whitespace -g3 -ggdb3 -finput-charset -fpreprocessed -fdirectives-only -ftrack-macro-expansion \
    -fno-dollars -fno-operator-names -fopenacc -fopenmp-simd -fmodule -fdebug-cpp -fmax-include-depth -std=c++0 \
    -std=c++9 -std=c++11 -std=gnu++0 -std=gnu++9 -std=gnu++11";
const FLAGS_WITH_VALUES: [&str; 9] = ["-D", "-U", "-I", "-iquote", "-isystem", "-idirafter", "-include", "-o", "-x"];

#[derive(Default)]
pub struct Command {
    /// Those under which to ask the compiler about itself.
    pub compiler_flags: Vec<String>,
    pub(crate) source: String,
    /// The `-D` and `-U` flags, as directives.
    pub(crate) directives: String,
    pub(crate) forced: Vec<String>,
    pub(crate) quote_dirs: Vec<PathBuf>,
    pub(crate) user_dirs: Vec<PathBuf>,
    pub(crate) system_dirs: Vec<PathBuf>,
    pub(crate) last_dirs: Vec<PathBuf>,
    pub(crate) is_pedantic: bool,
    pub(crate) warns_of_undefined: bool,
    pub(crate) renames_files: bool,
}

impl Command {
    pub fn parse(args: &[String]) -> Sure<Self> {
        let (mut command, mut rest) = (Self::default(), args.iter());
        while let Some(arg) = rest.next() {
            let with_value = FLAGS_WITH_VALUES.iter().find_map(|flag| match arg.strip_prefix(flag)? {
                "" => Some((*flag, rest.next()?.as_str())),
                joined => Some((*flag, joined)),
            });
            let is_listed = |list: &str| list.split_whitespace().any(|prefix| arg.starts_with(prefix));
            let warning = arg.strip_prefix("-Werror=").or(arg.strip_prefix("-W")).unwrap_or_default();
            match with_value {
                Some((_, value)) if value.contains(['\n', '\r']) || value.starts_with(['=', '$', '-']) => {
                    return unsure(&format!("of the value `{value}`"));
                }
                Some(("-D", value)) => {
                    let (name, body) = value.split_once('=').unwrap_or((value, "1"));
                    // The comment keeps a backslash at the end from joining the next line on.
                    command.directives += &format!("#define {name} {body} /**/\n");
                }
                Some(("-U", name)) => command.directives += &format!("#undef {name} /**/\n"),
                Some(("-I", path)) => command.user_dirs.push(path.into()),
                Some(("-iquote", path)) => command.quote_dirs.push(path.into()),
                Some(("-isystem", path)) => command.system_dirs.push(path.into()),
                Some(("-idirafter", path)) => command.last_dirs.push(path.into()),
                Some(("-include", name)) => command.forced.push(name.into()),
                Some(("-o", _) | ("-x", "c++")) => {}
                None if arg == "-E" || arg.starts_with("-frandom-seed") || arg.starts_with("-fdebug-prefix-map") => {}
                None if arg.contains("-prefix-map=") => command.renames_files = true,
                None if !arg.starts_with(['-', '@']) && command.source.is_empty() => command.source.clone_from(arg),
                None if is_listed(PASSIVE_PREFIXES)
                    && !is_listed(ACTIVE_PREFIXES)
                    && !ACTIVE_PREFIXES.split_whitespace().any(|it| it.strip_prefix("-W") == Some(warning)) =>
                {
                    command.is_pedantic = arg != "-Wno-pedantic" && (command.is_pedantic || arg.contains("pedantic"));
                    command.warns_of_undefined |= warning == "undef";
                    command.compiler_flags.push(arg.clone());
                }
                _ => return unsure(&format!("of the flag `{arg}`")),
            }
        }
        Ok(command)
    }

    /// Whether one [`Preprocessor`](crate::Preprocessor) can run both.
    pub fn differs_only_in_macros(&self, other: &Self) -> bool {
        fn rest(it: &Command) -> impl PartialEq {
            (&it.compiler_flags, &it.quote_dirs, &it.user_dirs, &it.system_dirs, &it.last_dirs)
        }
        rest(self) == rest(other)
    }
}
