//! Runs a `genrule`'s command, in a directory that holds only what it declares.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use cukiln_engine::{Artifact, Key, Observer, Outcome, Step};
use cukiln_workspace::EXTERNAL;

use crate::graph::{Task, TaskId};
use crate::{Execution, OutputTree, Problem};

pub struct Script {
    pub command: String,
    /// Each input's path as the command knows it, and the file.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The inputs that it may run.
    pub programs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    pub environment: BTreeMap<String, String>,
    pub is_executable: bool,
    /// It may read any source file, so no stored result can be trusted.
    pub sees_workspace: bool,
    pub is_cached: bool,
}

impl Execution<'_> {
    /// The task of the first output runs the command. Those of the others come straight after it, and wait for it.
    pub(crate) fn script_output(&self, id: TaskId, script: &Script, index: usize) -> Result<Artifact> {
        let task = &self.graph.tasks[id];
        let results = cukiln_nvcc::get_or_try(&self.script_results[id - index], || {
            // An old output must not pass for the result of a build that failed.
            self.cached_script(task, script)
                .inspect_err(|_| script.outputs.iter().for_each(|it| drop(std::fs::remove_file(it))))
        })?;
        Ok(results[&index.to_string()].clone())
    }

    fn cached_script(&self, task: &Task, script: &Script) -> Result<BTreeMap<String, Artifact>> {
        let (engine, node) = (self.tools.engine, &self.graph.nodes[task.owner]);
        let inherited =
            ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|it| Some((it.to_owned(), std::env::var(it).ok()?)));
        let environment: BTreeMap<_, _> = inherited.chain(script.environment.clone()).collect();
        let variables: Vec<_> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let key = Key::new("genrule").about("its command").text(&script.command).list(&script.outputs);
        let key = key.bytes(&[script.is_executable, script.sees_workspace, script.is_cached].map(u8::from));
        let key = key.about("its list of inputs").list(script.links.iter().flat_map(|(name, file)| [name, file]));
        let subject = node.label.to_string();
        let outcome =
            engine.cached(&key.about("its environment").list(&variables), "genrule", &subject, |observer| {
                script.observe(&environment, observer);
                let scratch = engine.store().scratch()?;
                let [root, temporary, file] = ["root", "tmp", "cmd"].map(|name| scratch.path().join(name));
                script.stage(&root)?;
                fs_err::create_dir(&temporary)?;
                let [root_word, temporary] =
                    [&root, &temporary].map(|it| shlex::try_quote(&it.to_string_lossy()).map(String::from));
                let start =
                    format!("set -euo pipefail; exec </dev/null; cd {}; export TMPDIR={};", root_word?, temporary?);
                fs_err::write(&file, format!("{start} {}\n", script.command))?;
                let shell = ["bash".to_owned(), file.to_string_lossy().into_owned()];
                let args = [&["-i".to_owned()], &variables[..], &shell].concat();
                let step = Step {
                    kind: "genrule",
                    subject: subject.clone(),
                    program: which::which("env")?,
                    args,
                    ..Step::default()
                };
                let mut outcome = engine.execute(&step)?;
                outcome.stderr = String::from_utf8_lossy(&outcome.stderr).replace(&shell[1], "cmd").into_bytes();
                self.collect_outputs(task, script, &root, outcome)
            })?;
        if !outcome.succeeded() {
            let messages = outcome.messages();
            let hint = "the command sees only the files in `srcs` and `tools`; `$(location)` gives their paths";
            let hint = messages.contains("No such file").then(|| hint.to_owned());
            return Err(Problem {
                hint,
                ..node.problem(format!("the command of `{subject}` failed")).output(messages)
            }
            .into());
        }
        self.reporter.messages(&outcome.messages());
        Ok(outcome.outputs)
    }

    fn collect_outputs(&self, task: &Task, script: &Script, root: &Path, mut outcome: Outcome) -> Result<Outcome> {
        let node = &self.graph.nodes[task.owner];
        for (index, name) in script.outputs.iter().enumerate().take(if outcome.succeeded() { usize::MAX } else { 0 }) {
            let Some(metadata) = root.join(name).metadata().ok().filter(|it| it.is_file()) else {
                let problem =
                    node.problem(format!("the command of `{}` wrote no file `{}`", node.label, name.display()));
                return Err(problem
                    .output(outcome.messages())
                    .hint("`$@`, `$(OUTS)` and `$(RULEDIR)` say where to write")
                    .into());
            };
            let mut artifact = self.tools.engine.artifact(&fs_err::read(root.join(name))?)?;
            artifact.executable = script.is_executable || metadata.permissions().mode() & 0o100 != 0;
            outcome.outputs.insert(index.to_string(), artifact);
        }
        Ok(outcome)
    }
}

impl Script {
    fn observe(&self, environment: &BTreeMap<String, String>, observer: &mut Observer) {
        if self.sees_workspace || !self.is_cached {
            observer.never_reuse();
        }
        self.links.iter().for_each(|(_, file)| observer.file(file));
        observe_libraries(&self.programs, environment, observer);
        // Any word of the command may be a program of this machine.
        let words: BTreeSet<_> =
            self.command.split(|it: char| it.is_whitespace() || "|&;()<>`'\"".contains(it)).collect();
        for word in words.into_iter().filter(|word| word.starts_with('/') || !word.contains('/')) {
            if let Ok(program) = which::which_in(word, environment.get("PATH"), ".") {
                observer.file(&program);
            }
        }
    }

    fn stage(&self, root: &Path) -> Result<()> {
        let link =
            |file: &Path, name: &Path| fs_err::os::unix::fs::symlink(std::path::absolute(file)?, root.join(name));
        let links = self.links.iter().filter(|(name, _)| !self.sees_workspace || OutputTree::holds(name));
        for name in links.clone().map(|(name, _)| name).chain(&self.outputs) {
            fs_err::create_dir_all(root.join(name.parent().unwrap_or(name)))?;
        }
        for (name, file) in links.filter(|(name, _)| !root.join(name).exists()) {
            // A fetched file is read-only, and `cp` would pass that on.
            match fs_err::metadata(file)?.permissions() {
                mode if mode.readonly() && file.starts_with(EXTERNAL) && file.is_file() => {
                    fs_err::copy(file, root.join(name))?;
                    fs_err::set_permissions(root.join(name), PermissionsExt::from_mode(mode.mode() | 0o200))?;
                }
                _ => link(file, name)?,
            }
        }
        if self.sees_workspace {
            link(EXTERNAL.as_ref(), "external".as_ref())?;
            for name in fs_err::read_dir(".")?.flatten().map(|entry| PathBuf::from(entry.file_name())) {
                if root.join(&name).symlink_metadata().is_err() {
                    link(&name, &name)?;
                }
            }
        }
        Ok(())
    }
}

/// Observes the shared libraries that these programs load in this environment.
pub fn observe_libraries(programs: &[PathBuf], environment: &BTreeMap<String, String>, observer: &mut Observer) {
    if programs.is_empty() {
        return;
    }
    let mut ldd = Command::new("ldd");
    ldd.env_remove("LD_LIBRARY_PATH").envs(environment.get_key_value("LD_LIBRARY_PATH"));
    let Ok(listing) = ldd.arg("--").args(programs).output() else { return observer.never_reuse() };
    let listing = String::from_utf8_lossy(&listing.stdout);
    let libraries = listing.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
    libraries.collect::<BTreeSet<_>>().into_iter().for_each(|library| observer.file(Path::new(library)));
}
