//! The options of a build, in Bazel's spellings, from `.bazelrc` and the command line.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;

use crate::bazelrc::{self, Line};
use crate::{Label, PackageId, Problem, remote_options};

/// Bazel's options that change no output. Each is a prefix, and one that ends in `=` takes a value.
const WITHOUT_EFFECT: &str = "announce_rc bes_ build_event_ check_direct_dependencies= color= curses= disk_cache= \
    enable_bzlmod enable_workspace enable_runfiles experimental_ incompatible_ local_cpu_resources= local_ram_resources= \
    local_resources= lockfile_mode= profile= registry= repository_cache= sandbox_ show_ spawn_strategy= strategy= \
    subcommands test_summary= test_verbose_timeout_warnings verbose_failures cache_test_results force_pic host_ tool_java_ java_";
const CONFIG_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Fastbuild,
    Dbg,
    Opt,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fastbuild => "fastbuild",
            Self::Dbg => "dbg",
            Self::Opt => "opt",
        }
    }
}

/// The options that shape outputs.
#[derive(Clone, Debug, Default)]
pub struct Configuration {
    pub mode: Mode,
    pub copts: Vec<String>,
    pub cxxopts: Vec<String>,
    pub conlyopts: Vec<String>,
    pub linkopts: Vec<String>,
    pub features: Vec<String>,
    pub defines: BTreeMap<String, String>,
    /// From `--repo_env` and `--action_env`.
    pub environment: BTreeMap<String, String>,
    pub(crate) flags: Vec<(Label, String)>,
}

