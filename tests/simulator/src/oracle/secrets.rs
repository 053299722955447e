//! A secret's end only ever comes sooner, and no old secret outlives its token.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::Batch;
use duely_proto::store::event::Kind;
use duely_proto::time::Micros;

#[derive(Default)]
pub struct Secrets {
    /// By hash.
    ends: BTreeMap<Vec<u8>, i64>,
    /// The hash of each token's present secret.
    present: BTreeMap<String, Vec<u8>>,
    /// The hash of the secret that each former one now stands for.
    successors: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The former secrets that may still be valid, each with its token's name.
    overlapping: BTreeSet<(String, Vec<u8>)>,
}

impl Secrets {
    pub fn check(&mut self, batch: &Batch) {
        // A batch stays open while the journal is out, so its events can be far later than its time.
        let (mut has_changed, mut now) = (false, batch.time_us);
        for kind in batch.events.iter().flat_map(|event| &event.kind) {
            match kind {
                Kind::TokenPut(stored) => {
                    let token = stored.token.clone().unwrap_or_default();
                    self.set_end(&stored.hash, token.expires.map_or(i64::MAX, |at| at.micros()));
                    self.present.insert(token.name, stored.hash.clone());
                }
                Kind::TokenRevoked(name) => drop(self.present.remove(name)),
                Kind::SecretPut(secret) => {
                    let key = (secret.name.clone(), secret.hash.clone());
                    if secret.successor.is_empty() {
                        self.overlapping.remove(&key);
                        continue;
                    }
                    self.set_end(&secret.hash, secret.ends_us);
                    // With the same successor it only notes a use, which revives nothing.
                    let before = self.successors.insert(key.1.clone(), secret.successor.clone());
                    if before.as_ref() != Some(&secret.successor) {
                        self.overlapping.insert(key);
                    }
                }
                Kind::Audit(entry) => {
                    now = now.max(entry.time.micros());
                    continue;
                }
                _ => continue,
            }
            has_changed = true;
        }
        if !has_changed {
            return;
        }
        self.overlapping.retain(|(_, hash)| self.ends[hash] > now);
        for (name, hash) in &self.overlapping {
            let (end, limit) = (self.ends[hash], self.present.get(name).map(|it| self.ends[it]));
            check!(Some(end) <= limit, "secrets-end", "an old secret of {name} outlives it");
        }
    }

    fn set_end(&mut self, hash: &[u8], end: i64) {
        let earlier = self.ends.insert(hash.into(), end).unwrap_or(i64::MAX);
        check!(end <= earlier, "secrets-end", "an end has moved from {earlier} to {end}");
    }
}
