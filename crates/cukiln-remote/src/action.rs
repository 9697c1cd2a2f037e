//! Steps and entries as the protocol's actions.
//!
//! A step that can run anywhere is a real action, so workers and local builds fill one cache for it. Any other entry
//! of the engine's is filed under an action that is never run, and only names the entry's key.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use cukiln_engine::{Engine, Key, Outcome, STEP_DIR, Step, TOOL_DIR};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest as _, Sha256};

use crate::api::{self, Digest};
use crate::blobs::Blob;
use crate::failure::{Failure, Result};

/// The version of the way in which entries are filed.
const FORMAT: &str = "cukiln-entry-1";
/// The part of the input root that is the step's private directory.
const FILES: &str = "files";
const SEAL: &str = "seal";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct Action {
    /// The action itself, its command, and then its inputs.
    blobs: Vec<Blob>,
    /// For a step, the names of its outputs.
    outputs: Option<Vec<String>>,
}

impl Action {
    pub fn of_entry(key: &cukiln_engine::Digest) -> Self {
        let arguments = [FORMAT, env!("CUKILN_SOURCES"), &key.to_hex()].map(str::to_owned).into();
        Self::new(api::Command { arguments, ..Default::default() }, &api::Directory::default(), Vec::new(), None, None)
    }

