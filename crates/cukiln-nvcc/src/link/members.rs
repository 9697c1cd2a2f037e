//! Reads what the host objects in a link define, need and hold.

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use cukiln_engine::{Artifact, Digest, Engine, Key};
use cukiln_toolkit::Code;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadCacheRange, ReadRef, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Chosen, Inclusion, Input, fatbin};

pub const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
const REGISTRATION_PREFIX: &str = "__cudaRegisterLinkedBinary";

#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub defined: Vec<String>,
    /// Weak references, which pull nothing in, are left out.
    pub undefined: Vec<String>,
}

pub struct Member {
    pub input: usize,
    pub name: String,
    pub inclusion: Inclusion,
    /// Its offset and size in its input.
    range: (u64, u64),
    /// Absent for the host compiler's own LTO objects, whose symbols only its linker plug-in can read.
    pub symbols: Option<Symbols>,
    pub strong_functions: Vec<String>,
    pub relocatable: Option<Relocatable>,
}

pub struct Relocatable {
    pub module_id: String,
    pub codes: Vec<Code>,
    /// Of the sections that nvlink reads, so that an edit to host code repeats no device link.
    pub device_digest: Digest,
}

/// Every member of every input, less inner device links, the device runtime, and repeats of one relocatable object.
///
/// Also gives the inputs that held relocatable code.
pub fn read(inputs: &[Input]) -> Result<(Vec<Member>, Vec<usize>)> {
    let mut members: Vec<Member> = Vec::new();
    let mut with_device_code = Vec::new();
    let mut first_copies = FxHashMap::default();
    for (index, input) in inputs.iter().enumerate() {
        for member in read_input(index, input).with_context(|| format!("cannot read `{}`", input.path.display()))? {
            let mut defined = member.symbols.iter().flat_map(|symbols| &symbols.defined);
            let is_inner_link = defined.any(|symbol| symbol.starts_with(REGISTRATION_PREFIX));
            with_device_code.extend((is_inner_link || member.relocatable.is_some()).then_some(index));
            if is_inner_link || member.is_device_runtime() {
                continue;
            }
            let contents = member.relocatable.as_ref().map(|_| member.contents(inputs)).transpose()?;
            let first = contents.map(|bytes| *first_copies.entry(blake3::hash(&bytes)).or_insert(members.len()));
            match first.and_then(|first| members.get_mut(first)) {
                Some(first) => first.inclusion = first.inclusion.min(member.inclusion),
                None => members.push(member),
            }
        }
    }
    with_device_code.dedup();
    Ok((members, with_device_code))
}

