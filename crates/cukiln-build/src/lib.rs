//! Compiles CUDA in a Cargo build script, through the store that all of cukiln shares. It needs no GPU.
//!
//! ```no_run
//! // A static library, which Cargo links.
//! cukiln_build::Build::new().files(["src/a.cu", "src/b.cu"]).archs("sm_80;sm_90").rdc(true).compile("kernels");
//! // `$OUT_DIR/saxpy.ptx`, for `include_str!`.
//! cukiln_build::Build::new().file("src/saxpy.cu").embed(cukiln_build::Format::Ptx);
//! ```

mod cargo;
mod compile;
mod session;

use std::fmt;
use std::path::{Path, PathBuf};

use cukiln_nvcc::{escape_value, strings};
use cukiln_problem::Problem;

use crate::session::Session;

/// Sources and their options. Paths are relative to the package's root.
#[derive(Clone, Debug, Default)]
pub struct Build {
    files: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    flags: Vec<String>,
    archs: Option<String>,
    rdc: bool,
    runtime: Runtime,
    download: Option<String>,
}

/// Which CUDA runtime a static library is linked with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Runtime {
    #[default]
    Static,
    /// The program must find `libcudart.so` when it runs.
    Shared,
    /// Something else links it.
    None,
}

/// Device code for a program to load when it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// For the lowest of the architectures. The driver compiles it for any later one.
    Ptx,
    /// Machine code for exactly one architecture.
    Cubin,
    /// The code of all the architectures.
    Fatbin,
}

/// Why a build failed. It prints with the compiler's messages and the fix.
pub struct Error(anyhow::Error);

impl Build {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source, which is compiled as CUDA whatever its extension.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.files([path])
    }

    pub fn files(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.files.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// Adds a directory of headers.
    pub fn include(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.includes.push(directory.as_ref().to_owned());
        self
    }

    /// Defines a macro, with a value or with `None`.
    pub fn define<'v>(&mut self, name: &str, value: impl Into<Option<&'v str>>) -> &mut Self {
        let value = value.into().map(|value| format!("={}", escape_value(value)));
        self.flag(format!("-D{name}{}", value.unwrap_or_default()))
    }

    /// Adds an argument for nvcc. Device debugging is on only if `-G` is given here.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    /// Adds an argument for the host compiler.
    pub fn host_flag(&mut self, flag: &str) -> &mut Self {
        self.flags.extend(strings(["-Xcompiler", flag]));
        self
    }

    /// Sets the GPU architectures, as in `sm_80;sm_90`, `8.0;9.0+PTX`, `lto_90`, `all-major` or `native`.
    ///
    /// Without this they are `CUKILN_ARCHS`, else nvcc's default.
    pub fn archs(&mut self, list: &str) -> &mut Self {
        self.archs = Some(list.to_owned());
        self
    }

    /// Compiles relocatable device code, so that files can call each other's. A library then holds its device link.
    pub fn rdc(&mut self, rdc: bool) -> &mut Self {
        self.rdc = rdc;
        self
    }

    pub fn runtime(&mut self, runtime: Runtime) -> &mut Self {
        self.runtime = runtime;
        self
    }

    /// Uses this CUDA release, such as `13.0`, and installs it first if need be. Nothing else is ever downloaded.
    #[cfg(feature = "download")]
    pub fn download(&mut self, version: &str) -> &mut Self {
        self.download = Some(version.to_owned());
        self
    }

    /// Builds `$OUT_DIR/libNAME.a`, and tells Cargo to link it. An error ends the build script.
    pub fn compile(&self, name: &str) -> PathBuf {
        self.try_compile(name).unwrap_or_else(|error| error.exit())
    }

    pub fn try_compile(&self, name: &str) -> Result<PathBuf, Error> {
        Session::run(self, |session| session.library(name)).map_err(Error)
    }

    /// Builds a file in `$OUT_DIR` from each source, such as `saxpy.ptx` from `saxpy.cu`. An error ends the build script.
    pub fn embed(&self, format: Format) -> Vec<PathBuf> {
        self.try_embed(format).unwrap_or_else(|error| error.exit())
    }

    pub fn try_embed(&self, format: Format) -> Result<Vec<PathBuf>, Error> {
        Session::run(self, |session| session.kernel_files(format)).map_err(Error)
    }
}

impl Error {
    fn exit(&self) -> ! {
        eprintln!("error: {self}");
        std::process::exit(1)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", self.0)?;
        let Some(Problem { output, hint, .. }) = self.0.downcast_ref() else { return Ok(()) };
        output.iter().try_for_each(|output| write!(out, "\n{}", output.trim_end()))?;
        hint.iter().try_for_each(|hint| write!(out, "\nhint: {hint}"))
    }
}

/// `unwrap` and `?` in `main` print this.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}
