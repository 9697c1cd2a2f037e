//! Turns the texts that the tools have accepted into proofs.
//!
//! A compile with nothing proven can drop nothing. So the first one only leaves its text behind, and the next one, which
//! gains from it, pays for reading it.

use anyhow::Result;
use cukiln_engine::{Artifact, Key};
use cukiln_slice::ProvenSlice;

use super::Pipeline;
use crate::Role;
use crate::proofs::Proofs;

impl Pipeline<'_> {
    /// What has been proven for the tools and the flags of some commands.
    pub(super) fn proofs(&self, indices: &[usize]) -> Result<Proofs> {
        let mut proofs = Proofs::load(self.engine, self.proofs_key(indices)?);
        self.read_first_text(&mut proofs)?;
        Ok(proofs)
    }

    /// Whether the host pass can expect to be sliced.
    pub(super) fn has_host_proofs(&self) -> Result<bool> {
        let Some((cudafe, compile)) = self.plan.index_of(Role::Cudafe).zip(self.plan.index_of(Role::HostCompile))
        else {
            return Ok(false);
        };
        Ok(Proofs::stored(self.engine, &self.proofs_key(&[cudafe, compile])?).are_at_hand(self.engine))
    }

    /// Records that the tools accepted a slice of `whole`, which is all of it if `proofs` was empty.
    pub(super) fn prove(&self, proofs: &Proofs, slice: &ProvenSlice, whole: &Artifact, messages: &str) -> Result<()> {
        if !proofs.is_empty() {
            proofs.add(self.engine, &slice.unproven, messages);
            return Ok(());
        }
        let mut by_now = proofs.reload(self.engine);
        self.read_first_text(&mut by_now)?;
        if by_now.is_empty() {
            proofs.keep_first_text(self.engine, whole, messages);
            return Ok(());
        }
        self.prove_text(proofs, whole, messages)
    }

    fn read_first_text(&self, proofs: &mut Proofs) -> Result<()> {
        if let Some((text, messages)) = proofs.unread_first_text(self.engine) {
            self.prove_text(proofs, &text, &messages)?;
            *proofs = proofs.reload(self.engine);
        }
        Ok(())
    }

    fn prove_text(&self, proofs: &Proofs, text: &Artifact, messages: &str) -> Result<()> {
        let Some(libraries) = &self.libraries else { return Ok(()) };
        self.scan(self.subject, text.size()?, || {
            let declarations = cukiln_slice::library_declarations(&text.read()?, &libraries.classifier());
            proofs.add(self.engine, &declarations, messages);
            Ok(())
        })
    }

    fn proofs_key(&self, indices: &[usize]) -> Result<Key> {
        let mut key = crate::environment_key(self.engine, "proven declarations")?;
        for tool in self.host.compile_tools.iter().chain(indices.iter().map(|&index| &self.programs[index])) {
            key = key.digest(&self.engine.tool_digest(tool)?);
        }
        Ok(Proofs::key(key, &indices.iter().map(|&index| &self.plan.commands[index]).collect::<Vec<_>>()))
    }
}