/// Tells, without the toolkit, whether a link could need it.
pub fn holds_relocatable_code(inputs: &[Input]) -> Result<bool> {
    for input in inputs {
        if read_input(0, input)?.iter().any(|member| member.relocatable.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn archive_members(engine: &Engine, path: &Path) -> Result<Vec<(String, Artifact)>> {
    let input = [Input { path: path.to_owned(), inclusion: Inclusion::Whole }];
    let extract = |member: Member| Ok((member.name.clone(), engine.artifact(&member.contents(&input)?)?));
    read_input(0, &input[0])?.into_iter().map(extract).collect()
}

/// The members of the device runtime that a device link registers.
pub fn runtime_used_by(engine: &Engine, device_link: &Artifact, runtime: &Path) -> Result<Vec<Chosen>> {
    let registered = global_symbols(object::File::parse(&*device_link.read()?)?.symbols()).defined;
    let input = [Input { path: runtime.to_owned(), inclusion: Inclusion::AsNeeded }];
    let is_used = |member: &Member| {
        member
            .relocatable
            .as_ref()
            .is_some_and(|it| registered.contains(&format!("{REGISTRATION_PREFIX}{}", it.module_id)))
    };
    let used = read_input(0, &input[0])?.into_iter().filter(is_used);
    used.map(|member| Ok(member.chosen(None, engine.artifact(&member.contents(&input)?)?, &FxHashSet::default())))
        .collect()
}

fn read_input(index: usize, input: &Input) -> Result<Vec<Member>> {
    map_objects(&input.path, |name, range, object| {
        let (symbols, strong_functions, relocatable) = Default::default();
        let mut member =
            Member { input: index, name, inclusion: input.inclusion, range, symbols, strong_functions, relocatable };
        object.map(|object| member.describe(object)).transpose()?;
        Ok(member)
    })
}

type ObjectIn<'d> = object::File<'d, ReadCacheRange<'d, std::fs::File>>;

/// Calls `read` with the name, the offset and size, and the object, of a file or of each member if it is an archive.
pub fn map_objects<T>(
    path: &Path,
    read: impl Fn(String, (u64, u64), Option<&ObjectIn>) -> Result<T>,
) -> Result<Vec<T>> {
    let file = fs_err::File::open(path)?.into_file();
    let size = file.metadata()?.len();
    let cache = ReadCache::new(file);
    let mut places = Vec::new();
    match ArchiveFile::parse(&cache) {
        Ok(archive) => {
            for member in archive.members() {
                let member = member?;
                places.push((String::from_utf8_lossy(member.name()).into_owned(), member.file_range()));
            }
        }
        Err(_) => places.push((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), (0, size))),
    }
    let parse = |(offset, size)| object::File::parse(cache.range(offset, size)).ok();
    places.into_iter().map(|(name, range)| read(name, range, parse(range).as_ref())).collect()
}

impl Member {
    fn describe<'d>(&mut self, object: &object::File<'d, impl ReadRef<'d>>) -> Result<()> {
        let symbols = global_symbols(object.symbols());
        let module_id = symbols.undefined.iter().find_map(|symbol| symbol.strip_prefix(REGISTRATION_PREFIX));
        if let (Some(module_id), Some(fatbin)) = (module_id, object.section_by_name(RELOCATABLE_SECTION)) {
            let mut key = Key::new("device sections");
            for section in object.sections() {
                if let Some(name) =
                    section.name().ok().filter(|name| name.starts_with("__nv") || name.starts_with(".nv"))
                {
                    key = key.text(name).bytes(section.data()?);
                }
            }
            let codes = fatbin::codes(fatbin.data()?);
            self.relocatable =
                Some(Relocatable { module_id: module_id.to_owned(), codes, device_digest: key.finish() });
            let functions = object.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
            let strong = functions.filter(|it| it.is_global() && !it.is_weak());
            self.strong_functions = strong.filter_map(|it| it.name().ok().map(str::to_owned)).collect();
        }
        self.symbols = Some(symbols).filter(|it| it.defined.iter().all(|symbol| symbol != "__gnu_lto_slim"));
        Ok(())
    }

    pub fn contents(&self, inputs: &[Input]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.range.1 as usize];
        fs_err::File::open(&inputs[self.input].path)?.file().read_exact_at(&mut bytes, self.range.0)?;
        Ok(bytes)
    }

    fn is_device_runtime(&self) -> bool {
        self.relocatable.as_ref().is_some_and(|it| it.module_id.contains("_cuda_device_runtime_cu_"))
    }

    pub fn chosen(&self, input: Option<usize>, artifact: Artifact, on_device: &FxHashSet<String>) -> Chosen {
        let module_id = self.relocatable.as_ref().map(|it| it.module_id.clone());
        let twins = self.symbols.iter().flat_map(|host| &host.defined).filter(|name| on_device.contains(*name));
        let bound_symbols = self.strong_functions.iter().chain(twins).cloned().collect();
        Chosen { input, name: self.name.clone(), artifact, module_id, bound_symbols }
    }

    pub fn codes(&self) -> &[Code] {
        self.relocatable.as_ref().map_or(&[], |it| &it.codes)
    }
}

pub fn global_symbols<'d>(table: impl Iterator<Item = impl ObjectSymbol<'d>>) -> Symbols {
    let mut symbols = Symbols::default();
    for symbol in table.filter(|symbol| symbol.is_global()) {
        let Some(name) = symbol.name().ok().filter(|name| !name.is_empty()) else { continue };
        match (symbol.is_undefined(), symbol.is_weak()) {
            (false, _) => symbols.defined.push(name.to_owned()),
            (true, false) => symbols.undefined.push(name.to_owned()),
            (true, true) => {}
        }
    }
    symbols
}

/// What a shared library expects the program to define. A linker script that stands in for one expects nothing.
pub fn undefined_in_shared_library(path: &Path) -> Result<Vec<String>> {
    let cache = ReadCache::new(fs_err::File::open(path)?.into_file());
    Ok(object::File::parse(&cache)
        .map(|library| global_symbols(library.dynamic_symbols()).undefined)
        .unwrap_or_default())
}
