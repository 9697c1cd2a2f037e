//! The connections to the servers, what they can do, and requests that are tried again.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prost::Message;
use tokio::sync::{OnceCell, Semaphore};
use tonic::metadata::{BinaryMetadataValue, KeyAndValueRef, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;
use uuid::Uuid;

use crate::Settings;
use crate::api::capabilities_client::CapabilitiesClient;
use crate::api::{self, compressor, digest_function};
use crate::failure::{Failure, Result};
use crate::health::Health;
use crate::settings::{Address, Header};

/// A server that has not said what it can do by then is taken for dead, whatever the timeout.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Well under gRPC's usual limit of 4 MiB on a message. A larger blob is streamed, which shows its progress.
const BATCH_BYTES: usize = 1 << 20;
/// Batches show progress only when they end, so a slow link must not be shared among too many.
pub const BATCHED_BYTES_IN_FLIGHT: usize = 4 * BATCH_BYTES;
pub const LONGEST_MESSAGE: usize = 64 << 20;
/// With HTTP/2's usual window, latency would limit a download.
const WINDOW_BYTES: u32 = 16 << 20;

pub type Connection = InterceptedService<Channel, Headers>;

pub struct Server {
    pub settings: Settings,
    pub health: Arc<Health>,
    pub cache: Connection,
    pub executor: Connection,
    capabilities: OnceCell<Capabilities>,
    pub batched_bytes: Semaphore,
    /// The hashes of blobs that the server has said it holds.
    pub held: Mutex<HashSet<String>>,
    pub downloaded: AtomicU64,
    pub uploaded: Arc<AtomicU64>,
}

pub struct Capabilities {
    pub batch_bytes: usize,
    pub largest_blob: i64,
    pub compresses_streams: bool,
    pub compresses_batches: bool,
    pub accepts_results: bool,
}

#[derive(Clone)]
pub struct Headers(MetadataMap);

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for header in self.0.iter() {
            match header {
                KeyAndValueRef::Ascii(name, value) => request.metadata_mut().append(name, value.clone()),
                KeyAndValueRef::Binary(name, value) => request.metadata_mut().append_bin(name, value.clone()),
            };
        }
        Ok(request)
    }
}

impl Server {
    /// Connects on the first request.
    pub fn new(settings: Settings, tls: &ClientTlsConfig, health: Arc<Health>) -> anyhow::Result<Self> {
        let about = api::RequestMetadata {
            tool_details: Some(api::ToolDetails {
                tool_name: "cukiln".into(),
                tool_version: env!("CARGO_PKG_VERSION").into(),
            }),
            tool_invocation_id: Uuid::new_v4().to_string(),
            ..Default::default()
        };
        let channel = |address: &Address| {
            let endpoint = address.endpoint(tls)?.initial_stream_window_size(WINDOW_BYTES);
            anyhow::Ok(endpoint.initial_connection_window_size(4 * WINDOW_BYTES).connect_lazy())
        };
        let with_headers = |channel: Channel, headers: &[Header]| {
            let mut map = MetadataMap::new();
            let about = BinaryMetadataValue::from_bytes(&about.encode_to_vec());
            map.insert_bin("build.bazel.remote.execution.v2.requestmetadata-bin", about);
            for (name, value) in headers {
                map.append(name, value.clone());
            }
            InterceptedService::new(channel, Headers(map))
        };
        let [cache, executor] = settings.addresses();
        Ok(Self {
            cache: with_headers(channel(cache)?, &settings.cache_headers),
            executor: with_headers(channel(executor)?, &settings.executor_headers),
            settings,
            health,
            capabilities: OnceCell::new(),
            batched_bytes: Semaphore::new(BATCHED_BYTES_IN_FLIGHT),
            held: Mutex::default(),
            downloaded: AtomicU64::default(),
            uploaded: Arc::default(),
        })
    }

    pub fn instance(&self) -> String {
        self.settings.instance.clone()
    }

    pub fn received(&self, bytes: usize) {
        self.downloaded.fetch_add(bytes as u64, Relaxed);
        self.health.moved(bytes);
    }

    /// What to tell of each piece that has been sent.
    pub fn sent(&self) -> impl Fn(usize) + Send + 'static {
        let (uploaded, health) = (self.uploaded.clone(), self.health.clone());
        move |bytes| {
            uploaded.fetch_add(bytes as u64, Relaxed);
            health.moved(bytes);
        }
    }

    /// Makes a request that should be answered soon.
    pub async fn call<T>(&self, request: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let result = self.health.timed(self.retry(request)).await;
        self.health.answered();
        result
    }

    /// Pauses twice as long each time, give or take a fifth so that clients spread out, or as long as the server asks.
    pub async fn retry<T>(&self, mut request: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut pause = FIRST_PAUSE;
        for _ in 0..self.settings.retries {
            let asked = match request().await {
                Err(failure) if failure.is_transient() => failure.status().and_then(Status::get_details_retry_info),
                result => return result,
            };
            let spread = pause.mul_f32(0.8 + 0.4 * f32::from(Uuid::new_v4().as_bytes()[0]) / 255.0);
            let pause_now = spread.max(asked.and_then(|it| it.retry_delay).unwrap_or_default());
            self.health.timed(tokio::time::sleep(pause_now)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        request().await
    }

    pub async fn ask_capabilities(&self, connection: &Connection) -> Result<api::ServerCapabilities> {
        let request = api::GetCapabilitiesRequest { instance_name: self.instance() };
        let ask = async || Ok(CapabilitiesClient::new(connection.clone()).get_capabilities(request.clone()).await?);
        let answer = self.call(ask).await.map_err(|failure| match failure {
            Failure::Evicted => Failure::Unfit("it has no instance by that `remote_instance_name`"),
            failure if failure.code() == Some(Code::Unimplemented) => {
                Failure::Unfit("it does not speak the Remote Execution API")
            }
            failure => failure,
        })?;
        Ok(answer.into_inner())
    }

    pub async fn capabilities(&self) -> Result<&Capabilities> {
        self.capabilities
            .get_or_try_init(async || {
                let answer = tokio::time::timeout(FIRST_ANSWER, self.ask_capabilities(&self.cache)).await;
                self.understand(answer.map_err(|_| Status::unavailable("it does not answer"))??)
            })
            .await
    }

    fn understand(&self, all: api::ServerCapabilities) -> Result<Capabilities> {
        let cache = all.cache_capabilities.ok_or(Failure::Unfit("it has no cache"))?;
        if all.deprecated_api_version.or(all.low_api_version).is_some_and(|oldest| oldest.major > 2) {
            return Err(Failure::Unfit("it no longer speaks version 2 of the Remote Execution API"));
        }
        if !cache.digest_functions.contains(&digest_function::Value::Sha256.into()) {
            return Err(Failure::Unfit("it does not hash with SHA-256"));
        }
        let has_zstd = |offered: &[i32]| self.settings.compresses && offered.contains(&compressor::Value::Zstd.into());
        let limit = |stated: i64| if stated > 0 { stated } else { i64::MAX };
        Ok(Capabilities {
            batch_bytes: limit(cache.max_batch_total_size_bytes).min(BATCH_BYTES as i64) as usize,
            largest_blob: limit(cache.max_cas_blob_size_bytes),
            compresses_streams: has_zstd(&cache.supported_compressors),
            compresses_batches: has_zstd(&cache.supported_batch_update_compressors),
            accepts_results: cache.action_cache_update_capabilities.is_some_and(|it| it.update_enabled),
        })
    }
}
