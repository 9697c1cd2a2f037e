//! Unpacks wheels and tar files, neither of which can write outside the destination.

use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::Download;

type Place<'p> = &'p dyn Fn(&Path) -> Option<PathBuf>;

impl Download {
    fn open_zip(&self) -> Result<zip::ZipArchive<fs_err::File>> {
        Ok(zip::ZipArchive::new(fs_err::File::open(&self.path)?)?)
    }

    /// The text of a wheel's `METADATA` file.
    pub fn metadata(&self) -> Result<String> {
        let mut archive = self.open_zip()?;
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
        let open = || anyhow::Ok(BufReader::new(fs_err::File::open(&self.path)?));
        let unpacked = match self.name() {
            name if name.ends_with(".tar.xz") => {
                unpack_tar(lzma_rust2::XzReader::new(open()?, true), destination, place)
            }
            name if name.ends_with(".tar") => unpack_tar(open()?, destination, place),
            _ => self.unpack_zip(destination, place),
        };
        unpacked.with_context(|| format!("cannot unpack `{}`", self.name()))
    }

    fn unpack_zip(&self, destination: &Path, place: Place) -> Result<Vec<PathBuf>> {
        let mut archive = self.open_zip()?;
        let mut written = Vec::new();
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let name = entry.enclosed_name().context("it names a file outside itself")?;
            if let Some(relative) = place(enclosed(&name)?).filter(|_| entry.is_file()) {
                write_file(&destination.join(&relative), entry.unix_mode().unwrap_or(0), &mut entry)?;
                written.push(relative);
            }
        }
        Ok(written)
    }
}

fn unpack_tar(reader: impl Read, destination: &Path, place: Place) -> Result<Vec<PathBuf>> {
    let (mut written, mut links) = (Vec::new(), Vec::new());
    for entry in tar::Archive::new(reader).entries()? {
        let mut entry = entry?;
        let Some(relative) = place(enclosed(&entry.path()?)?) else { continue };
        let path = destination.join(&relative);
        match (entry.header().entry_type(), entry.link_name()?.map(|target| target.into_owned())) {
            (tar::EntryType::Regular, _) => write_file(&path, entry.header().mode()?, &mut entry)?,
            (tar::EntryType::Symlink, Some(target)) => links.push((relative.clone(), target)),
            (tar::EntryType::Link, Some(original)) => {
                let original =
                    destination.join(place(enclosed(&original)?).context("it links to a file that it lacks")?);
                write_file(&path, entry.header().mode()?, &mut fs_err::File::open(original)?)?;
            }
            _ => continue,
        }
        written.push(relative);
    }
    // Links come last, so that no file is written through one.
    for (name, target) in links {
        let upwards = target.components().take_while(|part| *part == Component::ParentDir).count();
        let is_inside = upwards < name.components().count()
            && enclosed(&target.components().skip(upwards).collect::<PathBuf>()).is_ok();
        let is_direct = name.ancestors().all(|directory| !destination.join(directory).is_symlink());
        ensure!(is_inside && is_direct, "its link `{}` leads outside itself", name.display());
        fs_err::create_dir_all(destination.join(name.parent().unwrap_or(&name)))?;
        fs_err::os::unix::fs::symlink(target, destination.join(name))?;
    }
    Ok(written)
}

fn enclosed(name: &Path) -> Result<&Path> {
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_plain, "it names `{}`, which is outside itself", name.display());
    Ok(name)
}

fn write_file(path: &Path, mode: u32, contents: &mut impl Read) -> Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    io::copy(contents, &mut fs_err::File::create(path)?)?;
    if mode & 0o100 != 0 {
        fs_err::set_permissions(path, std::fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
