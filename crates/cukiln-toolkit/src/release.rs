//! The archives that make one CUDA release. Lock files and installed toolkits both store this.
//!
//! The text has a line `format 1`, a line `release VERSION SOURCE`, where the source is `wheels` or `redist`, and then
//! `COMPONENT PROCESSOR VERSION LOCATION SHA256` for each archive. A location is a wheel's name, or a path from the
//! manifest. A checksum that is not known yet is `-`. Lines that start with `#` are comments.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::COMPONENTS;

const FORMAT: &str = "format 1";
/// Each processor, with its name in NVIDIA's manifests. There, `linux-aarch64` is Tegra.
const PROCESSORS: [(&str, &str); 2] = [("x86_64", "linux-x86_64"), ("aarch64", "linux-sbsa")];

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub version: String,
    pub is_redist: bool,
    pub pins: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub component: String,
    pub processor: String,
    /// For a wheel that has not been downloaded yet, it may end in `.*`.
    pub version: String,
    pub location: String,
    pub sha256: Option<String>,
}

/// Whether `version` is one that `13`, `13.0` or `13.0.2` asks for.
pub fn satisfies(version: &str, wanted: &str) -> bool {
    format!("{version}.").starts_with(&format!("{}.", wanted.trim_end_matches(".*")))
}

pub fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

impl Pin {
    pub fn parse(line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        let [component, processor, version, location, sha256] =
            words.try_into().ok().with_context(|| format!("`{line}` is not a pin"))?;
        Ok(Self {
            component,
            processor,
            version,
            location,
            sha256: Some(sha256.to_ascii_lowercase()).filter(|it| it != "-"),
        })
    }

    pub fn is_wheel(&self) -> bool {
        !self.location.contains('.')
    }
}

impl Release {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty() && !it.starts_with('#'));
        ensure!(lines.next() == Some(FORMAT), "it was written by a newer cukiln, or is damaged");
        let release = lines.next().and_then(|line| line.strip_prefix("release ")?.split_once(' '));
        let (version, source) = release.filter(|(version, _)| !version.contains('/')).context("it names no release")?;
        Ok(Self {
            version: version.to_owned(),
            is_redist: source == "redist",
            pins: lines.map(Pin::parse).collect::<Result<_>>()?,
        })
    }

    /// Reads the metadata of NVIDIA's `cuda-toolkit` package, which pins the wheels of one release together.
    pub fn from_metapackage(metadata: &str) -> Result<Self> {
        let version = metadata.lines().find_map(|line| line.strip_prefix("Version: ")).context("it has no version")?;
        let requirements = metadata
            .lines()
            .filter_map(|line| line.strip_prefix("Requires-Dist: ")?.split(';').next()?.split_once("=="));
        let mut pins = Vec::new();
        for (component, (processor, _)) in COMPONENTS.iter().flat_map(|it| PROCESSORS.map(|processor| (it, processor)))
        {
            if let Some((wheel, version)) = requirements.clone().find(|(wheel, _)| *wheel == component.wheel) {
                pins.push(Pin::parse(&format!("{} {processor} {version} {wheel} -", component.name))?);
            }
        }
        Ok(Self { version: version.trim().to_owned(), is_redist: false, pins })
    }

    /// Reads a `redistrib_VERSION.json`. Components that cukiln does not know are passed over.
    pub fn from_manifest(version: &str, json: &str) -> Result<Self> {
        let manifest: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
        let variant = format!("cuda{}", version.split('.').next().unwrap_or_default());
        let mut pins = Vec::new();
        for (component, (processor, platform)) in
            COMPONENTS.iter().flat_map(|it| PROCESSORS.map(|processor| (it, processor)))
        {
            let Some(entry) = component.manifest_keys.iter().find_map(|key| manifest.get(key)) else { continue };
            let archive = entry[platform].get(&variant).unwrap_or(&entry[platform]);
            if let Some(path) = archive["relative_path"].as_str().or(archive["full_path"].as_str()) {
                let [version, sha256] = [&entry["version"], &archive["sha256"]].map(|it| it.as_str().unwrap_or("-"));
                pins.push(Pin::parse(&format!(
                    "{} {processor} {version} {} {sha256}",
                    component.name,
                    path.replace(' ', "%20")
                ))?);
            }
        }
        Ok(Self { version: version.to_owned(), is_redist: true, pins })
    }

    /// This machine's archive of a component.
    pub fn pin(&self, component: &str) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.component == component && pin.processor == std::env::consts::ARCH)
    }

    pub fn set_pin(&mut self, pin: Pin) {
        match self.pins.iter_mut().find(|it| (&it.component, &it.processor) == (&pin.component, &pin.processor)) {
            Some(existing) => *existing = pin,
            None => self.pins.push(pin),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { component, processor, version, location, sha256 } = self;
        writeln!(out, "{component} {processor} {version} {location} {}", sha256.as_deref().unwrap_or("-"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{FORMAT}\nrelease {} {}", self.version, if self.is_redist { "redist" } else { "wheels" })?;
        self.pins.iter().try_for_each(|pin| pin.fmt(out))
    }
}
