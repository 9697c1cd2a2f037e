//! A strict server in memory, which misbehaves on request.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2::*;
use bazel_remote_apis::google::bytestream::{ReadRequest, ReadResponse, WriteRequest, WriteResponse};
use bazel_remote_apis::google::longrunning::{Operation, operation};
use bazel_remote_apis::google::protobuf::Any;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use sha2::{Digest as _, Sha256};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::server::{ServerTlsConfig, TcpIncoming};
use tonic::{Status, Streaming};

pub const INSTANCE: &str = "team/main";
pub const BATCH_BYTES: usize = 10_000;
const ZSTD: i32 = compressor::Value::Zstd as i32;

#[derive(Default)]
pub struct State {
    pub blobs: HashMap<String, Vec<u8>>,
    pub results: HashMap<String, ActionResult>,
    /// Each request's method and headers.
    pub calls: Vec<(String, http::HeaderMap)>,
    /// For a method, what its next calls fail with.
    pub faults: HashMap<&'static str, VecDeque<Status>>,
    pub delay: Duration,
    pub offers_zstd: bool,
    pub is_read_only: bool,
    /// The bytes of blobs, as they travelled.
    pub bytes_received: usize,
    pub bytes_sent: usize,
    pub worker: Worker,
    pub executed: Option<(Action, Command)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Worker {
    #[default]
    Works,
    /// The stream of `Execute` ends before the operation does.
    HangsUp,
    LosesAllBlobsOnce,
    Fails,
    WritesNothing,
    NeverStarts,
}

pub struct Mock {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

impl Mock {
    pub fn start(tls: Option<ServerTlsConfig>) -> Self {
        let (runtime, state) = (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<State>>::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, shared) = (listener.local_addr().unwrap().port(), state.clone());
        let server = tls.into_iter().fold(tonic::transport::Server::builder(), |it, tls| it.tls_config(tls).unwrap());
        let service = tower::service_fn(move |request| route(shared.clone(), request));
        runtime.spawn(server.serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))));
        Self { port, state, _runtime: runtime }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn calls(&self, method: &str) -> usize {
        self.state().calls.iter().filter(|(called, _)| called == method).count()
    }

    pub fn fail(&self, method: &'static str, statuses: impl IntoIterator<Item = Status>) {
        self.state().faults.entry(method).or_default().extend(statuses);
    }
}

async fn route(state: Arc<Mutex<State>>, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let (delay, fault) = {
        let mut state = state.lock().unwrap();
        state.calls.push((method.clone(), request.headers().clone()));
        (state.delay, state.faults.get_mut(&*method).and_then(VecDeque::pop_front))
    };
    tokio::time::sleep(delay).await;
    Ok(match (fault, &*method) {
        (Some(fault), _) => fault.into_http(),
        (_, "GetCapabilities") => answer(state, request, State::capabilities).await,
        (_, "GetActionResult") => answer(state, request, State::get_result).await,
        (_, "UpdateActionResult") => answer(state, request, State::update_result).await,
        (_, "FindMissingBlobs") => answer(state, request, State::find_missing).await,
        (_, "BatchUpdateBlobs") => answer(state, request, State::batch_update).await,
        (_, "BatchReadBlobs") => answer(state, request, State::batch_read).await,
        (_, "Write") => answer(state, request, State::write).await,
        (_, "Read") => answer(state, request, State::read).await,
        (_, "Execute") => answer(state, request, State::execute).await,
        (_, "WaitExecution") => answer(state, request, State::wait).await,
        _ => Status::unimplemented(method).into_http(),
    })
}

type Answer<R> = Result<Vec<R>, Status>;

/// On the wire, every kind of call is a list of messages each way. An empty answer stands for one that never comes.
async fn answer<Q: Message + Default + 'static, R: Message + 'static>(
    state: Arc<Mutex<State>>,
    request: http::Request<Body>,
    method: fn(&mut State, &[Q]) -> Answer<R>,
) -> http::Response<Body> {
    let service = tower::service_fn(move |request: tonic::Request<Streaming<Q>>| {
        let state = state.clone();
        async move {
            let messages: Vec<Q> = request.into_inner().try_collect().await?;
            let answers = method(&mut state.lock().unwrap(), &messages)?;
            let silence = stream::pending().take(answers.is_empty().into());
            Ok(tonic::Response::new(stream::iter(answers).chain(silence).map(Ok)))
        }
    });
    tonic::server::Grpc::new(tonic_prost::ProstCodec::<R, Q>::default()).streaming(service, request).await
}

