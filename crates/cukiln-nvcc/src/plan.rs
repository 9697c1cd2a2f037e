//! What `nvcc --dryrun` prints, as commands joined by the files that they read and write.
//!
//! Nothing here relies on the order of lines or the position of arguments, which change between toolkits. A line that
//! is not understood makes the whole plan [`Unsupported`].

use std::path::Path;

use cukiln_engine::{STEP_DIR, in_step_dir};

use crate::{Unsupported, shell};

/// The name under which the command that makes the final output writes it.
pub const RESULT: &str = "cukiln-result";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Preprocess,
    Cudafe,
    Cicc,
    Ptxas,
    Fatbinary,
    Nvlink,
    HostCompile,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub role: Role,
    pub program: String,
    pub args: Vec<String>,
    /// Names of intermediate files.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub variables: Vec<(String, String)>,
    pub commands: Vec<Command>,
    /// Where the user wants the result.
    pub output: String,
    pub depfile: Option<String>,
    /// nvcc's own warnings.
    pub messages: String,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preprocess => "preprocess",
            Self::Cudafe => "cudafe++",
            Self::Cicc => "cicc",
            Self::Ptxas => "ptxas",
            Self::Fatbinary => "fatbinary",
            Self::Nvlink => "nvlink",
            Self::HostCompile => "host compile",
        }
    }

    fn output_flags(self) -> &'static [&'static str] {
        match self {
            Self::Preprocess | Self::HostCompile | Self::Ptxas => &["-o"],
            Self::Cudafe => &["--gen_c_file_name"],
            Self::Cicc => &["-o", "-olto", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name"],
            Self::Fatbinary => &["--create", "--embedded-fatbin"],
            Self::Nvlink => &["-o", "--register-link-binaries"],
        }
    }
}

impl Command {
    /// The value of `-flag value` or `-flag=value`.
    pub fn value(&self, flag: &str) -> Option<&str> {
        let (index, offset) = self.locate(flag)?;
        Some(&self.args[index][offset..])
    }

    pub fn set_value(&mut self, flag: &str, value: &str) {
        if let Some((index, offset)) = self.locate(flag) {
            self.args[index].replace_range(offset.., value);
        }
    }

    fn locate(&self, flag: &str) -> Option<(usize, usize)> {
        self.args.iter().enumerate().find_map(|(index, arg)| match arg.strip_prefix(flag)? {
            "" => (index + 1 < self.args.len()).then_some((index + 1, 0)),
            rest => rest.starts_with('=').then_some((index, flag.len() + 1)),
        })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    /// The intermediate file that a flag names.
    pub fn file(&self, flag: &str) -> Option<&str> {
        self.value(flag).and_then(intermediate)
    }

    pub fn arch(&self) -> Option<&str> {
        self.value("-arch").or_else(|| self.value("--arch"))
    }

    fn recognise(mut words: Vec<String>) -> Option<Self> {
        let args = words.split_off(1);
        let program = words.pop()?;
        let has = |flag: &str| args.iter().any(|arg| arg == flag);
        let role = match Path::new(&program).file_name()?.to_str()? {
            "cudafe++" => Role::Cudafe,
            "cicc" => Role::Cicc,
            "ptxas" => Role::Ptxas,
            "fatbinary" => Role::Fatbinary,
            "nvlink" => Role::Nvlink,
            _ if has("-x") && has("-E") => Role::Preprocess,
            _ if has("-x") && has("-c") => Role::HostCompile,
            _ => return None,
        };
        Some(Self { role, program, args, reads: Vec::new(), writes: Vec::new() })
    }

    /// Fills in `reads` and `writes`, and returns the paths that it writes outside the intermediates.
    fn find_files(&mut self) -> Vec<String> {
        let module_id = self.has("--gen_module_id_file").then_some("--module_id_file_name");
        let mut outside = Vec::new();
        for flag in self.role.output_flags().iter().copied().chain(module_id) {
            if let Some(path) = self.value(flag).filter(|path| intermediate(path).is_none()) {
                outside.push(path.to_owned());
                self.set_value(flag, &in_step_dir(RESULT));
            }
            self.writes.extend(self.file(flag).map(str::to_owned));
        }
        // `--ident` only labels the output with the inputs' names.
        let mentioned = self.args.iter().filter(|arg| !arg.starts_with("--ident")).filter_map(|arg| intermediate(arg));
        self.reads = mentioned.filter(|name| !self.writes.iter().any(|it| it == name)).map(str::to_owned).collect();
        outside
    }
}

/// The name in an argument that ends with the path of an intermediate file.
fn intermediate(arg: &str) -> Option<&str> {
    Some(arg.split_once(STEP_DIR)?.1.strip_prefix('/')?.trim_end_matches('"'))
}

impl Plan {
    /// Reads the plan for `--keep --keep-dir STEP_DIR`. `given` names the files that the caller will supply there.
    pub fn parse(text: &str, given: &[String]) -> Result<Self, Unsupported> {
        let mut plan = Self::default();
        let mut outputs = Vec::new();
        for line in text.lines() {
            let Some(line) = line.strip_prefix("#$ ") else {
                plan.messages.extend([line, "\n"]);
                continue;
            };
            if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_variable_name(name)) {
                plan.variables.retain(|(known, _)| known != name);
                plan.variables.push((name.to_owned(), value.to_owned()));
            } else if let Some(path) = line.strip_prefix("-- Filter Dependencies -- > ") {
                plan.depfile = Some(path.to_owned());
            } else if line.strip_prefix("rm ").and_then(intermediate).is_none() {
                let words = shell::split(line, |name| plan.variable(name)).filter(|words| !words.is_empty());
                let mut command = words.and_then(Command::recognise).ok_or_else(|| {
                    Unsupported(format!("its plan runs `{}`", line.split_whitespace().next().unwrap_or_default()))
                })?;
                outputs.extend(command.find_files());
                plan.commands.push(command);
            }
        }
        let [output] =
            <[String; 1]>::try_from(outputs).map_err(|_| Unsupported("it has not exactly one output".into()))?;
        plan.output = output;
        plan.add_included_files();
        plan.check_edges(given)?;
        plan.forget_unread_files();
        Ok(plan)
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(move |command| command.role == role)
    }