impl Configuration {
    /// A variable that the options set, else the process's own.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.environment.get(name).cloned().or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
    }

    /// The last value that the options give a flag such as `@rules_cuda//cuda:version`, before any BUILD file is read.
    pub fn given(&self, flag: &str) -> Option<&str> {
        self.flags.iter().rfind(|(label, _)| label.to_string() == flag).map(|(_, value)| value.as_str())
    }

    pub fn is_cuda_enabled(&self) -> bool {
        let switches =
            ["@rules_cuda//cuda:enable", "@local_config_cuda//:enable_cuda", "@rules_ml_toolchain//common:enable_cuda"];
        switches.iter().all(|flag| self.given(flag).and_then(parse_bool) != Some(false))
    }

    pub fn compiles_cuda_with_clang(&self) -> bool {
        let flags = ["@rules_cuda//cuda:compiler", "@local_config_cuda//:cuda_compiler"];
        flags.iter().any(|flag| self.given(flag) == Some("clang")) || self.has("define", "using_cuda_clang=true")
    }

    /// Whether an entry in the `values` of a `config_setting` holds.
    pub(crate) fn has(&self, option: &str, value: &str) -> bool {
        let lists = [
            ("copt", &self.copts),
            ("cxxopt", &self.cxxopts),
            ("linkopt", &self.linkopts),
            ("features", &self.features),
        ];
        match option {
            "compilation_mode" | "c" => value == self.mode.name(),
            "cpu" | "host_cpu" => value == if cfg!(target_arch = "x86_64") { "k8" } else { std::env::consts::ARCH },
            "define" => {
                value.split_once('=').is_some_and(|(name, value)| self.defines.get(name).is_some_and(|it| it == value))
            }
            _ => lists.iter().any(|(name, list)| *name == option && list.iter().any(|item| item == value)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub configuration: Configuration,
    pub jobs: Option<usize>,
    pub keep_going: bool,
    pub verify: bool,
    pub explain: bool,
    pub timings: bool,
    /// The options for a remote cache or executor, by name, in order.
    pub remote: Vec<(String, String)>,
    pub test_args: Vec<String>,
    /// `--test_output=all`.
    pub shows_all_test_output: bool,
    /// The arguments that are not options, and everything after `--`.
    pub words: Vec<String>,
}

pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Some(true),
        "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

impl Options {
    /// The options for a command such as `build`, from the workspace's `.bazelrc` and then `args`.
    pub fn read(root: &Path, command: &str, args: &[String]) -> Result<Self> {
        let lines = bazelrc::read(root)?;
        let mut commands = vec!["always", "common", "build", command];
        commands.dedup();
        let cuda_flag = |name| format!("@rules_cuda//cuda:{name}");
        let aliases =
            [("archs".to_owned(), cuda_flag("archs")), ("cuda_version".to_owned(), cuda_flag("version"))].into();
        let mut parser =
            Parser { options: Self::default(), lines: &lines, commands, aliases, uses_platform_config: false };
        parser.apply_config(None, 0)?;
        if parser.uses_platform_config {
            parser.apply_config(Some("linux"), 0)?;
        }
        parser.apply(args, 0)?;
        Ok(parser.options)
    }
}

struct Parser<'l> {
    options: Options,
    lines: &'l [Line],
    commands: Vec<&'l str>,
    aliases: HashMap<String, String>,
    uses_platform_config: bool,
}

impl Parser<'_> {
    fn apply_config(&mut self, config: Option<&str>, depth: usize) -> Result<()> {
        for command in self.commands.clone() {
            for line in self.lines.iter().filter(|line| line.command == command && line.config.as_deref() == config) {
                self.apply(&line.args, depth).map_err(|error| Problem::locate(error, &line.location))?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, args: &[String], depth: usize) -> Result<()> {
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            let (name, joined) = match arg.as_str() {
                "--" => {
                    self.options.words.extend(rest.cloned());
                    break;
                }
                "-k" => ("keep_going", None),
                "-s" => ("subcommands", None),
                _ if arg.starts_with("-c") => ("compilation_mode", Some(&arg[2..]).filter(|value| !value.is_empty())),
                _ if arg.starts_with("-j") => ("jobs", Some(&arg[2..]).filter(|value| !value.is_empty())),
                _ if arg.starts_with('-') => {
                    let long = arg.trim_start_matches('-');
                    long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)))
                }
                _ => {
                    self.options.words.push(arg.clone());
                    continue;
                }
            };
            if let Some(option) = remote_options::take(name, joined, &mut rest)? {
                self.options.remote.push(option);
            } else if !self.apply_switch(name, joined)? {
                let mut value = || {
                    let value = joined.or_else(|| rest.next().map(String::as_str));
                    value.ok_or_else(|| Problem::new(format!("`{arg}` needs a value")))
                };
                self.apply_valued(name, &mut value, depth)?;
            }
        }
        Ok(())
    }

    /// Handles the options that need no value: `--x`, `--nox` and `--x=false`.
    fn apply_switch(&mut self, name: &str, joined: Option<&str>) -> Result<bool> {
        let (bare, default) = name
            .strip_prefix("no")
            .filter(|_| !self.aliases.contains_key(name))
            .map_or((name, "true"), |it| (it, "false"));
        let flag = self.aliases.get(bare).map_or(bare, String::as_str);
        let takes_next_word = joined.is_none() && ["archs", "cuda_version"].contains(&name);
        if (flag.starts_with('@') || flag.starts_with("//")) && !takes_next_word {
            let label = Label::parse(flag, &PackageId::default())?;
            self.options.configuration.flags.push((label, joined.unwrap_or(default).to_owned()));
            return Ok(true);
        }
        let switch = match bare {
            "keep_going" => &mut self.options.keep_going,
            "verify" => &mut self.options.verify,
            "explain" => &mut self.options.explain,
            "timings" => &mut self.options.timings,
            "enable_platform_specific_config" => &mut self.uses_platform_config,
            _ => return Ok(WITHOUT_EFFECT.split_whitespace().any(|prefix| bare.starts_with(prefix))),
        };
        *switch = parse_bool(joined.unwrap_or(default))
            .ok_or_else(|| Problem::new(format!("`--{name}` is true or false")))?;
        Ok(true)
    }

    fn apply_valued<'v>(
        &mut self,
        name: &str,
        value: &mut dyn FnMut() -> Result<&'v str, Problem>,
        depth: usize,
    ) -> Result<()> {
        let configuration = &mut self.options.configuration;
        let pair = |text: &str| {
            let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
            pair.ok_or_else(|| Problem::new(format!("`--{name}` takes `NAME=VALUE`, not `{text}`")))
        };
        match name {
            "archs" | "cuda_version" => drop(self.apply_switch(name, Some(value()?))?),
            "copt" => configuration.copts.push(value()?.to_owned()),
            "cxxopt" => configuration.cxxopts.push(value()?.to_owned()),
            "conlyopt" => configuration.conlyopts.push(value()?.to_owned()),
            "linkopt" => configuration.linkopts.push(value()?.to_owned()),
            "features" => configuration.features.push(value()?.to_owned()),
            "define" => configuration.defines.extend([pair(value()?)?]),
            // A bare name takes the process's own value, which is the default anyway.
            "repo_env" | "action_env" => configuration.environment.extend(pair(value()?)),
            "flag_alias" => self.aliases.extend([pair(value()?)?]),
            "test_arg" => self.options.test_args.push(value()?.to_owned()),
            "test_output" => self.options.shows_all_test_output = ["all", "streamed"].contains(&value()?),
            "compilation_mode" => {
                let wanted = value()?;
                let mode = [Mode::Fastbuild, Mode::Dbg, Mode::Opt]
                    .into_iter()
                    .find(|it| it.name().eq_ignore_ascii_case(wanted));
                let unknown =
                    || Problem::new(format!("`{wanted}` is not a compilation mode")).hint("use fastbuild, dbg or opt");
                configuration.mode = mode.ok_or_else(unknown)?;
            }
            "jobs" => {
                let count = value()?;
                let jobs = count.parse().ok().filter(|jobs| (1..=5000).contains(jobs));
                if jobs.is_none() && count != "auto" && count != "HOST_CPUS" {
                    return Err(Problem::new(format!(
                        "`--jobs` takes a number from 1 to 5000, or `auto`, not `{count}`"
                    ))
                    .into());
                }
                self.options.jobs = jobs;
            }
            "config" => {
                let config = value()?;
                let known = self.lines.iter().filter_map(|line| line.config.as_deref());
                if known.clone().all(|known| known != config) {
                    return Err(Problem::new(format!("`.bazelrc` has no config `{config}`"))
                        .suggest(config, known)
                        .into());
                }
                if depth >= CONFIG_DEPTH {
                    return Err(Problem::new(format!("the config `{config}` includes itself")).into());
                }
                self.apply_config(Some(config), depth + 1)?;
            }
            _ if WITHOUT_EFFECT.split_whitespace().any(|known| known.strip_suffix('=') == Some(name)) => drop(value()?),
            _ => {
                let hint =
                    "cukiln stops at an option that it does not know, since ignoring it could change the outputs";
                return Err(Problem::new(format!("the option `--{name}` is not supported")).hint(hint).into());
            }
        }
        Ok(())
    }
}
