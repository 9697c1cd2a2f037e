//! The one device link of a program, a shared library or a self-contained archive.
//!
//! What is relocatable is read from the objects, so prebuilt archives need no marking. Archive members are chosen
//! first, and both linkers get that one list.

mod archive;
mod archs;
mod fatbin;
mod flags;
mod members;
mod select;
mod symbols;
mod weak_kernels;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cukiln_engine::{Artifact, Observer, Outcome, STEP_DIR, in_step_dir};
use cukiln_toolkit::{ArchList, Code, Library, Toolkit};
use rustc_hash::FxHashMap;

pub use self::archive::{archive, response_file, shorten, with_distinct_names};
pub use self::fatbin::code_sizes;
pub use self::flags::{code_flags, merge_code_flags};
use self::members::Member;
pub use self::members::{archive_members, holds_relocatable_code, undefined_in_shared_library};
use self::select::Selection;
use self::symbols::DeviceSymbols;
pub use self::weak_kernels::{MixedKernel, find_mixed_kernel};
use crate::pipeline::Pipeline;
use crate::{Nvcc, Plan, RESULT, Role, strings};

pub const DEVICE_RUNTIME: &str = "libcudadevrt.a";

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
}

pub struct Request<'a> {
    pub subject: &'a str,
    /// In link order.
    pub inputs: &'a [Input],
    pub toolkit: &'a Toolkit,
    /// Where [`Toolkit::nvvm_directory`] may put a link.
    pub spare_nvvm: &'a Path,
    /// Host symbols that are needed from outside the inputs, such as `main`.
    pub roots: &'a [String],
    /// If empty, those that the inputs have in common.
    pub archs: &'a ArchList,
    /// nvcc's flags, given the inputs whose device code is linked and whether that is with link-time optimisation.
    pub flags: &'a dyn Fn(&[usize], bool) -> Vec<String>,
}

impl Request<'_> {
    fn device_runtime(&self) -> Result<PathBuf> {
        let found = self.toolkit.find_library(Library::named("cudadevrt"));
        found.with_context(|| format!("the toolkit has no `{DEVICE_RUNTIME}`"))
    }
}

