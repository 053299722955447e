//! What a leader can be asked.

use duely_proto::RunId;
use duely_proto::v1::{self, ListTasksRequest, ListTasksResponse};

use super::subjects::Leader;
use crate::jobs::ApplyBasis;
use crate::operator::Baseline;
use crate::state::State;
use crate::time::Now;
use crate::view::{HeldRuns, alerts, cluster, findings, keys, runs, why};

impl Leader {
    pub fn epoch(&self) -> u64 {
        self.cx.epoch()
    }

    /// It runs ahead of what is committed.
    pub fn state(&self) -> &State {
        self.cx.state()
    }

    pub fn baseline(&self) -> Baseline {
        Baseline { epoch: self.epoch(), state: self.state().clone() }
    }

    pub fn apply_basis(&self, namespace: &str) -> ApplyBasis {
        ApplyBasis::new(&self.cx, &self.formats, namespace)
    }

    /// Whether jobs of a large apply that is in place still lack their timers and audit entries.
    pub fn is_settling_apply(&self) -> bool {
        self.large_applies.next_settling().is_some()
    }

    /// Whether results are urgent, because they free slots that the fast lane needs.
    pub fn awaits_fast_results(&self) -> bool {
        !self.tasks.running_fast().is_empty()
    }

    /// Explains an unfinished run, given its id, or else a job.
    pub fn why(&self, namespace: &str, subject: &str, now: Now) -> Option<v1::Explanation> {
        why::explain(&self.view(now.into()), namespace, subject)
    }

    /// The worst first. What holds work back on purpose, such as a pause, has the level OK.
    pub fn findings(&self, namespace: &str, now: Now) -> Vec<v1::Finding> {
        findings::findings(&self.view(now.into()), namespace)
    }

    pub fn held_runs(&self, namespace: &str) -> HeldRuns {
        HeldRuns::of(&self.view(self.cx.now()), namespace)
    }

    /// An unfinished run, with its running attempts.
    pub fn run(&self, namespace: &str, id: RunId, now: Now) -> Option<v1::Run> {
        runs::run(&self.view(now.into()), namespace, id)
    }

    /// The tasks of an unfinished run. Only a running task comes with its attempt.
    pub fn tasks(&self, request: &ListTasksRequest, now: Now) -> Option<ListTasksResponse> {
        runs::tasks(&self.view(now.into()), request)
    }

    pub fn workers(&self, namespace: &str, now: Now) -> Vec<v1::Worker> {
        cluster::workers(&self.view(now.into()), namespace)
    }

    /// The queues that are paused, or have had a task or a worker under this leader.
    pub fn queues(&self, namespace: &str, now: Now) -> Vec<v1::Queue> {
        cluster::queues(&self.view(now.into()), namespace)
    }

    pub fn limits(&self, namespace: &str) -> Vec<v1::Limit> {
        cluster::limits(&self.view(self.cx.now()), namespace)
    }

    /// `None` if there is no such job.
    pub fn keys(&self, namespace: &str, job: &str) -> Option<v1::ListKeysResponse> {
        keys::keys(&self.view(self.cx.now()), namespace, job)
    }

    pub fn alerts(&self, namespace: &str) -> v1::ListAlertsResponse {
        alerts::list(&self.cx, namespace)
    }

    pub fn firing_alerts(&self, namespace: &str) -> usize {
        self.cx.alerts().firing(namespace).count()
    }

    pub fn alert_routes(&self, namespace: &str) -> Vec<v1::AlertRouteStatus> {
        alerts::routes(&self.cx, &self.alerts, namespace)
    }

    /// The namespace and name of each route that has a notice to deliver.
    pub fn routes_with_notices(&self) -> Vec<(String, String)> {
        let pages = self.cx.alerts().pages.iter();
        let routes = pages.flat_map(|(name, it)| it.undelivered.keys().map(move |to| (name, to)));
        routes.map(|(namespace, route)| (namespace.clone(), route.clone())).collect()
    }

    pub fn lock_count(&self, namespace: &str) -> usize {
        cluster::held_locks(&self.view(self.cx.now()), namespace).count()
    }

    /// Up to 1,000 of the locks that are held, those with the most waiters first.
    pub fn locks(&self, namespace: &str) -> Vec<v1::Lock> {
        cluster::locks(&self.view(self.cx.now()), namespace)
    }
}
