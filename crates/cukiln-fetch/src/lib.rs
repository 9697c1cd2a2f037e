//! Downloads, verifies and unpacks Python wheels.
//!
//! Wheels come through the user's own `pip`, which knows their index, proxy and credentials.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

/// A downloaded wheel, which is deleted when this is dropped.
pub struct Wheel {
    path: PathBuf,
    _directory: tempfile::TempDir,
}

impl Wheel {
    /// Downloads the one wheel that matches a requirement such as `name==1.2`, into a new directory under `parent`.
    pub fn download(requirement: &str, parent: &Path) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("download-").tempdir_in(parent)?;
        let mut pip = pip()?;
        pip.args(["download", "--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--dest"]);
        let output =
            pip.arg(directory.path()).arg(requirement).stdin(Stdio::null()).output().context("cannot run pip")?;
        ensure!(
            output.status.success(),
            "pip could not download `{requirement}`:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        let wheel = fs_err::read_dir(directory.path())?.next();
        let path = wheel.with_context(|| format!("pip saved no file for `{requirement}`"))??.path();
        Ok(Self { path, _directory: directory })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(fs_err::metadata(&self.path)?.len())
    }

    pub fn sha256(&self) -> io::Result<String> {
        let (mut file, mut hasher, mut buffer) = (fs_err::File::open(&self.path)?, Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn open(&self) -> Result<zip::ZipArchive<fs_err::File>> {
        let archive = zip::ZipArchive::new(fs_err::File::open(&self.path)?);
        archive.with_context(|| format!("`{}` is not a whole wheel", self.path.display()))
    }

    /// The text of its `METADATA` file.
    pub fn metadata(&self) -> Result<String> {
        let mut archive = self.open()?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            if entry.enclosed_name().is_some_and(|name| name.ends_with("METADATA")) {
                return Ok(io::read_to_string(entry)?);
            }
        }
        bail!("`{}` has no METADATA", self.path.display())
    }

    /// Unpacks each file to the relative path that `place` gives for its name, and returns those paths.
    ///
    /// Only plain files are written, so an archive cannot reach outside `destination` through a link of its own.
    pub fn unpack(&self, destination: &Path, place: impl Fn(&Path) -> Option<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut archive = self.open()?;
        let mut written = Vec::new();
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let name = entry.enclosed_name();
            let name = name.with_context(|| format!("`{}` names a file outside itself", self.path.display()))?;
            let Some(relative) = place(&name).filter(|_| entry.is_file()) else { continue };
            let path = destination.join(&relative);
            fs_err::create_dir_all(path.parent().unwrap_or(destination))?;
            io::copy(&mut entry, &mut fs_err::File::create(&path)?)?;
            if entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0) {
                fs_err::set_permissions(&path, std::fs::Permissions::from_mode(0o755))?;
            }
            written.push(relative);
        }
        Ok(written)
    }
}

fn pip() -> Result<Command> {
    if let Ok(pip) = which::which("pip3").or_else(|_| which::which("pip")) {
        return Ok(Command::new(pip));
    }
    let mut python = Command::new(which::which("python3").context("downloading needs `pip`, which is not on PATH")?);
    python.args(["-m", "pip"]);
    Ok(python)
}