    /// The index of the first command with a role.
    pub fn index_of(&self, role: Role) -> Option<usize> {
        self.commands.iter().position(|command| command.role == role)
    }

    /// The index of the command that makes a file.
    pub fn writer_of(&self, name: &str) -> Option<usize> {
        self.commands.iter().position(|command| command.writes.iter().any(|written| written == name))
    }

    /// The compiler's version as major, minor and build.
    pub fn version(&self) -> Option<[u32; 3]> {
        let number = |part| {
            let flag = format!("-D__CUDACC_VER_{part}__");
            self.commands.iter().find_map(|command| command.value(&flag)?.parse().ok())
        };
        Some([number("MAJOR")?, number("MINOR")?, number("BUILD")?])
    }

    /// The generated C++ includes the stub, and the stub includes the fat binary. No command line says so.
    fn add_included_files(&mut self) {
        let stubs = self.with_role(Role::Cudafe).filter_map(|command| command.value("--stub_file_name"));
        let fatbins = self.with_role(Role::Cicc).filter_map(|command| command.value("--include_file_name")).take(1);
        let included: Vec<_> = stubs.chain(fatbins).map(str::to_owned).collect();
        for command in self.commands.iter_mut().filter(|command| command.role == Role::HostCompile) {
            command.reads.extend(included.iter().cloned());
        }
    }

    fn check_edges(&self, given: &[String]) -> Result<(), Unsupported> {
        for (index, command) in self.commands.iter().enumerate() {
            let is_made = |name: &&String| given.contains(name) || self.writer_of(name).is_some_and(|it| it != index);
            if let Some(name) = command.reads.iter().find(|name| !is_made(name)) {
                return Err(Unsupported(format!("no known step writes `{name}`")));
            }
            // Every arch's nvlink writes the same list of modules.
            let is_contested = |name: &&String| command.role != Role::Nvlink && self.writer_of(name) != Some(index);
            if let Some(name) = command.writes.iter().find(is_contested) {
                return Err(Unsupported(format!("two steps write `{name}`")));
            }
        }
        Ok(())
    }

    /// cicc's side files can be hundreds of megabytes that nothing reads.
    fn forget_unread_files(&mut self) {
        let read: Vec<_> = self.commands.iter().flat_map(|command| command.reads.clone()).collect();
        for command in self.commands.iter_mut().filter(|command| command.role != Role::Preprocess) {
            command.writes.retain(|name| name == RESULT || read.contains(name));
        }
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}
