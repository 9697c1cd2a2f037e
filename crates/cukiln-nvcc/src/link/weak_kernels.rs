//! Finds a template kernel that two objects hold for different architectures.
//!
//! The host linker keeps one launch stub for both, and every launch then uses that one object's device code.

use std::path::Path;

use anyhow::Result;
use cukiln_toolkit::Code;
use object::{Object, ObjectSection, ObjectSymbol, ReadRef};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{fatbin, members};

pub struct MixedKernel {
    pub symbol: String,
    /// Two indices of files, each with the code that it has.
    pub copies: [(usize, Vec<Code>); 2],
}

pub fn find_mixed_kernel(files: &[&Path]) -> Result<Option<MixedKernel>> {
    let mut first_copies = FxHashMap::default();
    for (index, path) in files.iter().enumerate() {
        let found = members::map_objects(path, |_, _, object| Ok(object.and_then(weak_kernels)))?;
        for (symbols, codes) in found.into_iter().flatten() {
            for symbol in symbols {
                let first = first_copies.entry(symbol.clone()).or_insert_with(|| (index, codes.clone()));
                if first.1 != codes {
                    return Ok(Some(MixedKernel { symbol, copies: [first.clone(), (index, codes)] }));
                }
            }
        }
    }
    Ok(None)
}

/// An object registers each kernel under its name, so that name is among its strings.
fn weak_kernels<'d>(object: &object::File<'d, impl ReadRef<'d>>) -> Option<(Vec<String>, Vec<Code>)> {
    let fatbin = object.section_by_name(".nv_fatbin")?;
    let constants = object.sections().filter(|it| it.name().is_ok_and(|name| name.starts_with(".rodata")));
    let strings: FxHashSet<_> =
        constants.filter_map(|it| it.data().ok()).flat_map(|it| it.split(|&byte| byte == 0)).collect();
    let weak = object.symbols().filter(|it| it.is_weak() && it.is_definition()).filter_map(|it| it.name().ok());
    let kernels: Vec<_> = weak.filter(|name| strings.contains(name.as_bytes())).map(str::to_owned).collect();
    let mut codes = fatbin::codes((!kernels.is_empty()).then(|| fatbin.data().ok())??);
    codes.sort();
    Some((kernels, codes))
}
