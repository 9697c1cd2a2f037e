//! Sends the blobs that the server lacks.

use std::io::Read;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::bytestream::{WriteRequest, byte_stream_client::ByteStreamClient};
use futures_util::future::{try_join, try_join_all};

use super::{Blob, PIECE_BYTES, Source, in_batches, resource_name};
use crate::api::content_addressable_storage_client::ContentAddressableStorageClient;
use crate::api::{BatchUpdateBlobsRequest, FindMissingBlobsRequest, batch_update_blobs_request, compressor};
use crate::failure::{Failure, Result, check};
use crate::server::Server;

/// zstd's default.
const LEVEL: i32 = 0;
/// How long to wait for another thread or process that is sending the same file.
const LONGEST_TURN: Duration = Duration::from_secs(300);

impl Server {
    pub async fn upload(&self, blobs: &[Blob]) -> Result<()> {
        let (capabilities, missing) = try_join(self.capabilities(), self.missing(blobs.iter().collect())).await?;
        if missing.iter().any(|blob| blob.digest.size_bytes > capabilities.largest_blob) {
            return Err(Failure::TooLarge);
        }
        let (batches, large) = in_batches(missing, capabilities.batch_bytes, |blob| &blob.digest);
        let batches = batches.iter().map(async |(batch, weight)| {
            let _turn = self.batched_bytes.acquire_many(*weight as u32).await;
            self.call(async || self.write_batch(batch, capabilities.compresses_batches).await).await
        });
        let streams = large.iter().map(|blob| self.write_once(blob, capabilities.compresses_streams));
        try_join(try_join_all(batches), try_join_all(streams)).await.map(drop)
    }

    async fn missing<'b>(&self, mut blobs: Vec<&'b Blob>) -> Result<Vec<&'b Blob>> {
        blobs.sort_by_key(|blob| &blob.digest.hash);
        blobs.dedup_by_key(|blob| &blob.digest.hash);
        blobs.retain(|blob| blob.digest.size_bytes > 0 && !self.held.lock().unwrap().contains(&blob.digest.hash));
        if blobs.is_empty() {
            return Ok(blobs);
        }
        let request = FindMissingBlobsRequest {
            instance_name: self.instance(),
            blob_digests: blobs.iter().map(|blob| blob.digest.clone()).collect(),
            ..Default::default()
        };
        let mut client = ContentAddressableStorageClient::new(self.cache.clone());
        let answer = self.call(async || Ok(client.find_missing_blobs(request.clone()).await?)).await?.into_inner();
        let held = blobs.extract_if(.., |blob| !answer.missing_blob_digests.contains(&blob.digest));
        self.held.lock().unwrap().extend(held.map(|blob| blob.digest.hash.clone()));
        Ok(blobs)
    }

    async fn write_batch(&self, blobs: &[&Blob], compress: bool) -> Result<()> {
        let mut request = BatchUpdateBlobsRequest { instance_name: self.instance(), ..Default::default() };
        for blob in blobs {
            let mut data = Vec::new();
            encoded(blob, compress)?.read_to_end(&mut data)?;
            let compressor = if compress { compressor::Value::Zstd } else { compressor::Value::Identity }.into();
            request.requests.push(batch_update_blobs_request::Request {
                digest: Some(blob.digest.clone()),
                data,
                compressor,
            });
        }
        let bytes = request.requests.iter().map(|it| it.data.len()).sum();
        let answer = ContentAddressableStorageClient::new(self.cache.clone()).batch_update_blobs(request).await?;
        self.sent()(bytes);
        answer.into_inner().responses.into_iter().try_for_each(|it| check(it.status))
    }

    /// The first steps of a build all find the same tool missing. A lock on its file lets one of them send it.
    async fn write_once(&self, blob: &Blob, compress: bool) -> Result<()> {
        let file = if let Source::File(path) = &blob.source { Some(std::fs::File::open(path)?) } else { None };
        let is_taken = |file: &std::fs::File| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock));
        let started = Instant::now();
        while file.as_ref().is_some_and(is_taken) && started.elapsed() < LONGEST_TURN {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        if self.missing(vec![blob]).await?.is_empty() {
            return Ok(());
        }
        self.call(async || self.write_stream(blob, compress).await).await?;
        self.held.lock().unwrap().insert(blob.digest.hash.clone());
        Ok(())
    }

    async fn write_stream(&self, blob: &Blob, compress: bool) -> Result<()> {
        let mut name = resource_name(&self.settings.instance, Some(uuid::Uuid::new_v4()), compress, &blob.digest);
        let (mut reader, sent) = (encoded(blob, compress)?, self.sent());
        let mut next_offset = Some(0);
        let pieces = std::iter::from_fn(move || {
            let (write_offset, mut data) = (next_offset?, Vec::with_capacity(PIECE_BYTES));
            // After an error the stream ends unfinished, and the server refuses it.
            reader.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut data).ok()?;
            let finish_write = data.len() < PIECE_BYTES;
            next_offset = (!finish_write).then_some(write_offset + data.len() as i64);
            sent(data.len());
            Some(WriteRequest { resource_name: std::mem::take(&mut name), write_offset, finish_write, data })
        });
        let answer = ByteStreamClient::new(self.cache.clone()).write(futures_util::stream::iter(pieces)).await?;
        // For a compressed blob the size is that of the stream, or -1 if another client was quicker.
        match compress || answer.into_inner().committed_size == blob.digest.size_bytes {
            true => Ok(()),
            false => Err(tonic::Status::aborted("it kept only part of a blob").into()),
        }
    }
}

fn encoded(blob: &Blob, compress: bool) -> std::io::Result<Box<dyn Read + Send>> {
    Ok(if compress { Box::new(zstd::stream::read::Encoder::new(blob.open()?, LEVEL)?) } else { blob.open()? })
}
