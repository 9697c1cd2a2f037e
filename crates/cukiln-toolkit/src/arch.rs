//! GPU architectures, and the grammar in which users list them.
//!
//! ```text
//! list := spec (';' spec)*
//! spec := ['compute_'N ':'] code (',' code)*  |  plain (',' plain)*  |  'native'  |  'all'  |  'all-major'
//! code := ('sm_' | 'compute_' | 'lto_') N
//! plain := ('8.6' | '86') ['+PTX' | '-real' | '-virtual']
//! ```

use std::fmt;
use std::str::FromStr;

use crate::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    /// Ten times the compute capability: 86, 120.
    pub number: u32,
    pub suffix: Suffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    None,
    /// `f`: runs on later members of the same major version.
    Family,
    /// `a`: runs on this architecture alone.
    Specific,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeKind {
    Machine,
    Ptx,
    Lto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code {
    pub kind: CodeKind,
    pub arch: Arch,
}

const PREFIXES: [(&str, CodeKind); 3] =
    [("sm_", CodeKind::Machine), ("compute_", CodeKind::Ptx), ("lto_", CodeKind::Lto)];

impl Arch {
    pub fn plain(number: u32) -> Self {
        Self { number, suffix: Suffix::None }
    }

    pub fn code(self, kind: CodeKind) -> Code {
        Code { kind, arch: self }
    }

    fn parse(text: &str) -> Option<Self> {
        let (digits, suffix) = match text.as_bytes().last()? {
            b'a' => (&text[..text.len() - 1], Suffix::Specific),
            b'f' => (&text[..text.len() - 1], Suffix::Family),
            _ => (text, Suffix::None),
        };
        let digits = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        let is_number = (2..=3).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then_some(Self { number: digits.parse().ok()?, suffix })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        write!(out, "{}{suffix}", self.number)
    }
}

impl Code {
    /// Whether this code can be linked into, or compiled for, `target`.
    pub fn fits(self, target: Arch) -> bool {
        let same_major = self.arch.number / 10 == target.number / 10;
        match self.arch.suffix {
            Suffix::Specific => self.arch == target,
            Suffix::Family => same_major && self.arch.number <= target.number && target.suffix != Suffix::None,
            Suffix::None => self.arch.number <= target.number && (same_major || self.kind != CodeKind::Machine),
        }
    }
}

impl FromStr for Code {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parsed =
            PREFIXES.iter().find_map(|&(prefix, kind)| Some(Arch::parse(text.strip_prefix(prefix)?)?.code(kind)));
        parsed.ok_or_else(|| {
            Problem::new(format!("`{text}` is not a GPU architecture"))
                .hint("write `sm_80`, `compute_80`, `lto_80`, `8.0`, `8.6+PTX`, `native`, `all` or `all-major`")
        })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (prefix, _) = PREFIXES.iter().find(|(_, kind)| *kind == self.kind).expect("every kind has a prefix");
        write!(out, "{prefix}{}", self.arch)
    }
}

/// Each code to generate, with the virtual architecture that it is compiled from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArchList(Vec<(Arch, Code)>);

impl ArchList {
    /// `supported` is what the toolkit knows. `detect` finds this machine's GPUs, and is called only for `native`.
    pub fn parse(text: &str, supported: &[u32], detect: impl Fn() -> Vec<u32>) -> Result<Self, Problem> {
        let mut list = Self::default();
        for spec in text.to_ascii_lowercase().split(';').map(str::trim).filter(|spec| !spec.is_empty()) {
            match spec {
                "native" => list.add_native(&detect())?,
                "all" => list.add_all(supported, |_| true),
                "all-major" | "all_major" => {
                    list.add_all(supported, |number| number % 10 == 0 || Some(&number) == supported.iter().min())
                }
                _ if spec.starts_with(|first: char| first.is_ascii_digit()) => list.add_plain(spec)?,
                _ => list.add_spec(spec)?,
            }
        }
        for &(source, code) in &list.0 {
            if let Some(arch) = [code.arch, source].into_iter().find(|arch| !supported.contains(&arch.number)) {
                let known: Vec<_> = supported.iter().map(u32::to_string).collect();
                return Err(Problem::new(format!("this CUDA toolkit cannot build for `{}`", arch.code(code.kind)))
                    .hint(format!("it knows the architectures {}", known.join(", "))));
            }
        }
        Ok(list)
    }

