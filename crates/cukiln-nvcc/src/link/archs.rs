//! Decides the architectures of a device link, and checks that every input has code for them.

use cukiln_toolkit::{ArchList, Code, CodeKind};

use super::Failure;
use super::members::Member;

pub struct LinkArchs {
    pub list: ArchList,
    pub uses_lto: bool,
    pub dropped_ptx: Vec<Code>,
}

impl LinkArchs {
    pub fn flags(&self) -> Vec<String> {
        self.list.gencode_flags().into_iter().chain(self.uses_lto.then(|| "-dlto".to_owned())).collect()
    }
}

pub fn for_link(requested: &ArchList, members: &[&Member]) -> Result<LinkArchs, Failure> {
    let lacking = |fits: &dyn Fn(&Code) -> bool| members.iter().find(|member| !member.codes().iter().any(fits));
    let own_codes = || members.iter().flat_map(|member| member.codes()).copied();
    let mut wanted: Vec<_> = requested.codes().collect();
    if wanted.is_empty() {
        wanted = own_codes().collect();
        wanted.sort();
        wanted.dedup();
        wanted.retain(|code| lacking(&|own| own.fits(code.arch)).is_none());
    }
    if wanted.is_empty() {
        let mut inputs: Vec<_> = members.iter().map(|member| (member.input, member.codes().to_vec())).collect();
        inputs.dedup();
        return Err(Failure::NoCommonArch { inputs });
    }
    let uses_lto = own_codes().any(|code| code.kind == CodeKind::Lto);
    let (mut codes, mut dropped_ptx) = (Vec::new(), Vec::new());
    for code in wanted {
        // The driver links PTX when the program starts, so every input must bring its own.
        let lacks_ptx = lacking(&|own| own.kind == CodeKind::Ptx && own.fits(code.arch)).is_some();
        if code.kind == CodeKind::Ptx && !lacks_ptx && !uses_lto {
            codes.push(code);
            continue;
        }
        // nvlink itself may only warn, and leave the input's code out.
        if let Some(member) = lacking(&|own| own.fits(code.arch)) {
            return Err(Failure::NoCodeFor { wanted: code, input: member.input, has: member.codes().to_vec() });
        }
        dropped_ptx.extend((code.kind == CodeKind::Ptx && !requested.is_empty()).then_some(code));
        codes.push(code.arch.code(CodeKind::Machine));
    }
    Ok(LinkArchs { list: ArchList::from_codes(codes), uses_lto, dropped_ptx })
}
