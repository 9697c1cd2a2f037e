//! The one device link of a program, a shared library or a self-contained archive.
//!
//! What is relocatable is read from the objects, so prebuilt archives need no marking. Archive members are chosen
//! first, and both linkers get that one list.

mod archs;
mod fatbin;
mod members;
mod select;
mod symbols;

use std::path::PathBuf;

use anyhow::Result;
use cukiln_engine::{Artifact, Observer, in_step_dir};
use cukiln_toolkit::{ArchList, Code};
use rustc_hash::FxHashMap;

use self::members::Member;
pub use self::members::{archive_members, holds_relocatable_code, undefined_in_shared_library};
use self::select::Selection;
use self::symbols::DeviceSymbols;
use crate::pipeline::Pipeline;
use crate::{Nvcc, Plan, RESULT, strings};

/// An object or an archive.
#[derive(Clone, Debug)]
pub struct Input {
    pub path: PathBuf,
    pub inclusion: Inclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inclusion {
    /// Every member is linked.
    Whole,
    /// Every relocatable member whose device code can be resolved is linked.
    WherePossible,
    /// A member is linked if something needs it.
    AsNeeded,
    /// As needed, and it has no say in the architectures: the device runtime.
    Runtime,
}

pub struct Request<'a> {
    pub subject: &'a str,
    /// In link order.
    pub inputs: &'a [Input],
    /// Host symbols that are needed from outside the inputs, such as `main`.
    pub roots: &'a [String],
    /// If empty, those that the inputs have in common.
    pub archs: &'a ArchList,
    /// nvcc's flags, given the inputs whose device code is linked and whether that is with link-time optimisation.
    pub flags: &'a dyn Fn(&[usize], bool) -> Vec<String>,
}

/// A member that both linkers get.
pub struct Chosen {
    pub input: usize,
    pub name: String,
    pub artifact: Artifact,
    /// Present if it holds relocatable device code.
    pub module_id: Option<String>,
    pub strong_functions: Vec<String>,
}

pub struct Linked {
    pub object: Artifact,
    /// The chosen members of the inputs that hold relocatable code. The host linker can choose among the rest.
    pub members: Vec<Chosen>,
    pub inputs_with_device_code: Vec<usize>,
    pub device_definitions: Vec<String>,
    /// PTX that was asked for and that the result lacks.
    pub dropped_ptx: Vec<Code>,
    pub messages: String,
}

/// Why there is no device link. Numbers are indices of inputs.
#[derive(Debug, thiserror::Error)]
#[error("the device link failed")]
pub enum Failure {
    NoCodeFor { wanted: Code, input: usize, has: Vec<Code> },
    NoCommonArch { inputs: Vec<(usize, Vec<Code>)> },
    Undefined { symbol: String, input: usize },
    Duplicate { symbol: String, inputs: [usize; 2] },
    SameModuleId { members: [(usize, String); 2] },
    Other { messages: String },
}

/// Gives `None` if no relocatable code is linked. The error may be a [`Failure`].
pub fn device_link(nvcc: &Nvcc, request: &Request, observer: &mut Observer) -> Result<Option<Linked>> {
    let (members, inputs_with_device_code) = members::read(request.inputs)?;
    let is_users = |member: &Member| member.relocatable.is_some() && member.inclusion != Inclusion::Runtime;
    request.inputs.iter().for_each(|input| observer.file(&input.path));
    let symbols = DeviceSymbols::new(nvcc, request, &members);
    let chosen = Selection::new(&members, &symbols).choose(request.roots)?;
    let linked: Vec<_> = chosen.iter().copied().filter(|&index| members[index].relocatable.is_some()).collect();
    if linked.is_empty() {
        return Ok(None);
    }
    check_module_ids(&members, &linked)?;
    let users: Vec<_> = linked.iter().map(|&index| &members[index]).filter(|member| is_users(member)).collect();
    let archs = archs::for_link(request.archs, &users)?;
    let staged: Vec<_> =
        linked.iter().map(|&index| Ok((format!("{index}.o"), symbols.device_part(index)?))).collect::<Result<_>>()?;
    let mut args = strings(["-dlink", "--cudadevrt=none", "-Xcompiler", "-fPIC", "-o", "dlink.o"]);
    args.extend_from_slice(&nvcc.host_args);
    args.extend(archs.list.gencode_flags().into_iter().chain(archs.uses_lto.then(|| "-dlto".to_owned())));
    args.extend((request.flags)(&users.iter().map(|member| member.input).collect::<Vec<_>>(), archs.uses_lto));
    args.extend(staged.iter().map(|(name, _)| in_step_dir(name)));
    let names: Vec<_> = staged.iter().map(|(name, _)| name.clone()).collect();
    let plan = Plan::parse(&nvcc.dry_run(&args, request.subject)?, &names)?;
    let pipeline = Pipeline::new(nvcc.engine, &plan, request.subject, nvcc.directory, &staged)?;
    let mut outcome = pipeline.run()?;
    let messages = with_member_names(&outcome.messages(), request.inputs, &members);
    let Some(object) = outcome.outputs.remove(RESULT).filter(|_| outcome.succeeded()) else {
        return Err(symbols
            .explain(&messages, &linked)?
            .unwrap_or(Failure::Other { messages: demangle_all(&messages) })
            .into());
    };
    observer.file(&nvcc.program);
    pipeline.observe(observer)?;
    let passed_singly =
        chosen.into_iter().filter(|&index| inputs_with_device_code.binary_search(&members[index].input).is_ok());
    let describe = |index: usize| {
        let member = &members[index];
        Ok(Chosen {
            input: member.input,
            name: member.name.clone(),
            artifact: symbols.artifact(index)?,
            module_id: member.relocatable.as_ref().map(|it| it.module_id.clone()),
            strong_functions: member.strong_functions.clone(),
        })
    };
    let definitions = linked.iter().map(|&index| Ok(symbols.of(index)?.defined.clone()));
    Ok(Some(Linked {
        object,
        members: passed_singly.map(describe).collect::<Result<_>>()?,
        inputs_with_device_code,
        device_definitions: definitions.collect::<Result<Vec<_>>>()?.concat(),
        dropped_ptx: archs.dropped_ptx,
        messages: demangle_all(&messages),
    }))
}

fn check_module_ids(members: &[Member], linked: &[usize]) -> Result<(), Failure> {
    let mut seen = FxHashMap::default();
    for member in linked.iter().map(|&index| &members[index]) {
        if let Some(first) = member.relocatable.as_ref().and_then(|it| seen.insert(&it.module_id, member)) {
            return Err(Failure::SameModuleId { members: [first, member].map(|it| (it.input, it.name.clone())) });
        }
    }
    Ok(())
}

/// Replaces the names under which members were staged by `archive(member)`.
fn with_member_names(messages: &str, inputs: &[Input], members: &[Member]) -> String {
    let prefix = in_step_dir("");
    let mut parts = messages.split(&prefix);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        match part.split_once(".o").and_then(|(index, rest)| Some((members.get(index.parse::<usize>().ok()?)?, rest))) {
            Some((member, rest)) => format!("{text}{}({}){rest}", inputs[member.input].path.display(), member.name),
            None => text + part,
        }
    })
}

pub fn demangle(symbol: &str) -> String {
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    parsed.and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.to_owned())
}

/// Demangles each symbol that stands in single quotes, as NVIDIA's tools print them.
pub fn demangle_all(messages: &str) -> String {
    messages.split('\'').map(demangle).collect::<Vec<_>>().join("'")
}
