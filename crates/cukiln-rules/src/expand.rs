//! `$(location ...)` and Make variables in attributes.

use anyhow::Result;
use cukiln_workspace::{Label, Target};

use crate::{Analysis, Problem};

impl Analysis<'_> {
    /// The strings of an attribute, expanded.
    pub(crate) fn expanded(&self, target: &Target, attribute: &str) -> Result<Vec<String>> {
        target.texts(attribute).map(|text| self.expand(target, text, false)).collect()
    }

    /// Flags. The C++ rules split each as a shell would; the CUDA rules take each as one word.
    pub(crate) fn options(&self, target: &Target, attribute: &str) -> Result<Vec<String>> {
        match target.kind.is_cuda() {
            true => self.expanded(target, attribute),
            false => self.words(target, attribute, false),
        }
    }

    /// `at_run_time` makes `$(location)` a path in the runfiles.
    pub(crate) fn words(&self, target: &Target, attribute: &str, at_run_time: bool) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for text in target.texts(attribute) {
            let quoted = self.substitute(target, text, at_run_time, |path| Ok(shlex::try_quote(path)?.into_owned()))?;
            words.extend(
                shlex::split(&quoted)
                    .ok_or_else(|| Problem::new(format!("`{text}` in `{attribute}` has an unclosed quote")))?,
            );
        }
        Ok(words)
    }

    pub(crate) fn expand(&self, target: &Target, text: &str, at_run_time: bool) -> Result<String> {
        self.substitute(target, text, at_run_time, |path| Ok(path.to_owned()))
    }

    fn substitute(
        &self,
        target: &Target,
        text: &str,
        at_run_time: bool,
        quote: fn(&str) -> Result<String>,
    ) -> Result<String> {
        let (mut result, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            result += before;
            let Some(call) = after.strip_prefix('(') else {
                // `$$` is a dollar, and so is the one in `$ORIGIN`.
                result.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            let (inside, after) =
                call.split_once(')').ok_or_else(|| Problem::new(format!("`{text}` has an unclosed `$(`")))?;
            result += &match inside.trim().split_once(' ') {
                Some((function, label)) => {
                    let paths = self.locations(target, function, label.trim(), at_run_time)?;
                    paths.iter().map(|path| quote(path)).collect::<Result<Vec<_>>>()?.join(" ")
                }
                None => self.variable(inside)?,
            };
            rest = after;
        }
        Ok(result + rest)
    }

    fn variable(&self, name: &str) -> Result<String, Problem> {
        let configuration = &self.workspace.configuration;
        match name {
            "BINDIR" | "GENDIR" => Ok(self.outputs.bin().display().to_string()),
            "COMPILATION_MODE" => Ok(configuration.mode.name().to_owned()),
            _ => configuration.defines.get(name).cloned().ok_or_else(|| {
                Problem::new(format!("`$({name})` is not defined"))
                    .hint(format!("pass `--define={name}=...`, or write `$$` for a dollar"))
            }),
        }
    }

    fn locations(&self, target: &Target, function: &str, label: &str, at_run_time: bool) -> Result<Vec<String>> {
        let label = Label::parse(label, &target.label.package)?;
        let id = self.node_of(&label).filter(|_| Self::declares(target, &label)).ok_or_else(|| {
            Problem::new(format!("`$({function} {label})` names a target that `{}` does not depend on", target.label))
                .hint("add it to `data`")
        })?;
        let files = &self.graph.nodes[id].files;
        if !function.ends_with('s') && files.len() != 1 {
            return Err(Problem::new(format!("`{label}` has {} files", files.len()))
                .hint(format!("use `$({function}s ...)`"))
                .into());
        }
        let (is_short, prefix) = match function.trim_end_matches('s') {
            "location" => (at_run_time, ""),
            "execpath" => (false, ""),
            "rootpath" => (true, ""),
            "rlocationpath" => (true, "_main/"),
            _ => return Err(Problem::new(format!("there is no function `$({function} ...)`")).into()),
        };
        let paths = files.iter().map(|file| if is_short { self.outputs.short_path(&file.path) } else { &file.path });
        Ok(paths.map(|path| format!("{prefix}{}", path.display())).collect())
    }
}
