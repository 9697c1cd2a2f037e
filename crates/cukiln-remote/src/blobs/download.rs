//! Fetches blobs, and checks each against its digest as it arrives.

use std::io::{self, Write};
use std::path::Path;

use bazel_remote_apis::google::bytestream::{ReadRequest, byte_stream_client::ByteStreamClient};
use futures_util::future::{try_join, try_join_all};
use sha2::{Digest as _, Sha256};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::{PIECE_BYTES, in_batches, resource_name, weight};
use crate::api::content_addressable_storage_client::ContentAddressableStorageClient;
use crate::api::{BatchReadBlobsRequest, Digest, compressor};
use crate::failure::{Failure, Result, check};
use crate::server::{LONGEST_MESSAGE, Server};

const MISMATCH: Failure = Failure::Corrupt("a blob that does not match its digest");

impl Server {
    /// Puts each blob in `directory`, under its hash.
    pub async fn download(&self, mut digests: Vec<&Digest>, directory: &Path) -> Result<()> {
        let is_sound = |digest: &&Digest| {
            digest.size_bytes >= 0 && digest.hash.len() == 64 && digest.hash.bytes().all(|it| it.is_ascii_hexdigit())
        };
        if !digests.iter().all(is_sound) {
            return Err(Failure::Corrupt("a digest that is not one of SHA-256"));
        }
        digests.sort_by_key(|digest| &digest.hash);
        digests.dedup_by_key(|digest| &digest.hash);
        for empty in digests.extract_if(.., |digest| digest.size_bytes == 0) {
            Receiver::new(empty, directory, false)?.finish()?;
        }
        let capabilities = self.capabilities().await?;
        let compress = capabilities.compresses_streams;
        let (batches, large) = in_batches(digests, capabilities.batch_bytes, |digest| digest);
        let batches = batches.iter().map(async |(batch, weight)| {
            let _turn = self.batched_bytes.acquire_many(*weight as u32).await;
            self.call(async || self.read_batch(batch, directory, compress).await).await
        });
        let streams =
            large.iter().map(|digest| self.call(async || self.read_stream(digest, directory, compress).await));
        try_join(try_join_all(batches), try_join_all(streams)).await.map(drop)
    }

    async fn read_batch(&self, digests: &[&Digest], directory: &Path, compress: bool) -> Result<()> {
        let request = BatchReadBlobsRequest {
            instance_name: self.instance(),
            digests: digests.iter().copied().cloned().collect(),
            acceptable_compressors: compress.then_some(compressor::Value::Zstd.into()).into_iter().collect(),
            ..Default::default()
        };
        let mut client = ContentAddressableStorageClient::new(self.cache.clone());
        let answers = client.batch_read_blobs(request).await?.into_inner().responses;
        for &digest in digests {
            let answer = answers.iter().find(|it| it.digest.as_ref() == Some(digest)).ok_or(Failure::Evicted)?;
            check(answer.status.clone())?;
            let mut receiver = Receiver::new(digest, directory, answer.compressor() == compressor::Value::Zstd)?;
            receiver.take(&answer.data)?;
            self.received(answer.data.len());
            receiver.finish()?;
        }
        Ok(())
    }

    async fn read_stream(&self, digest: &Digest, directory: &Path, compress: bool) -> Result<()> {
        let resource_name = resource_name(&self.settings.instance, None, compress, digest);
        let mut client = ByteStreamClient::new(self.cache.clone()).max_decoding_message_size(LONGEST_MESSAGE);
        let mut stream = client.read(ReadRequest { resource_name, ..Default::default() }).await?.into_inner();
        let mut receiver = Receiver::new(digest, directory, compress)?;
        while let Some(piece) = stream.message().await? {
            receiver.take(&piece.data)?;
            self.received(piece.data.len());
        }
        receiver.finish()
    }
}

/// Writes one blob. It takes in, and unpacks, little more than the digest promises.
struct Receiver<'d> {
    expected: &'d Digest,
    decoder: Option<Decoder<'static>>,
    file: fs_err::File,
    hasher: Sha256,
    taken: usize,
    written: i64,
}

impl<'d> Receiver<'d> {
    fn new(expected: &'d Digest, directory: &Path, is_compressed: bool) -> io::Result<Self> {
        let file = fs_err::File::create(directory.join(&expected.hash))?;
        let decoder = is_compressed.then(Decoder::new).transpose()?;
        Ok(Self { expected, decoder, file, hasher: Sha256::new(), taken: 0, written: 0 })
    }

    fn take(&mut self, piece: &[u8]) -> Result<()> {
        self.taken += piece.len();
        if self.taken > weight(self.expected) {
            return Err(MISMATCH);
        }
        let Some(mut decoder) = self.decoder.take() else { return self.write(piece) };
        let (mut input, mut buffer) = (InBuffer::around(piece), vec![0; PIECE_BYTES]);
        loop {
            let mut output = OutBuffer::around(&mut buffer[..]);
            decoder.run(&mut input, &mut output).map_err(|_| MISMATCH)?;
            self.write(output.as_slice())?;
            if input.pos() == piece.len() && output.pos() < PIECE_BYTES {
                self.decoder = Some(decoder);
                return Ok(());
            }
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as i64;
        if self.written > self.expected.size_bytes {
            return Err(MISMATCH);
        }
        self.hasher.update(bytes);
        Ok(self.file.write_all(bytes)?)
    }

    fn finish(self) -> Result<()> {
        let found = Digest { hash: hex::encode(self.hasher.finalize()), size_bytes: self.written };
        if found == *self.expected { Ok(()) } else { Err(MISMATCH) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blobs::digest_of;

    fn receive(expected: &[u8], sent: &[u8], is_compressed: bool) -> Result<Vec<u8>> {
        let (digest, directory) = (digest_of(expected), tempfile::tempdir()?);
        let mut receiver = Receiver::new(&digest, directory.path(), is_compressed)?;
        sent.chunks(7).try_for_each(|piece| receiver.take(piece))?;
        receiver.finish()?;
        Ok(fs_err::read(directory.path().join(&digest.hash))?)
    }

    #[test]
    fn only_the_promised_bytes_are_accepted() {
        let blob = b"0123456789".repeat(PIECE_BYTES / 4);
        let packed = |bytes: &[u8]| zstd::encode_all(bytes, 0).unwrap();
        assert!(receive(&blob, &packed(&blob), true).unwrap() == blob);
        assert!(receive(&blob, &[packed(&blob[..9]), packed(&blob[9..])].concat(), true).unwrap() == blob);
        for (sent, is_compressed) in [
            (b"abd".to_vec(), false),
            (b"ab".to_vec(), false),
            (b"abcd".to_vec(), false),
            (b"not zstd at all".to_vec(), true),
            (packed(&blob), true),
        ] {
            assert!(matches!(receive(b"abc", &sent, is_compressed), Err(Failure::Corrupt(_))));
        }
    }
}
