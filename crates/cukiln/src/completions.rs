//! Shell completion of commands, options and targets.

use anyhow::Result;
use clap::{CommandFactory, ValueEnum};

use crate::build::on_large_stack;
use crate::query::Inspection;
use crate::{BUILD_OPTIONS, Command, Exit};

/// Bash ends a word at `:` and `=`, and replaces only what follows.
const BASH: &str = r#"_cukiln() {
  local line=${COMP_LINE:0:COMP_POINT} IFS=$'\n'
  local word=${line##* }
  local kept=${word%"$2"}
  COMPREPLY=($("$1" complete "$line" 2>/dev/null))
  COMPREPLY=("${COMPREPLY[@]#"$kept"}")
  if [[ ${COMPREPLY[0]} == *[/:=] ]]; then compopt -o nospace 2>/dev/null; fi
}
complete -o default -F _cukiln cukiln"#;
const ZSH: &str = r#"_cukiln() {
  local -a all=(${(f)"$($words[1] complete "${words[1,CURRENT]}" 2>/dev/null)"})
  compadd -S '' -- ${(M)all:#*[/:=]}
  compadd -- ${all:#*[/:=]}
}
compdef _cukiln cukiln"#;
const FISH: &str = "complete -c cukiln -a '(cukiln complete (commandline -cp) 2>/dev/null)'";

#[derive(Clone, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn print_script(shell: Shell) -> Result<Exit> {
    println!(
        "{}",
        match shell {
            Shell::Bash => BASH,
            Shell::Zsh => ZSH,
            Shell::Fish => FISH,
        }
    );
    Ok(Exit::Success)
}

/// Prints what the last word of a command line could become.
pub fn complete(line: &str) -> Result<Exit> {
    let (before, word) = line.rsplit_once(' ').unwrap_or((line, ""));
    let top = Command::command();
    let command =
        before.split_whitespace().skip(1).fold(&top, |command, name| command.find_subcommand(name).unwrap_or(command));
    let mut candidates: Vec<String> = match command.get_after_help().map(ToString::to_string) {
        Some(help) if word.starts_with('-') => {
            let options = help
                .split([' ', ','])
                .chain(BUILD_OPTIONS.split([' ', ',']))
                .filter(|it| it.starts_with("--") && !it.contains('@'));
            options.map(|option| option.split_inclusive('=').next().unwrap_or(option).trim().to_owned()).collect()
        }
        Some(_) => {
            let (inspection, word) = (Inspection::new(&["--nofetch".to_owned()])?, word.to_owned());
            on_large_stack(move || Ok(inspection.open()?.completions(&word, &inspection.directory)))?
        }
        None => {
            let commands = command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().to_owned());
            let options = command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?)));
            let values =
                command.get_positionals().flat_map(|it| it.get_possible_values()).map(|it| it.get_name().to_owned());
            commands.chain(options).chain(values).collect()
        }
    };
    candidates.sort();
    candidates.dedup();
    candidates.iter().filter(|candidate| candidate.starts_with(word)).for_each(|candidate| println!("{candidate}"));
    Ok(Exit::Success)
}
