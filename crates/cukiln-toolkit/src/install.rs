//! Installs toolkits from NVIDIA's wheels, a component at a time.
//!
//! Each release has a directory `cuda-VERSION`, laid out as NVIDIA's installer lays one out. In it, `.cukiln/release`
//! pins the components, and `.cukiln/COMPONENT` holds the SHA-256 of that component's wheel. It is written last, so a
//! component without it is not installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cukiln_fetch::Wheel;

use crate::release::Release;
use crate::{COMPONENTS, Component, Problem, Toolkit, data_directory};

pub const DEFAULT_RELEASE: &str = "13.0.2";
const DEFAULT_PINS: &str = include_str!("default-release.txt");
const RECORDS: &str = ".cukiln";
const LICENCE_NOTICE: &str = "NVIDIA's CUDA Toolkit licence applies to these files: https://docs.nvidia.com/cuda/eula/";

pub struct Installer {
    directory: PathBuf,
    report: Box<dyn Fn(&str) + Send + Sync>,
}

impl Installer {
    /// Installs under `CUKILN_TOOLKIT_DIR`, and gives `report` a line for each thing that it does.
    pub fn new(report: impl Fn(&str) + Send + Sync + 'static) -> Result<Self> {
        let directory = data_directory("CUKILN_TOOLKIT_DIR", "XDG_DATA_HOME", ".local/share", "cukiln/toolkits")?;
        Ok(Self { directory, report: Box::new(report) })
    }

    /// Gives the toolkit of a release such as `13.0`, downloading only what it lacks.
    pub fn install(&self, wanted: &str, extra: &[&Component]) -> Result<Toolkit> {
        let release = self.resolve(wanted.trim())?;
        let root = self.root_of(&release);
        let essential = COMPONENTS.iter().filter(|component| component.essential);
        self.add(&root, &release, essential.chain(extra.iter().copied()))?;
        Toolkit::at(&root)
    }

    /// Makes sure that a toolkit has a component. Only cukiln's own toolkits are ever added to.
    pub fn require(&self, toolkit: &Toolkit, component: &Component) -> Result<()> {
        if toolkit.root.join(RECORDS).is_dir() {
            return self.add(&toolkit.root, &read_release(&toolkit.root)?, [component].into_iter());
        }
        if component.header.is_some_and(|header| toolkit.find_header(header).is_none()) {
            let message =
                format!("the toolkit at `{}` lacks the component `{}`", toolkit.root.display(), component.name);
            let hint = "add it to that toolkit, or pass `--cuda_version=13.0` to use one that cukiln installs";
            return Err(Problem::new(message).hint(hint).into());
        }
        Ok(())
    }

    /// The releases that are installed, oldest first, each with its directory and its components.
    pub fn list(&self) -> Result<Vec<(String, PathBuf, Vec<&'static str>)>> {
        let describe = |release: Release| {
            let root = self.root_of(&release);
            let components = COMPONENTS.iter().filter(|it| is_installed(&root, it)).map(|it| it.name).collect();
            (release.version, root, components)
        };
        Ok(self.installed()?.into_iter().map(describe).collect())
    }

    fn root_of(&self, release: &Release) -> PathBuf {
        self.directory.join(format!("cuda-{}", release.version))
    }

