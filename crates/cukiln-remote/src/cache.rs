//! The action cache.

use std::sync::Arc;

use cukiln_engine::{Artifact, Outcome, Store};
use futures_util::future::try_join;

use crate::action::Action;
use crate::api::action_cache_client::ActionCacheClient;
use crate::api::{ActionResult, Digest, GetActionResultRequest, UpdateActionResultRequest};
use crate::blobs::digest_of;
use crate::failure::{Failure, Result};
use crate::server::{LONGEST_MESSAGE, Server};

impl Server {
    fn action_cache(&self) -> ActionCacheClient<crate::server::Connection> {
        ActionCacheClient::new(self.cache.clone()).max_decoding_message_size(LONGEST_MESSAGE)
    }

    pub async fn look_up(&self, action: &Action, store: &Store) -> Result<Option<Outcome>> {
        let request = GetActionResultRequest {
            instance_name: self.instance(),
            action_digest: action.digest(),
            inline_stdout: true,
            inline_stderr: true,
            ..Default::default()
        };
        let lookup = self.call(async || match self.action_cache().get_action_result(request.clone()).await {
            Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
            answer => Ok(Some(answer?.into_inner())),
        });
        // Side by side, which saves each process of a launcher a round trip.
        match try_join(self.capabilities(), lookup).await?.1.filter(|result| result.exit_code == 0) {
            Some(result) => Ok(Some(self.fetch(action, &result, store).await?)),
            None => Ok(None),
        }
    }

    /// The outcome that the result of a successful run describes.
    pub async fn fetch(&self, action: &Action, result: &ActionResult, store: &Store) -> Result<Outcome> {
        let no_digest = Digest::default();
        let files = result.output_files.iter().filter_map(|file| {
            Some((action.name_of(&file.path)?, file.digest.as_ref().unwrap_or(&no_digest), file.is_executable))
        });
        let files: Vec<_> = files.collect();
        let texts = [(&result.stdout_raw, &result.stdout_digest), (&result.stderr_raw, &result.stderr_digest)];
        self.received(result.stdout_raw.len() + result.stderr_raw.len());
        // Some servers write a digest with no hash for no text.
        let [stdout, stderr] = texts
            .map(|(inlined, digest)| digest.as_ref().filter(|it| it.size_bytes != 0 && **it != digest_of(inlined)));
        if stdout.into_iter().chain(stderr).any(|digest| digest.size_bytes > LONGEST_MESSAGE as i64) {
            return Err(Failure::TooLarge);
        }
        let scratch = Arc::new(store.scratch()?);
        self.download(files.iter().map(|file| file.1).chain(stdout).chain(stderr).collect(), scratch.path()).await?;
        let text = |fetched: Option<&Digest>, inlined: &[u8]| {
            fetched.map_or_else(|| Ok(inlined.to_vec()), |digest| fs_err::read(scratch.path().join(&digest.hash)))
        };
        let (stdout, stderr) = (text(stdout, &result.stdout_raw)?, text(stderr, &result.stderr_raw)?);
        let mut outcome = Outcome { stdout, stderr, ..Outcome::default() };
        for (name, digest, executable) in files {
            outcome.outputs.insert(name, Artifact::in_scratch(&scratch, &digest.hash, executable)?);
        }
        action.check(result, &outcome)?;
        Ok(outcome)
    }

    pub async fn store(&self, action: Action, outcome: &Outcome) -> Result<()> {
        if !self.capabilities().await?.accepts_results {
            return Err(Failure::Unfit("it does not let this user write to its cache"));
        }
        let action_digest = action.digest();
        let (result, blobs) = action.into_result(outcome)?;
        self.upload(&blobs).await?;
        let request = UpdateActionResultRequest {
            instance_name: self.instance(),
            action_digest,
            action_result: Some(result),
            ..Default::default()
        };
        self.call(async || Ok(self.action_cache().update_action_result(request.clone()).await?)).await.map(drop)
    }
}
