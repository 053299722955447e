//! The reports that the leader has not confirmed.

use std::collections::BTreeMap;

use duely_proto::time::SECOND;
use duely_proto::wire::{Report, report};

const FIRST_WAIT: i64 = 3 * SECOND;
const LONGEST_WAIT: i64 = 24 * SECOND;
/// Past this many bytes the worker stops claiming, so that the reports stay bounded.
pub(crate) const MAX_BYTES: usize = 64 << 20;
/// What its heartbeats then say.
pub(crate) const TOO_MANY: &str = "too many of its results are unconfirmed";

#[derive(Debug)]
struct Unconfirmed {
    report: Report,
    again_at: i64,
    wait: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Reports {
    by_claim: BTreeMap<u64, Unconfirmed>,
    bytes: usize,
    outgoing: Vec<Report>,
}

fn weight(report: &Report) -> usize {
    let texts = match &report.kind {
        Some(report::Kind::Outcome(outcome)) => {
            let optional = [&outcome.state, &outcome.checkpoint].into_iter().flatten();
            optional.chain([&outcome.error, &outcome.result]).map(String::len).sum()
        }
        _ => 0,
    };
    size_of::<Unconfirmed>() + texts
}

impl Reports {
    pub fn len(&self) -> usize {
        self.by_claim.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn claims(&self) -> impl Iterator<Item = u64> {
        self.by_claim.keys().copied()
    }

    /// Sends the report, in place of any earlier one for the claim.
    pub fn add(&mut self, now: i64, claim: u64, report: Report) {
        self.bytes += weight(&report);
        self.outgoing.push(report.clone());
        let entry = Unconfirmed { report, again_at: now + FIRST_WAIT, wait: FIRST_WAIT };
        if let Some(old) = self.by_claim.insert(claim, entry) {
            self.bytes -= weight(&old.report);
        }
    }

    pub fn confirm(&mut self, claim: u64) {
        if let Some(old) = self.by_claim.remove(&claim) {
            self.bytes -= weight(&old.report);
        }
    }

    pub fn repeat_overdue(&mut self, now: i64) {
        for entry in self.by_claim.values_mut().filter(|entry| entry.again_at <= now) {
            entry.wait = (entry.wait * 2).min(LONGEST_WAIT);
            entry.again_at = now + entry.wait;
            self.outgoing.push(entry.report.clone());
        }
    }

    pub fn take_outgoing(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.outgoing)
    }
}