    fn add(&mut self, source: Arch, code: Code) {
        if !self.0.contains(&(source, code)) {
            self.0.push((source, code));
        }
    }

    fn add_own(&mut self, arch: Arch, kind: CodeKind) {
        self.add(arch, arch.code(kind));
    }

    fn add_native(&mut self, detected: &[u32]) -> Result<(), Problem> {
        if detected.is_empty() {
            return Err(Problem::new("the architecture `native` needs a GPU, and this machine shows none")
                .hint("name the architectures instead, as in `--archs=sm_90`"));
        }
        detected.iter().for_each(|&number| self.add_own(Arch::plain(number), CodeKind::Machine));
        Ok(())
    }

    /// As nvcc does: machine code for each, and PTX for the newest major version.
    fn add_all(&mut self, supported: &[u32], wanted: impl Fn(u32) -> bool) {
        let archs = supported.iter().copied().filter(|&number| wanted(number));
        archs.for_each(|number| self.add_own(Arch::plain(number), CodeKind::Machine));
        if let Some(&newest) = supported.iter().filter(|&number| number % 10 == 0).max() {
            self.add_own(Arch::plain(newest), CodeKind::Ptx);
        }
    }

    fn add_plain(&mut self, spec: &str) -> Result<(), Problem> {
        use CodeKind::{Machine, Ptx};
        let endings = [("+ptx", &[Machine, Ptx][..]), ("-real", &[Machine]), ("-virtual", &[Ptx]), ("", &[Machine])];
        for word in words(spec) {
            match endings.iter().find_map(|&(ending, kinds)| Some((Arch::parse(word.strip_suffix(ending)?)?, kinds))) {
                Some((arch, kinds)) => kinds.iter().for_each(|&kind| self.add_own(arch, kind)),
                None => self.add_spec(word)?,
            }
        }
        Ok(())
    }

    fn add_spec(&mut self, spec: &str) -> Result<(), Problem> {
        let (source, codes) = spec.split_once(':').map_or((None, spec), |(source, codes)| (Some(source.trim()), codes));
        let codes = words(codes).map(Code::from_str).collect::<Result<Vec<_>, _>>()?;
        let lowest = codes.iter().map(|code| code.arch).min();
        let lowest = lowest.ok_or_else(|| Problem::new(format!("`{spec}` names no code to generate")))?;
        let source = source.map_or(Ok(lowest.code(CodeKind::Ptx)), Code::from_str)?;
        if source.kind == CodeKind::Machine {
            return Err(Problem::new(format!("`{source}` in `{spec}` is not a virtual architecture"))
                .hint(format!("write `compute_{}` before the colon", source.arch)));
        }
        for code in codes {
            let is_same = code.arch == source.arch;
            let is_later = code.kind == CodeKind::Machine && source.arch.code(CodeKind::Ptx).fits(code.arch);
            let in_family =
                source.arch.suffix == Suffix::Family && source.fits(Arch { suffix: Suffix::Family, ..code.arch });
            if !(is_same || is_later || (in_family && code.kind == CodeKind::Machine)) {
                return Err(Problem::new(format!("`{code}` cannot be generated from `compute_{}`", source.arch))
                    .hint(format!("`,` joins codes that share one virtual architecture; use `;` before `{code}`")));
            }
            self.add(source.arch, code);
        }
        Ok(())
    }

    pub fn from_codes(codes: impl IntoIterator<Item = Code>) -> Self {
        let mut list = Self::default();
        codes.into_iter().for_each(|code| list.add(code.arch, code));
        list
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn codes(&self) -> impl Iterator<Item = Code> + '_ {
        self.0.iter().map(|&(_, code)| code)
    }

    pub fn has_lto(&self) -> bool {
        self.codes().any(|code| code.kind == CodeKind::Lto)
    }

    pub fn gencode_flags(&self) -> Vec<String> {
        let flags =
            |&(source, code): &(Arch, Code)| ["-gencode".to_owned(), format!("arch=compute_{source},code={code}")];
        self.0.iter().flat_map(flags).collect()
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t']).filter(|word| !word.is_empty())
}
