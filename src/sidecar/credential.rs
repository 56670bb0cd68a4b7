//! Waits for a relay's credential, and says why there is none.

use tokio::time::{Instant, timeout_at};

use crate::signin::exchange::Error;

#[derive(Debug, thiserror::Error)]
#[error("cannot get a credential: {why}")]
pub struct NoCredential {
    why: String,
    pub is_transient: bool,
}

/// `work` is a call of the relay's signer.
pub async fn ask<T>(end: Instant, work: impl Future<Output = Result<T, Error>>) -> Result<T, NoCredential> {
    let slow =
        |_| NoCredential { why: "the token service did not answer in time".into(), is_transient: true };
    timeout_at(end, work)
        .await
        .map_err(slow)?
        .map_err(|error| NoCredential { why: error.explained(), is_transient: error.is_transient() })
}
