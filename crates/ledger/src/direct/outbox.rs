//! What is to be sent, and the reports that are kept until they are committed.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::{FromWorker, Report, WorkerMessage, report, worker_message};
use prost::Message;

use crate::reports::MAX_BYTES;

/// The size from which what is ready goes on in another gRPC message.
const MESSAGE: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    last_id: u64,
    /// The current stream has had its welcome, and so may carry claims and reports.
    pub welcomed: bool,
    ready: Vec<WorkerMessage>,
    reports: BTreeMap<u64, Report>,
    bytes: usize,
    /// The id of each claim's uncommitted checkpoint.
    checkpoints: BTreeMap<u64, u64>,
    /// The reports that end their claims.
    endings: BTreeSet<u64>,
}

fn weight(report: &Report) -> usize {
    size_of::<Report>() + report.encoded_len()
}

impl Outbox {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn send(&mut self, kind: worker_message::Kind) {
        self.ready.push(WorkerMessage { kind: Some(kind) });
    }

    pub fn stream_ended(&mut self) {
        self.welcomed = false;
        self.ready.clear();
    }

    pub fn take(&mut self) -> Vec<FromWorker> {
        let (mut batches, mut size) = (Vec::<FromWorker>::new(), 0);
        for message in self.ready.drain(..) {
            let length = message.encoded_len();
            size += length;
            match batches.last_mut() {
                Some(batch) if size <= MESSAGE => batch.messages.push(message),
                _ => {
                    batches.push(FromWorker { messages: vec![message] });
                    size = length;
                }
            }
        }
        batches
    }

    /// Reports something of a claim that goes on, and returns the report's id.
    pub fn report(&mut self, claim: u64, kind: report::Kind) -> u64 {
        let id = self.next_id();
        if matches!(kind, report::Kind::Checkpoint(_))
            && let Some(older) = self.checkpoints.insert(claim, id)
        {
            self.forget(older);
        }
        let report = Report { id, claim, kind: Some(kind) };
        self.bytes += weight(&report);
        if self.welcomed {
            self.send(worker_message::Kind::Report(report.clone()));
        }
        self.reports.insert(id, report);
        id
    }

    pub fn report_end(&mut self, claim: u64, kind: report::Kind) {
        let id = self.report(claim, kind);
        self.endings.insert(id);
    }

    /// Returns the report, if it was still kept.
    pub fn forget(&mut self, id: u64) -> Option<Report> {
        let report = self.reports.remove(&id)?;
        self.bytes -= weight(&report);
        self.endings.remove(&id);
        if self.checkpoints.get(&report.claim) == Some(&id) {
            self.checkpoints.remove(&report.claim);
        }
        Some(report)
    }

    pub fn repeat_reports(&mut self) {
        for report in self.reports.values().cloned().collect::<Vec<_>>() {
            self.send(worker_message::Kind::Report(report));
        }
    }

    /// The claims whose ends are reported and not committed.
    pub fn ended_claims(&self) -> impl ExactSizeIterator<Item = u64> {
        self.endings.iter().map(|id| self.reports[id].claim)
    }

    pub fn uncommitted(&self) -> usize {
        self.reports.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }
}
