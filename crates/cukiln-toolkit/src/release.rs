//! The set of component versions that make one CUDA release.
//!
//! The text form is a line `format 1`, a line `release VERSION`, and then `WHEEL VERSION [SHA256...]` for each
//! component, with a checksum for each platform.

use std::fmt;

use anyhow::{Context, Result, ensure};

const FORMAT: &str = "format 1";

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub version: String,
    pub pins: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub wheel: String,
    pub version: String,
    pub checksums: Vec<String>,
}

impl Release {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        ensure!(lines.next() == Some(FORMAT), "it was written by a newer cukiln, or is damaged");
        let version = lines.next().and_then(|line| line.strip_prefix("release ")).context("it names no release")?;
        let pins = lines.filter_map(|line| {
            let mut words = line.split_whitespace().map(str::to_owned);
            Some(Pin { wheel: words.next()?, version: words.next()?, checksums: words.collect() })
        });
        Ok(Self { version: version.to_owned(), pins: pins.collect() })
    }

    /// Reads the metadata of NVIDIA's `cuda-toolkit` package, which pins the components of one release together.
    pub fn from_metapackage(metadata: &str) -> Result<Self> {
        let version = metadata.lines().find_map(|line| line.strip_prefix("Version: ")).context("it has no version")?;
        let mut pins: Vec<Pin> = Vec::new();
        for line in metadata.lines() {
            let requirement =
                line.strip_prefix("Requires-Dist: ").and_then(|it| it.split(';').next()?.split_once("=="));
            if let Some((wheel, version)) = requirement.filter(|(wheel, _)| pins.iter().all(|pin| pin.wheel != *wheel))
            {
                pins.push(Pin { wheel: wheel.to_owned(), version: version.trim().to_owned(), checksums: Vec::new() });
            }
        }
        Ok(Self { version: version.trim().to_owned(), pins })
    }

    /// Whether this is the release that `13`, `13.0` or `13.0.2` asks for.
    pub fn matches(&self, wanted: &str) -> bool {
        format!("{}.", self.version).starts_with(&format!("{wanted}."))
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.version.split('.').map_while(|number| number.parse().ok()).collect()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{FORMAT}\nrelease {}", self.version)?;
        self.pins.iter().try_for_each(|pin| writeln!(out, "{} {} {}", pin.wheel, pin.version, pin.checksums.join(" ")))
    }
}