fn require(holds: bool, rule: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(rule)) }
}

fn digest_of(bytes: &[u8]) -> Digest {
    Digest { hash: hex::encode(Sha256::digest(bytes)), size_bytes: bytes.len() as i64 }
}

/// Whether the stream is compressed, and its blob's hash.
fn parse_resource(name: &str, is_upload: bool) -> Result<(bool, &str), Status> {
    let parts: Vec<_> = name.strip_prefix(INSTANCE).unwrap_or_default().split('/').collect();
    match (&parts[..], is_upload) {
        (["", "uploads", _, "blobs", hash, _], true) | (["", "blobs", hash, _], false) => Ok((false, hash)),
        (["", "uploads", _, "compressed-blobs", "zstd", hash, _], true)
        | (["", "compressed-blobs", "zstd", hash, _], false) => Ok((true, hash)),
        _ => Err(Status::invalid_argument(name)),
    }
}

impl State {
    fn take_in(&mut self, hash: &str, data: &[u8], is_compressed: bool) -> Result<i64, Status> {
        require(self.offers_zstd || !is_compressed, "zstd was not offered")?;
        self.bytes_received += data.len();
        let blob = if is_compressed { zstd::decode_all(data)? } else { data.to_vec() };
        require(digest_of(&blob).hash == hash, "the digest is wrong")?;
        self.blobs.insert(hash.into(), blob);
        Ok(if is_compressed { -1 } else { data.len() as i64 })
    }

    fn give_out(&mut self, hash: &str, is_compressed: bool) -> Result<Vec<u8>, Status> {
        require(self.offers_zstd || !is_compressed, "zstd was not offered")?;
        let blob = self.blobs.get(hash).ok_or_else(|| Status::not_found(hash))?;
        let data = if is_compressed { zstd::encode_all(&blob[..], 0)? } else { blob.clone() };
        self.bytes_sent += data.len();
        Ok(data)
    }

    fn message<M: Message + Default>(&self, digest: &Option<Digest>) -> Result<M, Status> {
        let Some(digest) = digest.as_ref().filter(|it| it.size_bytes > 0) else { return Ok(M::default()) };
        let blob = self.blobs.get(&digest.hash);
        Ok(M::decode(&blob.ok_or_else(|| Status::failed_precondition("a blob is missing"))?[..]).unwrap())
    }

    fn capabilities(&mut self, asked: &[GetCapabilitiesRequest]) -> Answer<ServerCapabilities> {
        require(asked[0].instance_name == INSTANCE, "no such instance")?;
        let compressors = Vec::from_iter(self.offers_zstd.then_some(ZSTD));
        let cache = CacheCapabilities {
            digest_functions: vec![digest_function::Value::Sha256.into()],
            action_cache_update_capabilities: Some(ActionCacheUpdateCapabilities {
                update_enabled: !self.is_read_only,
            }),
            max_batch_total_size_bytes: BATCH_BYTES as i64,
            supported_compressors: compressors.clone(),
            supported_batch_update_compressors: compressors,
            ..Default::default()
        };
        let execution_capabilities = Some(ExecutionCapabilities { exec_enabled: true, ..Default::default() });
        Ok(vec![ServerCapabilities { cache_capabilities: Some(cache), execution_capabilities, ..Default::default() }])
    }

    fn get_result(&mut self, asked: &[GetActionResultRequest]) -> Answer<ActionResult> {
        require(asked[0].instance_name == INSTANCE, "no such instance")?;
        let result = self.results.get(&asked[0].action_digest.as_ref().unwrap().hash);
        let mut result = result.cloned().ok_or_else(|| Status::not_found("no such result"))?;
        let stdout = result.stdout_digest.as_ref().and_then(|it| self.blobs.get(&it.hash));
        result.stdout_raw = stdout.cloned().unwrap_or_default();
        Ok(vec![result])
    }

    fn update_result(&mut self, asked: &[UpdateActionResultRequest]) -> Answer<ActionResult> {
        let result = asked[0].action_result.clone().unwrap();
        self.message::<Command>(&self.message::<Action>(&asked[0].action_digest)?.command_digest)?;
        for file in &result.output_files {
            let digest = file.digest.as_ref().unwrap();
            require(digest.size_bytes == 0 || self.blobs.contains_key(&digest.hash), "an output is missing")?;
            require(!file.path.split('/').any(|part| ["", ".."].contains(&part)), "a path is not relative")?;
        }
        self.results.insert(asked[0].action_digest.clone().unwrap().hash, result.clone());
        Ok(vec![result])
    }

