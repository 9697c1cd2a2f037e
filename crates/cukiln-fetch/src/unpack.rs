//! Unpacks zip and tar files, neither of which can write outside the destination.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::Download;

const MAX_BYTES: u64 = 64 << 30;
const MAX_FILES: usize = 2_000_000;
const MAX_LINK_BYTES: u64 = 4096;

type Place<'p> = &'p dyn Fn(&Path) -> Option<PathBuf>;

impl Download {
    /// The text of a wheel's `METADATA` file.
    pub fn metadata(&self) -> Result<String> {
        let mut archive = zip::ZipArchive::new(fs_err::File::open(&self.path)?)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            if entry.enclosed_name().is_some_and(|name| name.ends_with("METADATA")) {
                return Ok(io::read_to_string(entry)?);
            }
        }
        bail!("`{}` has no METADATA", self.name())
    }

    /// Unpacks each file to the relative path that `place` gives for its name, and returns those paths.
    pub fn unpack(&self, destination: &Path, place: Place) -> Result<Vec<PathBuf>> {
        unpack(&self.path, destination, place).with_context(|| format!("cannot unpack `{}`", self.name()))
    }
}

/// An archive's first bytes tell its format; a URL often does not.
pub(crate) fn unpack(archive: &Path, destination: &Path, place: Place) -> Result<Vec<PathBuf>> {
    let mut file = BufReader::new(fs_err::File::open(archive)?);
    let mut tree = Tree { destination, place, written: Vec::new(), links: Vec::new(), bytes: 0 };
    match file.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => tree.add_zip(zip::ZipArchive::new(file)?)?,
        [0x1f, 0x8b, ..] => tree.add_tar(flate2::bufread::MultiGzDecoder::new(file))?,
        [0xfd, b'7', b'z', ..] => tree.add_tar(lzma_rust2::XzReader::new(file, true))?,
        [b'B', b'Z', b'h', ..] => tree.add_tar(bzip2::bufread::MultiBzDecoder::new(file))?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => tree.add_tar(ruzstd::decoding::StreamingDecoder::new(file)?)?,
        _ => tree.add_tar(file)?,
    }
    tree.finish()
}

struct Tree<'t> {
    destination: &'t Path,
    place: Place<'t>,
    written: Vec<PathBuf>,
    links: Vec<(PathBuf, PathBuf)>,
    bytes: u64,
}

impl Tree<'_> {
    fn add_zip(&mut self, mut archive: zip::ZipArchive<impl Read + Seek>) -> Result<()> {
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = entry.enclosed_name().context("it names a file outside itself")?;
            let Some(relative) = (self.place)(enclosed(&name)?) else { continue };
            if entry.is_symlink() {
                self.count(0)?;
                self.links.push((relative, io::read_to_string(entry.take(MAX_LINK_BYTES))?.into()));
            } else if entry.is_file() {
                self.add_file(relative, entry.unix_mode().unwrap_or(0), entry.size(), entry)?;
            }
        }
        Ok(())
    }

    fn add_tar(&mut self, reader: impl Read) -> Result<()> {
        for entry in tar::Archive::new(reader).entries()? {
            let entry = entry?;
            let Some(relative) = (self.place)(enclosed(&entry.path()?)?) else { continue };
            match (entry.header().entry_type(), entry.link_name()?.map(|target| target.into_owned())) {
                (tar::EntryType::Regular, _) => self.add_file(relative, entry.header().mode()?, entry.size(), entry)?,
                (tar::EntryType::Symlink, Some(target)) => {
                    self.count(0)?;
                    self.links.push((relative, target));
                }
                (tar::EntryType::Link, Some(original)) => {
                    let original = (self.place)(enclosed(&original)?).context("it links to a file that it lacks")?;
                    let original = fs_err::File::open(self.destination.join(original))?;
                    self.add_file(relative, entry.header().mode()?, original.metadata()?.len(), original)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn count(&mut self, size: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        ensure!(self.bytes <= MAX_BYTES, "it unpacks to more than the limit of {} GiB", MAX_BYTES >> 30);
        ensure!(self.written.len() + self.links.len() < MAX_FILES, "it has more than the limit of {MAX_FILES} files");
        Ok(())
    }

    fn add_file(&mut self, relative: PathBuf, mode: u32, size: u64, contents: impl Read) -> Result<()> {
        self.count(size)?;
        let path = self.destination.join(&relative);
        fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
        let copied = io::copy(&mut contents.take(size + 1), &mut fs_err::File::create(&path)?)?;
        ensure!(copied == size, "`{}` does not have its stated size", relative.display());
        if mode & 0o100 != 0 {
            fs_err::set_permissions(path, std::fs::Permissions::from_mode(0o755))?;
        }
        self.written.push(relative);
        Ok(())
    }

    /// Links come last, so that no file is written through one.
    fn finish(mut self) -> Result<Vec<PathBuf>> {
        for (name, target) in self.links {
            let upwards = target.components().take_while(|part| *part == Component::ParentDir).count();
            let is_inside = upwards < name.components().count()
                && enclosed(&target.components().skip(upwards).collect::<PathBuf>()).is_ok();
            let is_direct = name.ancestors().all(|directory| !self.destination.join(directory).is_symlink());
            ensure!(is_inside && is_direct, "its link `{}` leads outside itself", name.display());
            fs_err::create_dir_all(self.destination.join(name.parent().unwrap_or(&name)))?;
            fs_err::os::unix::fs::symlink(target, self.destination.join(&name))?;
            self.written.push(name);
        }
        Ok(self.written)
    }
}

pub(crate) fn enclosed(name: &Path) -> Result<&Path> {
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_plain, "it names `{}`, which is outside itself", name.display());
    Ok(name)
}
