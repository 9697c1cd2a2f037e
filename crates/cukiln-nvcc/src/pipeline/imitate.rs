//! Preprocesses the device passes in this process, once that has given GCC's own text for the host pass.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_engine::{Artifact, Key, Outcome, Step, in_step_dir};
use cukiln_preprocess::{Answers, Command, Compiler, Doubts, Preprocessor, Text, Unsure, first_difference};
use cukiln_slice::Origin;

use super::Pipeline;
use crate::host::{depends_on_processor, processor_features};
use crate::markers::{self, FilesRead};
use crate::room::{self, Share};
use crate::{environment_key, strings};

/// Each answer from the compiler can lead to another question.
const MOST_ROUNDS: usize = 20;
const QUESTIONS: &str = "questions.cc";

type DeviceText = (Vec<u8>, FilesRead);

pub(super) struct Imitator {
    preprocessor: Preprocessor,
    /// Where the compiler's answers are stored.
    answers: Key,
    host_command: Command,
    host_doubts: Doubts,
    /// The markers that GCC began its text with.
    opening: Vec<u8>,
    _share: Share,
}

impl Pipeline<'_> {
    /// The text of a device pass and the files in it, unless GCC must make it.
    pub(super) fn imitate(&self, index: usize) -> Result<Option<(DeviceText, Share)>> {
        let is_possible = self.libraries.is_some() && !self.host.is_clang && cukiln_preprocess::IS_OPTIMISED;
        let Some(host_pass) = self.host_preprocessing().filter(|&it| it != index && is_possible) else {
            return Ok(None);
        };
        // If cicc warns, GCC must preprocess after all. Only a sliced host pass, or other compiles, make up for that.
        if self.ciccs().count() == 1 && self.is_first_compile() && !self.has_host_proofs()? {
            return Ok(None);
        }
        let host = self.preprocess(host_pass)?;
        let Some(real) = host.outcome.outputs.values().next() else { return Ok(None) };
        let size = real.size()?;
        let learn = || match host.outcome.is_clean() {
            true => self.noting_doubt(self.learn_from(host_pass, real, room::FOR_HEADERS.try_take(size)?)),
            false => self.noting_doubt(Err(anyhow::anyhow!("it had something to say about the host pass"))),
        };
        let mut imitator = self.imitator.get_or_init(|| learn().into()).lock().unwrap();
        Ok(imitator.as_mut().and_then(|imitator| {
            let share = room::FOR_TEXTS.take(size);
            Some((self.noting_doubt(self.device_text(imitator, index, &host.files_read))?, share))
        }))
    }

    pub(super) fn dismiss_imitator(&self) {
        self.imitator.get().into_iter().for_each(|imitator| drop(imitator.lock().unwrap().take()));
    }

    /// Whatever went wrong, GCC will do right or report.
    fn noting_doubt<T>(&self, result: Result<T>) -> Option<T> {
        let note = |why| self.engine.note(self.subject, &format!("GCC preprocessed for the device, because {why}"));
        result.map_err(note).ok()
    }

    fn learn_from(&self, host_pass: usize, real: &Artifact, share: Share) -> Result<Imitator> {
        let host_command = Command::parse(&self.plan.commands[host_pass].args)?;
        let step = self.probe_step(&host_command, &["-dM", "/dev/null"]);
        let mut key = self.engine.key_of(&step)?.digest(&environment_key(self.engine, "predefined macros")?.finish());
        if depends_on_processor(&step.args) {
            key = key.list(processor_features()?);
        }
        let macros = printed(self.engine.keyed(&key, step.kind, &step.subject, || self.engine.execute(&step))?)?;
        let user_dirs: Vec<_> = std::env::var_os("CPATH").iter().flat_map(std::env::split_paths).collect();
        let system_dirs: Vec<PathBuf> =
            self.host.include_dirs.iter().filter(|path| !user_dirs.contains(path)).cloned().collect();
        let compiler = Compiler { macros: &macros, system_dirs: &system_dirs, user_dirs: &user_dirs };
        let (mut preprocessor, answers) = (Preprocessor::new(&host_command, &compiler)?, key.text("answers"));
        preprocessor.answers = self.stored_answers(&answers);
        let host_text = self.run_with_answers(&mut preprocessor, &answers, &host_command)?;
        let real = real.read()?;
        if let Some(place) = first_difference(&real, &host_text.bytes) {
            return Err(Unsure(format!("the host pass came out differently at {place}")).into());
        }
        let (host_doubts, opening) = (host_text.doubts, cukiln_preprocess::opening(&real).to_vec());
        Ok(Imitator { preprocessor, answers, host_command, host_doubts, opening, _share: share })
    }

    fn device_text(&self, imitator: &mut Imitator, index: usize, host_files: &FilesRead) -> Result<DeviceText> {
        let command = Command::parse(&self.plan.commands[index].args)?;
        anyhow::ensure!(command.differs_only_in_macros(&imitator.host_command), "the passes have other flags");
        let Text { mut bytes, doubts } =
            self.run_with_answers(&mut imitator.preprocessor, &imitator.answers, &command)?;
        if let Some(place) = doubts.first_beyond(&imitator.host_doubts) {
            anyhow::bail!("it may have something to say about {place}");
        }
        bytes.splice(..cukiln_preprocess::opening(&bytes).len(), imitator.opening.iter().copied());
        // GCC has warnings about comments and characters too, which only the host pass would have shown.
        let is_users = |path: &Path| self.libraries.as_ref().is_none_or(|it| it.origin_of(path) == Origin::User);
        let files = markers::files_read(&bytes);
        let mut own_files = files.iter().filter(|(_, is_system)| !**is_system).map(|(path, _)| path);
        match own_files.find(|path| !host_files.contains_key(*path) && is_users(path.as_ref())) {
            Some(path) => anyhow::bail!("the host pass does not read `{}`", path.display()),
            None => Ok((bytes, files)),
        }
    }

    fn run_with_answers(&self, preprocessor: &mut Preprocessor, place: &Key, command: &Command) -> Result<Text> {
        for _ in 0..MOST_ROUNDS {
            let text = self.engine.work("own preprocess", self.subject, u32::MAX, || Ok(preprocessor.run(command)))?;
            let Some(questions) = preprocessor.questions() else { return Ok(text?) };
            let mut step = self.probe_step(command, &["-P", &in_step_dir(QUESTIONS)]);
            step.inputs.push((QUESTIONS.into(), self.engine.artifact(questions.as_bytes())?));
            preprocessor.learn(&String::from_utf8(printed(self.engine.execute(&step)?)?)?)?;
            // Read afresh, to keep what other compiles have learned meanwhile.
            preprocessor.answers.extend(self.stored_answers(place));
            self.engine.store().write(&place.finish(), &preprocessor.answers);
        }
        anyhow::bail!("it asks the compiler too many questions")
    }

    fn stored_answers(&self, place: &Key) -> Answers {
        self.engine.store().read(&place.finish()).unwrap_or_default()
    }

    fn probe_step(&self, command: &Command, last_args: &[&str]) -> Step {
        let last_args = last_args.iter().map(|&arg| arg.to_owned());
        let args = command.compiler_flags.iter().cloned().chain(strings(["-E", "-w", "-nostdinc", "-x", "c++"]));
        let (subject, args) = (self.host.program.to_string_lossy(), args.chain(last_args).collect::<Vec<_>>());
        Step { priority: u32::MAX, ..self.host.step("probe", &subject, &args, crate::WorkingDirectory::Hidden) }
    }
}

fn printed(outcome: Outcome) -> Result<Vec<u8>> {
    anyhow::ensure!(outcome.succeeded(), "it does not answer a question: {}", super::first_error(&outcome));
    Ok(outcome.stdout)
}
