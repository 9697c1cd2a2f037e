//! The commands that the rule set for Bazel calls.

use anyhow::Result;

use crate::Exit;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> Result<Exit> {
    match command {}
}