/// A member that both linkers get.
pub struct Chosen {
    /// Absent for the device runtime.
    pub input: Option<usize>,
    pub name: String,
    pub artifact: Artifact,
    /// Present if it holds relocatable device code.
    pub module_id: Option<String>,
    /// Its host symbols that lead to its device code: its own functions, and the twins of device symbols.
    pub bound_symbols: Vec<String>,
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
pub enum Failure {
    #[error("an object has no device code for {wanted}")]
    NoCodeFor { wanted: Code, input: usize, has: Vec<Code> },
    #[error("the objects have no architecture in common")]
    NoCommonArch { inputs: Vec<(usize, Vec<Code>)> },
    #[error("device code uses `{}`, which nothing defines", demangle(symbol))]
    Undefined { symbol: String, input: usize },
    #[error("two objects define the device symbol `{}`", demangle(symbol))]
    Duplicate { symbol: String, inputs: [usize; 2] },
    #[error("two objects are builds of one source file")]
    SameModuleId { members: [(usize, String); 2] },
    #[error("{messages}")]
    Other { messages: String },
}

/// Gives `None` if no relocatable code is linked. The error may be a [`Failure`].
pub fn device_link(nvcc: &Nvcc, request: &Request, observer: &mut Observer) -> Result<Option<Linked>> {
    let (members, inputs_with_device_code) = members::read(request.inputs)?;
    let symbols = DeviceSymbols::new(nvcc, request, &members);
    let (selection, mut revealed) = (Selection::new(&members, &symbols), Vec::new());
    let (chosen, linked, archs, mut outcome) = loop {
        let chosen = selection.choose(request.roots, &revealed)?;
        let linked: Vec<_> = chosen.iter().copied().filter(|&index| members[index].relocatable.is_some()).collect();
        if linked.is_empty() {
            return Ok(None);
        }
        let linked_members: Vec<_> = linked.iter().map(|&index| &members[index]).collect();
        check_module_ids(&linked_members)?;
        let archs = archs::for_link(request.archs, &linked_members)?;
        let inputs: Vec<_> = linked_members.iter().map(|member| member.input).collect();
        let flags = [archs.flags(), (request.flags)(&inputs, archs.uses_lto)].concat();
        let staged = linked.iter().map(|&index| Ok((format!("{index}.o"), symbols.device_part(index)?)));
        let outcome = run_nvlink(nvcc, request, flags, staged.collect::<Result<_>>()?, observer)?;
        match symbols.missed_providers(&outcome.messages(), &linked) {
            missed if missed.is_empty() || outcome.succeeded() => break (chosen, linked, archs, outcome),
            missed => revealed.extend(missed),
        }
    };

    let messages = with_member_names(&outcome.messages(), request.inputs, &members);
    let Some(object) = outcome.outputs.remove(RESULT).filter(|_| outcome.succeeded()) else {
        let unexplained = || Failure::Other { messages: demangle_all(&messages) };
        return Err(symbols.explain(&messages, &linked)?.unwrap_or_else(unexplained).into());
    };
    let is_passed_singly = |index: &usize| inputs_with_device_code.binary_search(&members[*index].input).is_ok();
    let definitions = linked.iter().map(|&index| Ok(symbols.of(index)?.defined.clone()));
    let device_definitions = definitions.collect::<Result<Vec<_>>>()?.concat();
    // What LTO IR defines is known only roughly, and the linked code says it exactly.
    let twins = if archs.uses_lto { symbols::in_linked_code(&object.read()?)? } else { device_definitions.clone() };
    let twins = twins.into_iter().collect();
    let describe =
        |index: usize| Ok(members[index].chosen(Some(members[index].input), symbols.artifact(index)?, &twins));
    let mut passed: Vec<_> = chosen.into_iter().filter(is_passed_singly).map(describe).collect::<Result<_>>()?;
    passed.extend(members::runtime_used_by(nvcc.engine, &object, &request.device_runtime()?)?);
    // Linking some inputs without LTO is what was asked for, and no news.
    let news = messages.split_inclusive('\n').filter(|line| !line.contains("doing partial LTO"));
    Ok(Some(Linked {
        object,
        members: passed,
        inputs_with_device_code,
        device_definitions,
        dropped_ptx: archs.dropped_ptx,
        messages: demangle_all(&news.collect::<String>()),
    }))
}

/// Runs the plan of `nvcc -dlink`: one nvlink for each architecture, and the object that registers their result.
fn run_nvlink(
    nvcc: &Nvcc,
    request: &Request,
    flags: Vec<String>,
    mut staged: Vec<(String, Artifact)>,
    observer: &mut Observer,
) -> Result<Outcome> {
    let names: Vec<_> = staged.iter().map(|(name, _)| name.clone()).collect();
    let own = strings(["-dlink", "-Xcompiler", "-fPIC", "-L", STEP_DIR, "-o", "dlink.o"]);
    // Given many inputs, nvcc hides nvlink's arguments in a file. So it is told of the first, and the rest are added here.
    let first = in_step_dir(&names[0]);
    let args = [own, nvcc.host_args.clone(), flags, vec![first.clone()]].concat();
    let mut plan = Plan::parse(&nvcc.dry_run(&args, request.subject)?, &names)?;
    // nvlink must find the device runtime by `-l`: it links it only if it is used, and insists on it for LTO.
    let (device_runtime, nvvm) = (request.device_runtime()?, request.toolkit.nvvm_directory(request.spare_nvvm)?);
    staged.push((DEVICE_RUNTIME.into(), nvcc.engine.artifact(&fs_err::read(&device_runtime)?)?));
    for nvlink in plan.commands.iter_mut().filter(|it| it.role == Role::Nvlink) {
        let after_first = nvlink.args.iter().position(|arg| *arg == first).map_or(0, |index| index + 1);
        nvlink.args.splice(after_first..after_first, names[1..].iter().map(|name| in_step_dir(name)));
        nvlink.reads.extend(names[1..].iter().cloned().chain([DEVICE_RUNTIME.into()]));
        nvlink.set_value("-nvvmpath", &nvvm.to_string_lossy());
    }
    let pipeline = Pipeline::new(nvcc.engine, &plan, request.subject, nvcc.directory, &staged)?;
    let outcome = pipeline.run()?;
    if outcome.succeeded() {
        [&nvcc.program, &device_runtime].into_iter().for_each(|file| observer.file(file));
        pipeline.observe(observer)?;
    }
    Ok(outcome)
}

fn check_module_ids(linked: &[&Member]) -> Result<(), Failure> {
    let mut seen = FxHashMap::default();
    for &member in linked {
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