    fn find_missing(&mut self, asked: &[FindMissingBlobsRequest]) -> Answer<FindMissingBlobsResponse> {
        let missing = asked[0].blob_digests.iter().filter(|it| !self.blobs.contains_key(&it.hash));
        Ok(vec![FindMissingBlobsResponse { missing_blob_digests: missing.cloned().collect() }])
    }

    fn batch_update(&mut self, asked: &[BatchUpdateBlobsRequest]) -> Answer<BatchUpdateBlobsResponse> {
        require(asked[0].encoded_len() <= BATCH_BYTES, "the batch is too large")?;
        for blob in &asked[0].requests {
            self.take_in(&blob.digest.as_ref().unwrap().hash, &blob.data, blob.compressor == ZSTD)?;
        }
        Ok(vec![BatchUpdateBlobsResponse::default()])
    }

    fn batch_read(&mut self, asked: &[BatchReadBlobsRequest]) -> Answer<BatchReadBlobsResponse> {
        require(asked[0].digests.iter().map(|it| it.size_bytes as usize).sum::<usize>() <= BATCH_BYTES, "too large")?;
        let compressor = asked[0].acceptable_compressors.first().copied().unwrap_or_default();
        let read = |digest: &Digest| {
            let data = self.give_out(&digest.hash, compressor == ZSTD);
            let code = data.as_ref().map_or_else(|status| status.code().into(), |_| 0);
            let status = Some(bazel_remote_apis::google::rpc::Status { code, ..Default::default() });
            let (digest, data) = (Some(digest.clone()), data.unwrap_or_default());
            batch_read_blobs_response::Response { digest, data, compressor, status }
        };
        Ok(vec![BatchReadBlobsResponse { responses: asked[0].digests.iter().rev().map(read).collect() }])
    }

    fn write(&mut self, pieces: &[WriteRequest]) -> Answer<WriteResponse> {
        let (is_compressed, hash) = parse_resource(&pieces[0].resource_name, true)?;
        let mut data = Vec::new();
        for (index, piece) in pieces.iter().enumerate() {
            require(piece.write_offset == data.len() as i64, "the offset is wrong")?;
            require(piece.finish_write == (index + 1 == pieces.len()), "only the last piece finishes")?;
            data.extend(&piece.data);
        }
        Ok(vec![WriteResponse { committed_size: self.take_in(hash, &data, is_compressed)? }])
    }

    fn read(&mut self, asked: &[ReadRequest]) -> Answer<ReadResponse> {
        let (is_compressed, hash) = parse_resource(&asked[0].resource_name, false)?;
        Ok(self.give_out(hash, is_compressed)?.chunks(5000).map(|it| ReadResponse { data: it.to_vec() }).collect())
    }

    fn execute(&mut self, asked: &[ExecuteRequest]) -> Answer<Operation> {
        if self.worker == Worker::LosesAllBlobsOnce {
            self.worker = Worker::Works;
            self.blobs.clear();
        }
        let action: Action = self.message(&asked[0].action_digest)?;
        for directory in self.message::<Directory>(&action.input_root_digest)?.directories {
            for file in self.message::<Directory>(&directory.digest)?.files {
                require(self.blobs.contains_key(&file.digest.unwrap().hash), "an input is missing")?;
            }
        }
        self.executed = Some((action.clone(), self.message(&action.command_digest)?));
        match self.worker {
            Worker::NeverStarts => Ok(Vec::new()),
            Worker::HangsUp => Ok(vec![Operation { name: "the operation".into(), ..Default::default() }]),
            _ => Ok(vec![self.finished()]),
        }
    }

    fn wait(&mut self, asked: &[WaitExecutionRequest]) -> Answer<Operation> {
        require(asked[0].name == "the operation", "no such operation")?;
        Ok(vec![self.finished()])
    }

    fn finished(&mut self) -> Operation {
        let (digest, paths) = (digest_of(b"worker"), self.executed.clone().unwrap().1.output_paths);
        self.blobs.insert(digest.hash.clone(), b"worker".into());
        let files =
            paths.into_iter().map(|path| OutputFile { path, digest: Some(digest.clone()), ..Default::default() });
        let result = ActionResult {
            exit_code: (self.worker == Worker::Fails).into(),
            output_files: files.filter(|_| self.worker != Worker::WritesNothing).collect(),
            ..Default::default()
        };
        let value = ExecuteResponse { result: Some(result), ..Default::default() }.encode_to_vec();
        let response = operation::Result::Response(Any { value, ..Default::default() });
        Operation { done: true, result: Some(response), ..Default::default() }
    }
}
