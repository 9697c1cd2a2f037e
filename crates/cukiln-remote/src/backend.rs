//! The engine's view of the servers: blocking calls that cannot fail.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cukiln_engine::{Digest, Engine, Outcome, Remote, Step};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tonic::transport::ClientTlsConfig;

use crate::Settings;
use crate::action::Action;
use crate::blobs::digest_of;
use crate::execution::{Executor, Verdict};
use crate::health::{Health, Service};
use crate::server::Server;

const NETWORK_THREADS: usize = 2;
const UPLOADS_AT_ONCE: usize = 32;

pub struct Backend {
    settings: Settings,
    tls: ClientTlsConfig,
    health: Arc<Health>,
    /// Started on first use, so that a hit in the local store costs no thread and no connection.
    link: OnceLock<Option<Link>>,
    executor: Executor,
    uploads: TaskTracker,
    upload_turns: Arc<Semaphore>,
    ran: AtomicU64,
}

struct Link {
    runtime: Runtime,
    server: Arc<Server>,
}

impl Backend {
    pub fn new(settings: Settings, tls: ClientTlsConfig, engine: &Engine) -> Self {
        let addresses = settings.addresses().map(ToString::to_string);
        let name = digest_of(format!("{addresses:?}{}", settings.instance).as_bytes()).hash;
        let memory = settings.is_one_of_many.then(|| engine.store().notice(&format!("server-{name:.16}")));
        let health = Arc::new(Health::new(engine.listener().clone(), addresses, settings.secrets(), memory));
        let (link, executor, uploads, ran) = Default::default();
        let upload_turns = Arc::new(Semaphore::new(UPLOADS_AT_ONCE));
        Self { settings, tls, health, link, executor, uploads, upload_turns, ran }
    }

    fn link(&self, service: Service) -> Option<&Link> {
        let start = || {
            let runtime = Builder::new_multi_thread().worker_threads(NETWORK_THREADS).enable_all().build()?;
            let _entered = runtime.enter();
            let server = Arc::new(Server::new(self.settings.clone(), &self.tls, self.health.clone())?);
            runtime.spawn(self.health.clone().keep_time(self.settings.timeout));
            anyhow::Ok(Link { runtime, server })
        };
        let give_up = |error: anyhow::Error| self.health.give_up(Service::All, &error.root_cause().to_string(), false);
        self.health.is_up(service).then(|| self.link.get_or_init(|| start().map_err(give_up).ok()).as_ref())?
    }

    /// The inner `None` is a plain miss; the outer one means that what the server has, if anything, is of no use.
    fn look_up(&self, engine: &Engine, action: &Action) -> Option<Option<Outcome>> {
        let Link { runtime, server } = self.link(Service::All).filter(|_| self.settings.accepts_cached)?;
        runtime.block_on(self.health.attempt(Service::All, server.look_up(action, engine.store())))
    }

    fn store(&self, action: Action, outcome: Outcome) {
        let Some(Link { runtime, server }) = self.link(Service::Uploads).filter(|_| self.settings.uploads) else {
            return;
        };
        let (server, turns, handle) = (server.clone(), self.upload_turns.clone(), runtime.handle().clone());
        // On a thread of its own, since it reads and hashes files.
        let upload = move || handle.block_on(server.health.attempt(Service::Uploads, server.store(action, &outcome)));
        let in_turn = async move {
            let _turn = turns.acquire().await;
            tokio::task::spawn_blocking(upload).await
        };
        self.uploads.spawn_on(in_turn, runtime.handle());
    }

    fn execute(&self, engine: &Engine, step: &Step, action: &Action, skip_cache: bool) -> Option<Verdict> {
        let Link { runtime, server } = self.link(Service::Execution).filter(|_| self.settings.has_executor())?;
        let execution = self.executor.execute(server, action, engine.store(), skip_cache);
        let wait = || runtime.block_on(self.health.attempt(Service::Execution, execution));
        engine.work_elsewhere(&format!("remote {}", step.kind), &step.subject, wait).ok()?
    }
}

impl Remote for Backend {
    fn is_up(&self) -> bool {
        self.health.is_up(Service::All)
    }

    fn get(&self, engine: &Engine, key: &Digest) -> Option<Outcome> {
        self.look_up(engine, &Action::of_entry(key))?
    }

    fn put(&self, key: &Digest, outcome: Outcome) {
        self.store(Action::of_entry(key), outcome);
    }

    fn run(&self, engine: &Engine, step: &Step, here: &dyn Fn() -> anyhow::Result<Outcome>) -> anyhow::Result<Outcome> {
        let action = Action::of_step(engine, step, &self.settings.platform)?;
        let verdict = match self.look_up(engine, &action) {
            Some(Some(outcome)) => {
                engine.report_remote_hit(step.kind, &step.subject);
                return Ok(outcome);
            }
            miss => self.execute(engine, step, &action, miss.is_none()),
        };
        if let Some(Verdict::Succeeded(outcome)) = verdict {
            self.ran.fetch_add(1, Relaxed);
            return Ok(outcome);
        }
        // A step that failed on a worker runs here too, since the fault may be the worker's.
        let outcome = here()?;
        if outcome.succeeded() {
            if let Some(Verdict::Failed(how)) = verdict {
                self.health
                    .strike(Service::Execution, &format!("{} works here, but not on a worker ({how})", step.kind));
            }
            self.store(action, outcome.clone());
        }
        Ok(outcome)
    }

    fn cancel(&self) {
        self.health.stop(Service::All);
    }

    fn finish(&self) -> Option<String> {
        let moved = self.link.get().and_then(Option::as_ref).map(|Link { runtime, server }| {
            self.uploads.close();
            runtime.block_on(self.uploads.wait());
            let [down, up] = [&server.downloaded, &*server.uploaded].map(|bytes| bytes.load(Relaxed) as f64 / 1e6);
            format!("ran {}; downloaded {down:.1} MB, uploaded {up:.1} MB", self.ran.load(Relaxed))
        });
        moved.into_iter().chain(self.health.untold.get().cloned()).reduce(|moved, why| format!("{moved}; {why}"))
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.finish();
        // A name lookup that hangs must not hold up the exit.
        self.link.take().flatten().into_iter().for_each(|link| link.runtime.shutdown_background());
    }
}
