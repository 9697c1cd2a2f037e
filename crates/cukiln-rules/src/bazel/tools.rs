//! The repository of what actions run: this program, and the toolkit's compilers.

use std::path::Path;

use anyhow::Result;
use cukiln_nvcc::link::DEVICE_RUNTIME;
use cukiln_toolkit::Toolkit;

pub const TOOLS_REPOSITORY: &str = "cukiln_tools";
const COMPILERS: &str = "bin/nvcc bin/nvcc.profile bin/cudafe++ bin/ptxas bin/fatbinary bin/nvlink bin/crt/link.stub \
    nvvm/bin/cicc nvvm/lib64/libnvvm.so nvvm/libdevice/libdevice.10.bc";
const BUILD: &str = "package(default_visibility = ['//visibility:public'])\n\
    exports_files(['cukiln', 'toolkit_root'])\nfilegroup(name = 'compilers', srcs = glob(['toolkit/**']))\n";

/// Actions run the compilers where they are. The links make Bazel run an action again when one of them changes.
pub fn write_tools(toolkit: &Toolkit, folder: &Path) -> Result<()> {
    let files = COMPILERS.split_whitespace().map(|path| toolkit.root.join(path));
    let files = files.chain(toolkit.library_dirs.first().map(|directory| directory.join(DEVICE_RUNTIME)));
    fs_err::create_dir_all(folder.join("toolkit"))?;
    for file in files.filter(|file| file.is_file()) {
        fs_err::os::unix::fs::symlink(&file, folder.join("toolkit").join(file.file_name().unwrap_or_default()))?;
    }
    // A copy, since a sandbox may hide the place that it was installed in.
    fs_err::copy(std::env::current_exe()?, folder.join("cukiln"))?;
    fs_err::write(folder.join("toolkit_root"), toolkit.root.as_os_str().as_encoded_bytes())?;
    Ok(fs_err::write(folder.join("BUILD.bazel"), BUILD)?)
}
