//! The file that `CUKILN_LOG` names: a line for each step, with tabs between what happened, its kind and its subject.

use std::io::Write;

use crate::{Event, Listener};

pub struct Log(Option<fs_err::File>);

impl Log {
    pub fn from_env() -> std::io::Result<Self> {
        let path = std::env::var_os("CUKILN_LOG").filter(|path| !path.is_empty());
        Ok(Self(path.map(|path| fs_err::OpenOptions::new().create(true).append(true).open(path)).transpose()?))
    }
}

impl Listener for Log {
    fn hear(&self, event: Event) {
        let Some(mut file) = self.0.as_ref() else { return };
        let line = match event {
            Event::Started { .. } => return,
            Event::Finished { kind, subject, took, .. } => {
                format!("ran\t{kind}\t{subject}\t{:.3}\n", took.as_secs_f64())
            }
            Event::Missed { kind, subject, why } => format!("missed\t{kind}\t{subject}\t{why}\n"),
            Event::Reused { kind, subject } => format!("reused\t{kind}\t{subject}\n"),
            Event::Note { subject, text } | Event::Saved { subject, text, .. } => format!("note\t{text}\t{subject}\n"),
        };
        // One write, so that the lines of several processes stay whole. A full log must not fail a build.
        let _ = file.write_all(line.as_bytes());
    }
}
