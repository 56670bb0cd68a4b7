//! Holds tokens, renews them ahead of expiry, and lets concurrent callers share one exchange.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use futures::future::{BoxFuture, FutureExt, Shared};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::exchange::{Error, google::Token};

const MOST_TOKENS: usize = 64;
/// A token closer than this to its end is of no use to the caller.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
/// Google's libraries take a token with less time left than this as already stale.
const SHORT: SignedDuration = SignedDuration::from_mins(4);
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
/// Keeps a caller in a tight loop from passing each failure on to Google.
const COOL_DOWN: SignedDuration = SignedDuration::from_secs(1);

type Flight = Shared<BoxFuture<'static, Result<Token, Error>>>;

#[derive(Default)]
struct Slot {
    /// With the time from which to renew it.
    token: Option<(Token, Timestamp)>,
    flight: Option<Flight>,
    failure: Option<(Error, Timestamp)>,
    used: Timestamp,
}

pub struct Cache<K>(Arc<Mutex<HashMap<K, Slot>>>);

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone + Send + 'static> Cache<K> {
    pub async fn get(
        &self,
        key: K,
        fetch: impl FnOnce() -> BoxFuture<'static, Result<Token, Error>>,
    ) -> Result<Token, Error> {
        let now = Timestamp::now();
        let (valid, flight) = {
            let mut slots = self.0.lock();
            if !slots.contains_key(&key) {
                trim(&mut slots, MOST_TOKENS - 1, |slot| slot.token.is_none());
            }
            let slot = slots.entry(key.clone()).or_default();
            slot.used = now;
            let valid = slot.token.clone().filter(|(token, _)| now + MARGIN < token.expires);
            match (valid, &slot.failure) {
                (Some((token, renew_at)), _) if now < renew_at => return Ok(token),
                (valid, Some((error, at))) if now < *at + COOL_DOWN => {
                    return valid.map(|(token, _)| token).ok_or_else(|| error.clone());
                }
                (valid, failure) => {
                    // While Google is failing, nobody who has a token waits for the next try.
                    let wait = failure.is_none() && slot.flight.is_none();
                    (
                        valid.map(|(token, _)| (token, wait)),
                        slot.flight.get_or_insert_with(|| self.launch(key, fetch())).clone(),
                    )
                }
            }
        };
        match valid {
            None => flight.await,
            Some((token, wait)) if wait && now + SHORT > token.expires => {
                Ok(tokio::time::timeout(PATIENCE, flight).await.ok().and_then(Result::ok).unwrap_or(token))
            }
            Some((token, _)) => Ok(token),
        }
    }

    /// It runs to its end even if every caller leaves.
    fn launch(&self, key: K, fetch: BoxFuture<'static, Result<Token, Error>>) -> Flight {
        let slots = self.0.clone();
        let flight = fetch.inspect(move |fetched| {
            let now = Timestamp::now();
            let mut slots = slots.lock();
            if let Some(slot) = slots.get_mut(&key) {
                slot.flight = None;
                slot.failure = fetched.as_ref().err().map(|error| (error.clone(), now));
                if let Ok(token) = fetched {
                    slot.token = Some((token.clone(), now + token.expires.duration_since(now) / 2));
                }
            }
            trim(&mut slots, MOST_TOKENS, |slot| slot.token.is_some());
        });
        let flight = flight.boxed().shared();
        tokio::spawn(flight.clone());
        flight
    }
}

/// Drops the stalest slot of a kind that has more than `most`. Only a token may displace a token,
/// or requests that fail in an outage would push out the tokens that must last through it.
fn trim<K: Hash + Eq + Clone>(slots: &mut HashMap<K, Slot>, most: usize, is_of_kind: fn(&Slot) -> bool) {
    let of_kind = slots.iter().filter(|(_, slot)| is_of_kind(slot));
    if of_kind.clone().count() > most {
        let stalest = of_kind.min_by_key(|(_, slot)| slot.used).map(|(key, _)| key.clone());
        stalest.map(|key| slots.remove(&key));
    }
}
