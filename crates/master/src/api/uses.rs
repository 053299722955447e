//! What one master remembers of tokens, beyond what the journal says.
//!
//! A journal in format 1 has neither uses nor revoked tokens, and a later one has uses coarsely.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use duely_core::Directory;
use tokio::sync::watch;
use tokio::time::Instant;

/// How often the leader is told that a token is in use.
pub(super) const TOLD_EVERY: Duration = Duration::from_secs(60);
/// Past this many, the secrets that the directory no longer has are forgotten.
const MOST_GONE: usize = 10_000;

#[derive(Default)]
struct Known {
    name: String,
    last_us: i64,
    told: Option<Instant>,
}

/// By the hash of the secret.
#[derive(Default)]
pub(super) struct Uses(Mutex<HashMap<Vec<u8>, Known>>);

impl Uses {
    fn all(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Known>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Learns each token's name while it is there.
    pub async fn follow(&self, mut directory: watch::Receiver<Directory>) {
        loop {
            let now = directory.borrow_and_update().clone();
            self.learn(&now);
            if directory.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn learn(&self, directory: &Directory) {
        let mut all = self.all();
        let tokens: HashMap<_, _> = directory.hashed_tokens().collect();
        if all.len() > tokens.len() + MOST_GONE {
            all.retain(|hash, _| tokens.contains_key(&hash[..]));
        }
        for (hash, token) in tokens {
            all.entry(hash.into()).or_default().name.clone_from(&token.name);
        }
    }

    /// Notes a use, and says whether it is time to tell the leader.
    pub fn note(&self, hash: &[u8], name: &str, now_us: i64) -> bool {
        let mut all = self.all();
        let known = all.entry(hash.into()).or_default();
        let is_due = known.told.is_none_or(|told| told.elapsed() >= TOLD_EVERY);
        known.last_us = now_us;
        if is_due {
            (known.name, known.told) = (name.into(), Some(Instant::now()));
        }
        is_due
    }

    /// 0 if it has seen none.
    pub fn last_us(&self, hash: &[u8]) -> i64 {
        self.all().get(hash).map_or(0, |known| known.last_us)
    }

    /// The name of the token that this secret once belonged to.
    pub fn former_name(&self, hash: &[u8]) -> Option<String> {
        self.all().get(hash).map(|known| known.name.clone())
    }
}
