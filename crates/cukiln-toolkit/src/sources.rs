//! Where releases come from: NVIDIA's wheels from CUDA 13 on, and its redistributable archives for any version.

use std::path::Path;

use anyhow::{Context, Result};
use cukiln_fetch::{Download, NotFound};

use crate::release::{Pin, Release, numbers};
use crate::{Problem, Settings};

const NVIDIA_REDIST: &str = "https://developer.download.nvidia.com/compute/cuda/redist";
const MIRROR_VARIABLE: &str = "CUKILN_REDIST_URL";
const FIRST_WITH_WHEELS: u32 = 13;
/// No release has had more updates than this.
const LAST_PATCH: u32 = 9;

pub fn uses_redist(settings: &Settings, wanted: &str) -> Result<bool, Problem> {
    let parts = numbers(wanted);
    if parts.len() != wanted.split('.').count() {
        return Err(Problem::new(format!("`{wanted}` is not a CUDA version")).hint("write it as `13.0` or `12.9.1`"));
    }
    Ok(settings.prefers_redist || settings.variable(MIRROR_VARIABLE).is_some() || parts[0] < FIRST_WITH_WHEELS)
}

/// The directories that hold manifests and archives, in the order to try them.
fn mirrors(settings: &Settings) -> Vec<String> {
    let of_manifests = settings.manifest_urls.iter().filter_map(|url| Some(url.rsplit_once('/')?.0.to_owned()));
    match settings.variable(MIRROR_VARIABLE) {
        Some(mirror) => vec![mirror.trim_end_matches('/').to_owned()],
        None if settings.manifest_urls.is_empty() => vec![NVIDIA_REDIST.to_owned()],
        None => of_manifests.collect(),
    }
}

/// The first of the URLs that works. If none does, a real failure says more than a missing file.
fn first_of(urls: &[String], scratch: &Path) -> Result<Download> {
    let mut errors = Vec::new();
    for url in urls {
        match Download::url(url, scratch) {
            Ok(download) => return Ok(download),
            Err(error) => errors.push(error),
        }
    }
    Err(errors.into_iter().min_by_key(|error| error.is::<NotFound>()).unwrap_or_else(|| NotFound.into()))
}

/// Asks the source what a release is made of.
pub fn look_up(settings: &Settings, wanted: &str, scratch: &Path) -> Result<Release> {
    if !uses_redist(settings, wanted)? {
        return Release::from_metapackage(&Download::wheel(&format!("cuda-toolkit=={wanted}.*"), scratch)?.metadata()?);
    }
    let has_own_urls = !settings.manifest_urls.is_empty() && settings.variable(MIRROR_VARIABLE).is_none();
    let versions: Vec<_> = match numbers(wanted).len() {
        2 if !has_own_urls => (0..=LAST_PATCH).rev().map(|patch| format!("{wanted}.{patch}")).collect(),
        _ => vec![wanted.to_owned()],
    };
    let mut last_error = NotFound.into();
    for version in versions {
        let named: Vec<_> =
            mirrors(settings).iter().map(|mirror| format!("{mirror}/redistrib_{version}.json")).collect();
        match first_of(if has_own_urls { &settings.manifest_urls } else { &named }, scratch) {
            Ok(manifest) => {
                verify(&manifest, settings.manifest_sha256.as_deref())?;
                return Release::from_manifest(&version, &manifest.text()?)
                    .with_context(|| format!("cannot read `{}`", manifest.name()));
            }
            Err(error) if error.is::<NotFound>() => last_error = error,
            Err(error) => return Err(error),
        }
    }
    Err(last_error)
}

/// Downloads and verifies an archive. Also gives its pin, with the exact version and the checksum filled in.
pub fn download(settings: &Settings, pin: &Pin, scratch: &Path) -> Result<(Download, Pin)> {
    let mut exact = pin.clone();
    let archive = if pin.is_wheel() {
        let wheel = Download::wheel(&format!("{}=={}", pin.location, pin.version), scratch)?;
        exact.version = wheel.name().split('-').nth(1).unwrap_or(&pin.version).to_owned();
        wheel
    } else if pin.location.contains("://") {
        Download::url(&pin.location, scratch)?
    } else {
        first_of(
            &mirrors(settings).iter().map(|mirror| format!("{mirror}/{}", pin.location)).collect::<Vec<_>>(),
            scratch,
        )?
    };
    exact.sha256 = Some(verify(&archive, pin.sha256.as_deref())?);
    Ok((archive, exact))
}

fn verify(download: &Download, expected: Option<&str>) -> Result<String> {
    let actual = download.sha256()?;
    match expected.filter(|expected| !expected.eq_ignore_ascii_case(&actual)) {
        Some(expected) => Err(Problem::new(format!("`{}` has the SHA-256 {actual}, not {expected}", download.name()))
            .hint("the download is damaged, or the server has another file under that name")
            .into()),
        None => Ok(actual),
    }
}
