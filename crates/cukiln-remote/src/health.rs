//! Decides when a server has stopped being worth waiting for, and says so once.
//!
//! No request has a deadline of its own, since a large one on a busy link may rightly take long. Instead, the time in
//! which any request is open is a debt, which answers and bytes pay off. The build gives up when the debt passes the
//! timeout. That catches a silent server, and also one that answers just often enough.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cukiln_engine::{Event, Listener};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};

const TICK: Duration = Duration::from_millis(100);
const WORTH_OF_AN_ANSWER: Duration = Duration::from_millis(500);
const SLOWEST_BYTES_PER_SECOND: f64 = 250e3;
/// How many wrong results end the use of a server.
const STRIKES: u32 = 3;
/// How long the other processes of a build go by what one of them found.
const MEMORY: Duration = Duration::from_secs(120);
const LONGEST_REASON: usize = 300;

/// A use of the servers that can be given up on its own.
#[derive(Clone, Copy, Debug)]
pub enum Service {
    All,
    Uploads,
    Execution,
}

pub struct Health {
    listener: Arc<dyn Listener>,
    /// For each service, its server's address and whether it has been given up.
    services: [(String, CancellationToken); 3],
    strikes: [AtomicU32; 3],
    secrets: Vec<String>,
    /// Where the times of the last warning and the last outage are shared with other processes.
    memory: Option<PathBuf>,
    has_warned: AtomicBool,
    /// What went wrong, if it was left to another process to warn of it.
    pub untold: OnceLock<String>,
    open_requests: AtomicUsize,
    debt: Mutex<Duration>,
}

impl Health {
    pub fn new(
        listener: Arc<dyn Listener>,
        [cache, executor]: [String; 2],
        secrets: Vec<String>,
        memory: Option<PathBuf>,
    ) -> Self {
        let all = CancellationToken::new();
        let services = [(cache.clone(), all.clone()), (cache, all.child_token()), (executor, all.child_token())];
        let (strikes, has_warned, untold, open_requests, debt) = Default::default();
        let health = Self { listener, services, strikes, secrets, memory, has_warned, untold, open_requests, debt };
        for service in [Service::All, Service::Uploads, Service::Execution] {
            if health.outage_notice(service).is_some_and(|notice| is_recent(notice.metadata())) {
                health.note(service, health.untold.get_or_init(|| "paused, because it failed a moment ago".into()));
                health.stop(service);
            }
        }
        health
    }

    fn outage_notice(&self, service: Service) -> Option<PathBuf> {
        Some(self.memory.as_ref()?.with_extension(format!("outage-{service:?}")))
    }

    pub fn is_up(&self, service: Service) -> bool {
        !self.services[service as usize].1.is_cancelled()
    }

    pub fn stop(&self, service: Service) {
        self.services[service as usize].1.cancel();
    }

    /// Does work unless, and until, the service is given up. A failure is dealt with here.
    pub async fn attempt<T>(&self, service: Service, work: impl Future<Output = Result<T>>) -> Option<T> {
        let result = self.services[service as usize].1.run_until_cancelled(work).await?;
        result.map_err(|failure| self.report(service, &failure)).ok()
    }

    pub fn report(&self, service: Service, failure: &Failure) {
        match failure {
            Failure::Evicted | Failure::TooLarge => self.note(service, &failure.to_string()),
            Failure::Corrupt(_) => self.strike(service, &failure.to_string()),
            _ => self.give_up(service, &failure.to_string(), failure.is_transient()),
        }
    }

    pub fn strike(&self, service: Service, reason: &str) {
        self.warn(service, reason, "that work is done here instead");
        if self.strikes[service as usize].fetch_add(1, Relaxed) + 1 >= STRIKES {
            self.stop(service);
        }
    }

    pub fn give_up(&self, service: Service, reason: &str, is_outage: bool) {
        if !self.is_up(service) {
            return;
        }
        let consequence = match service {
            Service::All => "the build goes on without it",
            Service::Uploads => "nothing more is uploaded (`--noremote_upload_local_results` says not to try)",
            Service::Execution => "steps run here instead",
        };
        self.warn(service, reason, consequence);
        self.stop(service);
        if let Some(notice) = self.outage_notice(service).filter(|_| is_outage) {
            // Failing to tell the others costs them only their own wait.
            let _ = std::fs::write(notice, "Its time is that of the last outage.\n");
        }
    }

    /// Counts the time until `request` ends against the server.
    pub async fn timed<T>(&self, request: impl Future<Output = T>) -> T {
        struct Open<'h>(&'h AtomicUsize);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.open_requests.fetch_add(1, Relaxed);
        let _open = Open(&self.open_requests);
        request.await
    }

    pub fn answered(&self) {
        self.repay(WORTH_OF_AN_ANSWER);
    }

    pub fn moved(&self, bytes: usize) {
        self.repay(Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND));
    }

    fn repay(&self, time: Duration) {
        let mut debt = self.debt.lock().unwrap();
        *debt = debt.saturating_sub(time);
    }

    /// Counts ticks rather than reading the clock, so that a suspended build does not blame the server.
    pub async fn keep_time(self: Arc<Self>, timeout: Duration) {
        while *self.debt.lock().unwrap() <= timeout {
            tokio::time::sleep(TICK).await;
            if self.open_requests.load(Relaxed) > 0 {
                *self.debt.lock().unwrap() += TICK;
            }
        }
        self.give_up(Service::All, &format!("it is too slow, by more than the `remote_timeout` of {timeout:?}"), true);
    }

    fn note(&self, service: Service, text: &str) {
        self.listener.hear(Event::Note { subject: &self.services[service as usize].0, text: &self.fit_to_show(text) });
    }

    fn warn(&self, service: Service, reason: &str, consequence: &str) {
        self.note(service, reason);
        if self.has_warned.swap(true, Relaxed) {
            return;
        }
        let (address, reason) = (&self.services[service as usize].0, self.fit_to_show(reason));
        match self.is_first_process_to_warn() {
            Ok(false) => drop(self.untold.set(reason)),
            _ => self.listener.warn(&format!("remote server `{address}`: {reason}; {consequence}")),
        }
    }

    fn is_first_process_to_warn(&self) -> std::io::Result<bool> {
        let Some(memory) = &self.memory else { return Ok(true) };
        let path = memory.with_extension("warning");
        let file = std::fs::OpenOptions::new().create(true).append(true).open(&path)?;
        file.lock()?;
        let is_first = file.metadata()?.len() == 0 || !is_recent(file.metadata());
        if is_first {
            std::fs::write(path, "Its time is that of the last warning.\n")?;
        }
        Ok(is_first)
    }

    /// A server's words may repeat a credential, or hold a terminal's control codes.
    fn fit_to_show(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(LONGEST_REASON).collect()
    }
}

fn is_recent(metadata: std::io::Result<std::fs::Metadata>) -> bool {
    metadata.and_then(|it| it.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MEMORY))
}