    fn installed(&self) -> Result<Vec<Release>> {
        let roots = std::fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let roots =
            roots.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"cuda-")).map(|it| it.path());
        let roots = roots.filter(|root| root.join(RECORDS).is_dir());
        let mut releases = roots.map(|root| read_release(&root)).collect::<Result<Vec<_>>>()?;
        releases.sort_by_key(Release::numbers);
        Ok(releases)
    }

    fn resolve(&self, wanted: &str) -> Result<Release> {
        let default = Release::parse(DEFAULT_PINS)?;
        if default.matches(wanted) {
            return Ok(default);
        }
        if let Some(release) = self.installed()?.into_iter().rfind(|release| release.matches(wanted)) {
            return Ok(release);
        }
        let numbers = wanted.split('.').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>();
        let numbers = numbers
            .map_err(|_| Problem::new(format!("`{wanted}` is not a CUDA version")).hint("write it as `13.0`"))?;
        if numbers[0] < 13 {
            return Err(Problem::new(format!("NVIDIA's wheels have no compiler for CUDA {wanted}"))
                .hint("install it with NVIDIA's installer or with conda, and set `CUDA_PATH`")
                .into());
        }
        fs_err::create_dir_all(&self.directory)?;
        let metapackage = Wheel::download(&format!("cuda-toolkit=={wanted}.*"), &self.directory);
        Release::from_metapackage(&metapackage.with_context(|| format!("cannot find CUDA {wanted}"))?.metadata()?)
    }

    fn add<'c>(&self, root: &Path, release: &Release, wanted: impl Iterator<Item = &'c Component>) -> Result<()> {
        let with_needs = |it: &'c Component| it.needs.iter().filter_map(|name| Component::named(name)).chain([it]);
        let mut missing: Vec<_> = wanted.flat_map(with_needs).filter(|it| !is_installed(root, it)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        fs_err::create_dir_all(&self.directory)?;
        let lock = fs_err::File::create(self.directory.join(".lock"))?;
        if lock.file().try_lock().is_err() {
            (self.report)("Waiting for another cukiln to finish installing");
            lock.file().lock()?;
        }
        missing.retain(|component| !is_installed(root, component));
        missing.sort_by_key(|component| component.name);
        missing.dedup();
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(|component| component.name).collect();
        (self.report)(&format!("Installing CUDA {} ({}) in {}", release.version, names.join(", "), root.display()));
        (self.report)(LICENCE_NOTICE);
        // Under the lock, whatever is here was left by an install that was killed.
        let staging = Staging::new(self.directory.join(".staging"))?;
        let unpacked = std::thread::scope(|scope| {
            let threads: Vec<_> =
                missing.iter().map(|it| scope.spawn(|| self.unpack(release, it, &staging.0))).collect();
            threads.into_iter().map(|thread| thread.join().expect("unpacking does not panic")).collect::<Vec<_>>()
        });
        let unpacked = unpacked.into_iter().collect::<Result<Vec<_>>>()?;
        let destination = if root.is_dir() { root.to_owned() } else { start_tree(&staging.0.join("new"), release)? };
        for (component, files) in missing.iter().zip(unpacked) {
            move_in(&staging.0.join(component.name), &files, &destination)?;
        }
        if destination != root {
            fs_err::rename(destination, root)?;
        }
        Ok(())
    }

    /// Unpacks a component under `staging`, and lists its files, the record of its installation last.
    fn unpack(&self, release: &Release, component: &Component, staging: &Path) -> Result<Vec<PathBuf>> {
        let pin = release.pins.iter().find(|pin| pin.wheel == component.wheel);
        let pin = pin.with_context(|| format!("CUDA {} has no component `{}`", release.version, component.name))?;
        let wheel = Wheel::download(&format!("{}=={}", pin.wheel, pin.version), staging)?;
        let checksum = wheel.sha256()?;
        if !pin.checksums.is_empty() && !pin.checksums.contains(&checksum) {
            let message =
                format!("`{}` {} has the SHA-256 {checksum}, which is not the pinned one", pin.wheel, pin.version);
            return Err(Problem::new(message)
                .hint("the download is damaged, or your package index serves another file")
                .into());
        }
        let directory = staging.join(component.name);
        let mut files = wheel.unpack(&directory, |name| place_in_toolkit(name, component))?;
        let record = Path::new(RECORDS).join(component.name);
        fs_err::create_dir_all(directory.join(RECORDS))?;
        fs_err::write(directory.join(&record), checksum + "\n")?;
        files.push(record);
        (self.report)(&format!("  {} {} ({:.1} MB)", component.name, pin.version, wheel.size()? as f64 / 1e6));
        Ok(files)
    }
}

struct Staging(PathBuf);

impl Staging {
    fn new(path: PathBuf) -> Result<Self> {
        drop(Self(path.clone()));
        fs_err::create_dir_all(&path)?;
        Ok(Self(path))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The next install tries again.
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

fn is_installed(root: &Path, component: &Component) -> bool {
    root.join(RECORDS).join(component.name).is_file()
}

fn read_release(root: &Path) -> Result<Release> {
    let path = root.join(RECORDS).join("release");
    Release::parse(&fs_err::read_to_string(&path)?).with_context(|| format!("cannot read `{}`", path.display()))
}

/// A wheel holds `nvidia/cu13/bin/nvcc` and the like, and its licence among its metadata.
fn place_in_toolkit(name: &Path, component: &Component) -> Option<PathBuf> {
    if name.ends_with("License.txt") {
        return Some(format!("licenses/{}.txt", component.name).into());
    }
    let path: PathBuf = name.strip_prefix("nvidia").ok()?.components().skip(1).collect();
    path.to_str().is_some_and(|text| !text.is_empty() && !text.starts_with('.')).then_some(path)
}

fn start_tree(root: &Path, release: &Release) -> Result<PathBuf> {
    for directory in [RECORDS, "lib", "nvvm/lib64"] {
        fs_err::create_dir_all(root.join(directory))?;
    }
    fs_err::write(root.join(RECORDS).join("release"), release.to_string())?;
    // nvcc looks for libraries in lib64, which the wheels do not have.
    fs_err::os::unix::fs::symlink("lib", root.join("lib64"))?;
    Ok(root.to_owned())
}

fn move_in(from: &Path, files: &[PathBuf], root: &Path) -> Result<()> {
    let link = |target: String, name: PathBuf| match name.symlink_metadata() {
        Ok(_) => Ok(()),
        Err(_) => fs_err::os::unix::fs::symlink(target, name),
    };
    for file in files {
        let destination = root.join(file);
        fs_err::create_dir_all(destination.parent().unwrap_or(root))?;
        fs_err::rename(from.join(file), &destination)?;
        let name = file.strip_prefix("lib").ok().and_then(Path::to_str).filter(|name| !name.contains('/'));
        if let Some((name, (stem, _))) = name.and_then(|name| Some((name, name.split_once(".so.")?))) {
            // `-lcublas` needs the bare name, and nvlink looks for libnvvm beside cicc.
            link(name.to_owned(), root.join(format!("lib/{stem}.so")))?;
            if stem == "libnvvm" {
                link(format!("../../lib/{name}"), root.join("nvvm/lib64/libnvvm.so"))?;
            }
        }
    }
    Ok(())
}
