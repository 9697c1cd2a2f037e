//! Runs an action on a worker.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::{Operation, operation};
use cukiln_engine::{Outcome, Store};
use prost::Message;
use tokio::sync::OnceCell;
use tonic::{Code, Status};

use crate::action::Action;
use crate::api::execution_client::ExecutionClient;
use crate::api::execution_stage::Value as Stage;
use crate::api::{ExecuteOperationMetadata, ExecuteRequest, ExecuteResponse, WaitExecutionRequest};
use crate::failure::{Failure, Result, check};
use crate::server::{LONGEST_MESSAGE, Server};

/// In timeouts: how long a step may wait while none of this build's steps runs, and how long it may run.
const LONGEST_QUEUE: u32 = 3;
const LONGEST_RUN: u32 = 60;

#[derive(Default)]
pub struct Executor {
    is_fit: OnceCell<()>,
    last_seen_working: Mutex<Option<Instant>>,
    /// Held by the one waiting step that checks, for all of them, that the server is still there.
    lookout: tokio::sync::Mutex<()>,
}

pub enum Verdict {
    Succeeded(Outcome),
    /// How it failed.
    Failed(String),
}

impl Executor {
    pub async fn execute(&self, server: &Server, action: &Action, store: &Store, skip_cache: bool) -> Result<Verdict> {
        self.is_fit.get_or_try_init(|| check_fitness(server)).await?;
        let attempt = async |skip_cache_lookup| {
            server.upload(action.blobs()).await?;
            let request = ExecuteRequest {
                instance_name: server.instance(),
                action_digest: action.digest(),
                skip_cache_lookup,
                inline_stdout: true,
                inline_stderr: true,
                ..Default::default()
            };
            let stage = Cell::new(Stage::Queued);
            let response = tokio::select! {
                response = follow(server, &request, &stage) => response?,
                failure = self.limit_wait(server.settings.timeout, &stage) => return Err(failure),
                failure = self.look_out(server) => return Err(failure),
            };
            *self.last_seen_working.lock().unwrap() = Some(Instant::now());
            let result = response.result.unwrap_or_default();
            if result.exit_code != 0 {
                let said = String::from_utf8_lossy(&result.stderr_raw);
                return Ok(Verdict::Failed(format!("exit status {} {}", result.exit_code, said.trim())));
            }
            Ok(Verdict::Succeeded(server.fetch(action, &result, store).await?))
        };
        match attempt(skip_cache).await {
            // An input went before the worker read it, or an output before we did.
            Err(failure) if matches!(failure, Failure::Evicted) || failure.code() == Some(Code::FailedPrecondition) => {
                server.held.lock().unwrap().clear();
                attempt(true).await
            }
            verdict => verdict,
        }
    }

    async fn limit_wait(&self, timeout: Duration, stage: &Cell<Stage>) -> Failure {
        let (started, mut ran) = (Instant::now(), Duration::ZERO);
        let tick = Duration::from_secs(1).min(timeout);
        loop {
            tokio::time::sleep(tick).await;
            let mut last_seen_working = self.last_seen_working.lock().unwrap();
            if !matches!(stage.get(), Stage::Queued | Stage::CacheCheck) {
                *last_seen_working = Some(Instant::now());
                ran += tick;
            }
            if last_seen_working.map_or(started, |it| it.max(started)).elapsed() > LONGEST_QUEUE * timeout {
                return Status::deadline_exceeded("no worker has taken up a step").into();
            }
            if ran > LONGEST_RUN * timeout {
                return Status::deadline_exceeded("a step has run too long").into();
            }
        }
    }

    /// A running step may rightly be silent, and servers hang up on clients that send HTTP/2's pings this often.
    async fn look_out(&self, server: &Server) -> Failure {
        let _alone = self.lookout.lock().await;
        loop {
            tokio::time::sleep(server.settings.timeout / 4).await;
            if let Err(failure) = server.ask_capabilities(&server.executor).await {
                return failure;
            }
        }
    }
}

async fn check_fitness(server: &Server) -> Result<()> {
    let capabilities = server.ask_capabilities(&server.executor).await?.execution_capabilities;
    capabilities.filter(|it| it.exec_enabled).map(drop).ok_or(Failure::Unfit("it does not run steps for this user"))
}

/// Starts an execution and waits for its end. After a break it takes up the same operation, if the server still has it.
async fn follow(server: &Server, request: &ExecuteRequest, stage: &Cell<Stage>) -> Result<ExecuteResponse> {
    let mut client = ExecutionClient::new(server.executor.clone()).max_decoding_message_size(LONGEST_MESSAGE);
    let mut known_name: Option<String> = None;
    let attempt = async || {
        let is_resumed = known_name.is_some();
        let ended = async {
            let mut updates = match known_name.clone() {
                Some(name) => client.wait_execution(WaitExecutionRequest { name }).await?.into_inner(),
                None => client.execute(request.clone()).await?.into_inner(),
            };
            while let Some(operation) = updates.message().await? {
                if operation.done {
                    return Ok(operation);
                }
                let metadata = operation.metadata.and_then(|it| ExecuteOperationMetadata::decode(&it.value[..]).ok());
                stage.set(metadata.map_or(Stage::Unknown, |it| it.stage()));
                known_name = Some(operation.name);
            }
            Err(Status::unavailable("it ended an execution's stream early"))
        };
        let result = match ended.await {
            Ok(operation) => response_of(operation),
            Err(status) if is_resumed && status.code() == Code::NotFound => {
                Err(Status::aborted("it lost a step").into())
            }
            Err(status) => return Err(status.into()),
        };
        known_name = None;
        result
    };
    server.retry(attempt).await
}

fn response_of(operation: Operation) -> Result<ExecuteResponse> {
    let response = match operation.result {
        Some(operation::Result::Response(response)) => ExecuteResponse::decode(&response.value[..]).ok(),
        Some(operation::Result::Error(status)) => check(Some(status)).map(|()| None)?,
        None => None,
    };
    let response = response.ok_or(Failure::Corrupt("the end of an execution without its result"))?;
    check(response.status.clone())?;
    Ok(response)
}
