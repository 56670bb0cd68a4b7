//! Keeps bodies within limits on size, time, and the memory of all of them together.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, Bytes, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};

use super::connections::READ_TIME;

/// An object can have 3 MiB, and the review of an update holds two.
const MOST_BYTES: usize = 8 << 20;
/// Most pods are smaller, and never wait for the budget.
const SMALL: usize = 32 << 10;
const BUDGET_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the request is larger than podvisa's limit of 8 MiB")]
    TooLarge,
    #[error("the request did not arrive within 10 s")]
    TooSlow,
    #[error("podvisa is holding too many large requests; try again")]
    Busy,
    #[error("the request is cut short or is not UTF-8")]
    Malformed,
}

impl Error {
    /// The status, and the metric's label.
    pub fn class(&self) -> (StatusCode, &'static str) {
        match self {
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::Malformed => (StatusCode::BAD_REQUEST, "malformed"),
        }
    }
}

/// The bytes that large bodies may hold at once.
pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(2 * MOST_BYTES).into())
    }
}

impl Budget {
    /// A small pod can have a large patch, which stays in memory for as long as the caller does not read it.
    pub fn hold(&self, answer: Vec<u8>) -> Result<Bytes, Error> {
        struct Held {
            bytes: Vec<u8>,
            _permit: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        if answer.len() <= SMALL {
            return Ok(answer.into());
        }
        let size = u32::try_from(answer.len()).map_err(|_| Error::Busy)?;
        let _permit = self.0.clone().try_acquire_many_owned(size).map_err(|_| Error::Busy)?;
        Ok(Bytes::from_owner(Held { bytes: answer, _permit }))
    }

    /// The permit must live as long as the text.
    pub async fn read(&self, mut body: Body) -> Result<(String, Option<SemaphorePermit<'_>>), Error> {
        let read = timeout(READ_TIME, self.collect(&mut body)).await.unwrap_or(Err(Error::TooSlow));
        if matches!(read, Err(Error::TooLarge | Error::Busy)) {
            // Closing on unread bytes resets the connection, and the client would never see why.
            tokio::spawn(timeout(BUDGET_WAIT, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        read
    }

    async fn collect(&self, body: &mut Body) -> Result<(String, Option<SemaphorePermit<'_>>), Error> {
        let declared = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        if declared > Some(MOST_BYTES) {
            return Err(Error::TooLarge);
        }
        let (mut bytes, mut permit) = (Vec::with_capacity(declared.unwrap_or(0).min(SMALL)), None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Error::Malformed)?.into_data() else { continue };
            let size = bytes.len() + data.len();
            if size > MOST_BYTES {
                return Err(Error::TooLarge);
            }
            if size > SMALL && permit.is_none() {
                let whole = declared.unwrap_or(MOST_BYTES);
                let granted = timeout(BUDGET_WAIT, self.0.acquire_many(whole as u32)).await;
                permit = Some(granted.ok().and_then(Result::ok).ok_or(Error::Busy)?);
                bytes.reserve_exact(whole.saturating_sub(bytes.len()));
            }
            bytes.extend_from_slice(&data);
        }
        Ok((String::from_utf8(bytes).map_err(|_| Error::Malformed)?, permit))
    }
}
