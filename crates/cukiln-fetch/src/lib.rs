//! Downloads, verifies and unpacks archives.
//!
//! Wheels come through the user's own `pip`, which knows their index, proxy and credentials.

mod unpack;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const BODY_TIMEOUT: Duration = Duration::from_secs(3600);

/// The server answered, and has no such file.
#[derive(Debug, thiserror::Error)]
#[error("there is no such file")]
pub struct NotFound;

/// A downloaded file, which is deleted when this is dropped.
pub struct Download {
    path: PathBuf,
    _directory: tempfile::TempDir,
}

impl Download {
    /// Downloads the one wheel that matches a requirement such as `name==1.2`, into a new directory under `parent`.
    pub fn wheel(requirement: &str, parent: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(parent)?;
        let mut pip = pip()?;
        pip.args(["download", "--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--dest"]);
        let output = pip
            .arg(directory.path())
            .args(["--", requirement])
            .stdin(Stdio::null())
            .output()
            .context("cannot run pip")?;
        ensure!(
            output.status.success(),
            "pip could not download `{requirement}`:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        let wheel = fs_err::read_dir(directory.path())?.next();
        let path = wheel.with_context(|| format!("pip saved no file for `{requirement}`"))??.path();
        Ok(Self { path, _directory: directory })
    }

    /// Downloads an `http`, `https` or `file` URL. The error may be [`NotFound`].
    pub fn url(url: &str, parent: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(parent)?;
        let path = directory.path().join(Path::new(url).file_name().context("a URL names no file")?);
        let copied = open_url(url).and_then(|mut body| Ok(io::copy(&mut body, &mut fs_err::File::create(&path)?)?));
        copied.with_context(|| format!("cannot download {}", without_credentials(url)))?;
        Ok(Self { path, _directory: directory })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(fs_err::metadata(&self.path)?.len())
    }

    pub fn text(&self) -> io::Result<String> {
        fs_err::read_to_string(&self.path)
    }

    pub fn sha256(&self) -> io::Result<String> {
        let (mut file, mut hasher, mut buffer) = (fs_err::File::open(&self.path)?, Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn open_url(url: &str) -> Result<Box<dyn Read>> {
    if let Some(path) = url.strip_prefix("file://") {
        let path = percent_encoding::percent_decode_str(path).decode_utf8()?;
        return if Path::new(&*path).exists() {
            Ok(Box::new(fs_err::File::open(&*path)?))
        } else {
            Err(NotFound.into())
        };
    }
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(Some(ANSWER_TIMEOUT));
    let config = config.timeout_recv_response(Some(ANSWER_TIMEOUT)).timeout_recv_body(Some(BODY_TIMEOUT));
    match config.build().new_agent().get(url).call() {
        Ok(response) => Ok(Box::new(response.into_body().into_reader())),
        Err(ureq::Error::StatusCode(404)) => Err(NotFound.into()),
        Err(error) => Err(error.into()),
    }
}

fn without_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

fn pip() -> Result<Command> {
    if let Ok(pip) = which::which("pip3").or_else(|_| which::which("pip")) {
        return Ok(Command::new(pip));
    }
    let mut python = Command::new(which::which("python3").context("downloading needs `pip`, which is not on PATH")?);
    python.args(["-m", "pip"]);
    Ok(python)
}
