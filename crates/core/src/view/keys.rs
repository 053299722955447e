//! The keys of a job's `concurrency` and `rate`.

use std::collections::BTreeMap;

use duely_proto::v1::{KeyLimit, KeyUsage, ListKeysResponse};

use super::sources::View;
use crate::gates::GateKey;
use crate::turns::Line;

/// How many keys are listed.
const KEYS: usize = 1_000;

pub(crate) fn keys(view: &View, namespace: &str, job: &str) -> Option<ListKeysResponse> {
    let (id, job) = view.state.job_named(namespace, job)?;
    let mut counts = BTreeMap::from_iter(job.key_limits.keys().map(|key| (&**key, (0, 0))));
    for (gate, usage) in view.tasks.gates().of_job(id) {
        let (key, holders) = match gate {
            GateKey::Concurrency(it) => (&it.key, usage.holders.len()),
            GateKey::Rate(it) => (&it.key, 0),
            _ => continue,
        };
        if let Some(key) = key {
            let (running, waiting) = counts.entry(&**key).or_default();
            (*running, *waiting) = (*running + holders, *waiting + usage.waiters.len());
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, (running, waiting))| std::cmp::Reverse((*waiting, *running)));
    let row = |&(key, (running, waiting)): &(&str, (usize, usize))| {
        let blank = || KeyLimit { key: key.into(), ..KeyLimit::default() };
        let limit = Some(job.key_limits.get(key).cloned().unwrap_or_else(blank));
        KeyUsage { limit, running: running as u32, waiting: waiting as u64 }
    };
    Some(ListKeysResponse {
        keys: counts.iter().take(KEYS).map(row).collect(),
        total: counts.len() as u64,
    })
}
