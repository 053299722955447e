//! The step reports of a worker that consumes from Kafka, until the leader has committed each.
//!
//! They go over the link and outcomes go through Kafka, so an outcome is held back here while a
//! step of its attempt is on the way. The leader would refuse a step that came second.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::StepReport;
use duely_proto::wire::{ClaimReport, ClaimReports, Report, report};
use prost::Message;

/// The size from which reports go on in another message.
const MESSAGE: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct StepReports {
    last_id: u64,
    /// The current link has had all reports up to this one.
    last_sent: u64,
    uncommitted: BTreeMap<u64, ClaimReport>,
    /// The same, as claim and id.
    by_claim: BTreeSet<(u64, u64)>,
    held: BTreeMap<u64, Report>,
}

impl StepReports {
    pub fn add(&mut self, claim: u64, step: StepReport) {
        self.last_id += 1;
        let (id, kind) = (self.last_id, Some(report::Kind::Step(step)));
        let report = Some(Report { attempt: None, kind });
        self.uncommitted.insert(id, ClaimReport { id, claim, report });
        self.by_claim.insert((claim, id));
    }

    pub fn has(&self, claim: u64) -> bool {
        self.by_claim.range((claim, 0)..=(claim, u64::MAX)).next().is_some()
    }

    /// The claims that have uncommitted steps, each once.
    pub fn claims(&self) -> BTreeSet<u64> {
        self.by_claim.iter().map(|(claim, _)| *claim).collect()
    }

    /// A new link has had none of them.
    pub fn repeat(&mut self) {
        self.last_sent = 0;
    }

    pub fn take_unsent(&mut self) -> Vec<ClaimReports> {
        let (mut batches, mut size) = (Vec::<ClaimReports>::new(), 0);
        for (_, report) in self.uncommitted.range(self.last_sent + 1..) {
            size += report.encoded_len();
            match batches.last_mut() {
                Some(batch) if size <= MESSAGE => batch.reports.push(report.clone()),
                _ => {
                    batches.push(ClaimReports { reports: vec![report.clone()] });
                    size = report.encoded_len();
                }
            }
        }
        self.last_sent = self.last_id;
        batches
    }

    pub fn hold(&mut self, claim: u64, outcome: Report) {
        self.held.insert(claim, outcome);
    }

    /// The claims whose outcomes are held back.
    pub fn held(&self) -> impl ExactSizeIterator<Item = u64> {
        self.held.keys().copied()
    }

    /// Returns the claim and the outcome that waited only for this report.
    pub fn committed(&mut self, id: u64) -> Option<(u64, Report)> {
        let claim = self.uncommitted.remove(&id)?.claim;
        self.by_claim.remove(&(claim, id));
        if self.has(claim) { None } else { self.held.remove_entry(&claim) }
    }

    /// Gives up on the claim's steps, and returns its outcome if that was held back.
    pub fn abandon(&mut self, claim: u64) -> Option<Report> {
        for (_, id) in self.by_claim.extract_if((claim, 0)..=(claim, u64::MAX), |_| true) {
            self.uncommitted.remove(&id);
        }
        self.held.remove(&claim)
    }
}
