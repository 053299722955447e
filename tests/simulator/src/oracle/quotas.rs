//! Quotas bind every way of making a run, but for schedules and one alert for each run that
//! fails or is late.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::RunExtras;
use duely_proto::v1::{Namespace, RunState, Trigger};
use prost::Message;

#[derive(Default)]
pub struct Quotas {
    /// The limit of the whole partition.
    max_pending_runs: u64,
    namespace: Namespace,
    /// What each unfinished run counts for.
    bytes: BTreeMap<u64, u64>,
    /// The failed or late runs whose alert has not been created.
    alerts_due: BTreeSet<u64>,
}

impl Quotas {
    pub fn new(max_pending_runs: u64) -> Quotas {
        Quotas { max_pending_runs, ..Quotas::default() }
    }

    pub fn set(&mut self, namespace: Namespace) {
        self.namespace = namespace;
    }

    /// Whether a quota could leave no room for an event.
    pub fn may_refuse(&self, adds_a_run: bool) -> bool {
        let is_reached = |most: u64| most != 0 && self.bytes.len() as u64 >= most;
        let is_full =
            is_reached(self.max_pending_runs) || is_reached(self.namespace.max_pending_runs);
        (adds_a_run && is_full) || self.namespace.max_pending_bytes() != 0
    }

    pub fn may_slow_runs(&self) -> bool {
        self.namespace.max_submit_rate != 0
    }

    /// The run is late.
    pub fn allow_alert(&mut self, id: u64) {
        self.alerts_due.insert(id);
    }

    pub fn run_resized(&mut self, id: u64, extras: &RunExtras) {
        self.bytes.insert(id, extras.encoded_len() as u64);
    }

    pub fn run_ended(&mut self, id: u64, state: RunState) {
        self.bytes.remove(&id);
        self.alerts_due.remove(&id);
        self.alerts_due.extend(matches!(state, RunState::Failed | RunState::Missed).then_some(id));
    }

    pub fn run_created(&mut self, id: u64, trigger: Trigger, extras: &RunExtras) {
        let is_exempt = match trigger {
            Trigger::Schedule => true,
            Trigger::FollowUp => self.alerts_due.remove(&extras.parent),
            _ => false,
        };
        self.add_pending(id, extras.encoded_len() as u64, is_exempt);
    }

    /// A run that is marked as a whole is reopened only to end again.
    pub fn run_reopened(&mut self, id: u64, extras: Option<&RunExtras>, is_marked: bool) {
        let bytes = extras.map_or(0, RunExtras::encoded_len) as u64;
        self.add_pending(id, bytes, is_marked);
    }

    fn add_pending(&mut self, id: u64, own_bytes: u64, is_exempt: bool) {
        let Quotas { max_pending_runs, namespace, bytes: pending, .. } = self;
        pending.insert(id, own_bytes);
        let (runs, bytes) = (pending.len() as u64, pending.values().sum::<u64>());
        let within = |used: u64, most: u64| is_exempt || most == 0 || used <= most;
        let has_room = within(runs, *max_pending_runs)
            && within(runs, namespace.max_pending_runs)
            && (own_bytes == 0 || within(bytes, namespace.max_pending_bytes()));
        check!(has_room, "bounded", "r-{id} makes {runs} runs of {bytes} bytes, past a quota");
    }
}