    pub fn of_step(engine: &Engine, step: &Step, properties: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let name = |tool: &Path| tool.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut tools = BTreeMap::new();
        for tool in step.tools.iter().chain([&step.program]) {
            tools.insert(name(tool), (Blob::of_known_file(tool, digest_of_tool(engine, tool)?), *tool == step.program));
        }
        let inputs =
            step.inputs.iter().map(|(name, it)| Ok((name.clone(), (Blob::of_file(it.path())?, it.executable))));
        let tool_dir = name(Path::new(TOOL_DIR));
        let mut blobs = Vec::new();
        let directories = BTreeMap::from([(FILES.to_owned(), inputs.collect::<io::Result<_>>()?), (tool_dir, tools)]);
        let directories = directories.into_iter().map(|(name, files)| directory(name, files, &mut blobs)).collect();

        // A worker's standard input is not ours to choose, so a shell opens the directory there.
        let script = format!(r#"export PWD=/proc/self/cwd TMPDIR={STEP_DIR}; exec "$0" "$@" <{FILES}"#);
        let start = ["/bin/sh".into(), "-c".into(), script, format!("{TOOL_DIR}/{}", name(&step.program))];
        let variables = step.env.iter().cloned().collect::<BTreeMap<_, _>>().into_iter();
        let mut outputs = step.outputs.clone();
        outputs.sort();
        outputs.dedup();
        let properties = properties.clone().into_iter().map(|(name, value)| api::platform::Property { name, value });
        let platform = Some(api::Platform { properties: properties.collect() });
        #[expect(deprecated, reason = "servers older than 2.2 read the platform only here")]
        let command = api::Command {
            arguments: [&start[..], &step.args].concat(),
            environment_variables: variables
                .map(|(name, value)| api::command::EnvironmentVariable { name, value })
                .collect(),
            output_paths: outputs.iter().map(|name| format!("{FILES}/{name}")).collect(),
            platform: platform.clone(),
            ..Default::default()
        };
        Ok(Self::new(command, &api::Directory { directories, ..Default::default() }, blobs, platform, Some(outputs)))
    }

    fn new(
        command: api::Command,
        root: &api::Directory,
        inputs: Vec<Blob>,
        platform: Option<api::Platform>,
        outputs: Option<Vec<String>>,
    ) -> Self {
        let (command, root) = (Blob::of_message(&command), Blob::of_message(root));
        let action = Blob::of_message(&api::Action {
            command_digest: Some(command.digest.clone()),
            input_root_digest: Some(root.digest.clone()),
            platform,
            ..Default::default()
        });
        Self { blobs: [action, command, root].into_iter().chain(inputs).collect(), outputs }
    }

    pub fn digest(&self) -> Option<Digest> {
        Some(self.blobs[0].digest.clone())
    }

    /// All that a worker needs.
    pub fn blobs(&self) -> &[Blob] {
        &self.blobs
    }

    /// An outcome as this action's result, with the blobs that the server must hold before it takes that.
    pub fn into_result(mut self, outcome: &Outcome) -> io::Result<(api::ActionResult, Vec<Blob>)> {
        let mut files = Vec::new();
        for (name, artifact) in &outcome.outputs {
            files.push((self.path_of(name), Blob::of_file(artifact.path())?, artifact.executable));
        }
        files.extend(self.outputs.is_none().then(|| (self.seal(outcome), Blob::of_bytes(Vec::new()), false)));
        let [stdout, stderr] = [&outcome.stdout, &outcome.stderr].map(|text| Blob::of_bytes(text.clone()));
        let describe = |(path, blob, is_executable): &(String, Blob, bool)| api::OutputFile {
            path: path.clone(),
            digest: Some(blob.digest.clone()),
            is_executable: *is_executable,
            ..Default::default()
        };
        let result = api::ActionResult {
            output_files: files.iter().map(describe).collect(),
            stdout_digest: Some(stdout.digest.clone()),
            stderr_digest: Some(stderr.digest.clone()),
            execution_metadata: Some(api::ExecutedActionMetadata { worker: "cukiln".into(), ..Default::default() }),
            ..Default::default()
        };
        self.blobs.truncate(2);
        self.blobs.extend(files.into_iter().map(|(_, blob, _)| blob).chain([stdout, stderr]));
        Ok((result, self.blobs))
    }

    fn path_of(&self, name: &str) -> String {
        match self.outputs {
            Some(_) => format!("{FILES}/{name}"),
            // An entry's names may be any text.
            None => format!("{FILES}/{}", utf8_percent_encode(name, ESCAPED)),
        }
    }

    pub fn name_of(&self, path: &str) -> Option<String> {
        let name = path.strip_prefix(FILES)?.strip_prefix('/')?;
        Some(if self.outputs.is_some() { name.into() } else { percent_decode_str(name).decode_utf8_lossy().into() })
    }

    /// The protocol has no digest of a result. An entry's is in the name of an empty file, so that a result which has
    /// been damaged, or which is another action's, is seen.
    fn seal(&self, outcome: &Outcome) -> String {
        let mut hasher = Sha256::new_with_prefix(&self.blobs[0].digest.hash);
        for (name, output) in &outcome.outputs {
            hasher.update(format!("{name:?}{}{}", output.digest, output.executable));
        }
        [&outcome.stdout, &outcome.stderr].into_iter().for_each(|text| hasher.update(Sha256::digest(text)));
        format!("{SEAL}/{}", hex::encode(hasher.finalize()))
    }

    pub fn check(&self, result: &api::ActionResult, outcome: &Outcome) -> Result<()> {
        let is_whole = match &self.outputs {
            Some(names) => {
                let is_empty = |file: &api::OutputFile| file.digest.as_ref().is_none_or(|it| it.size_bytes == 0);
                names.iter().eq(outcome.outputs.keys()) && !result.output_files.iter().any(is_empty)
            }
            None => result.output_files.iter().any(|file| file.path == self.seal(outcome)),
        };
        if is_whole { Ok(()) } else { Err(Failure::Corrupt("a result that is not the one asked for")) }
    }
}

fn directory(name: String, files: BTreeMap<String, (Blob, bool)>, blobs: &mut Vec<Blob>) -> api::DirectoryNode {
    let mut directory = api::Directory::default();
    for (name, (blob, is_executable)) in files {
        directory.files.push(api::FileNode {
            name,
            digest: Some(blob.digest.clone()),
            is_executable,
            ..Default::default()
        });
        blobs.push(blob);
    }
    let blob = Blob::of_message(&directory);
    let digest = Some(blob.digest.clone());
    blobs.push(blob);
    api::DirectoryNode { name, digest }
}

/// Tools are large, so the local store remembers their digests.
fn digest_of_tool(engine: &Engine, tool: &Path) -> anyhow::Result<Digest> {
    let key = Key::new("SHA-256").digest(&engine.tool_digest(tool)?).finish();
    if let Some((hash, size_bytes)) = engine.store().read(&key) {
        return Ok(Digest { hash, size_bytes });
    }
    let digest = Blob::of_file(tool)?.digest;
    engine.store().write(&key, &(&digest.hash, digest.size_bytes));
    Ok(digest)
}
