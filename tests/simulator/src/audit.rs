//! Looking at the masters from outside, and demanding that all work ends in the calm.

use std::collections::BTreeMap;

use duely_core::{Command, Leader, Now, finished_tasks};
use duely_ledger::Load;
use duely_proto::time::SECOND;
use duely_proto::{DEFAULT, RunId, v1};

use crate::clients::{pause, set_limit};
use crate::world::{Pid, World};

/// How long the calm may last while no attempt starts and no run ends.
const MOST_IDLE: i64 = 45 * SECOND;
/// How long after the last run has ended the workers may hold or owe anything.
const MOST_AFTERMATH: i64 = 15 * SECOND;
/// The spells of the storm, such as a barrier that lands late, are over this long into the calm.
const LAST_ECHO: i64 = 7 * SECOND;
/// How long a run may be "dispatching", once the echoes are over and while nothing else starts.
const MOST_DISPATCHING: i64 = 2 * SECOND;

#[derive(Default)]
pub struct Audit {
    pub is_over: bool,
    /// Since when each run has had no better reason to wait than that it is on its way.
    dispatching: BTreeMap<RunId, i64>,
}

/// Calls every view, and gives each unfinished run's explanation.
pub fn look_at(leader: &Leader, now: Now) -> Vec<(RunId, v1::Explanation)> {
    let state = leader.state();
    leader.workers(DEFAULT, now);
    leader.queues(DEFAULT, now);
    leader.limits(DEFAULT);
    leader.locks(DEFAULT);
    leader.findings(DEFAULT, now);
    state.calendars(DEFAULT);
    state.workload(DEFAULT, 10);
    state.running_attempts(DEFAULT);
    let request = v1::ListJobsRequest { namespace: DEFAULT.into(), ..<_>::default() };
    for job in state.list_jobs(&request, now.wall).jobs {
        let why = leader.why(DEFAULT, &job.name, now).unwrap_or_default();
        check!(!why.sentence.is_empty(), "explained", "job {} has no explanation", job.name);
    }
    let runs = state.find_runs(DEFAULT, &<_>::default(), RunId::MAX, 10_000, now.wall);
    let explain = |id: RunId| {
        let request = v1::ListTasksRequest {
            namespace: DEFAULT.into(),
            id: id.to_string(),
            ..<_>::default()
        };
        let is_shown =
            leader.run(DEFAULT, id, now).is_some() && leader.tasks(&request, now).is_some();
        let why = leader.why(DEFAULT, &request.id, now).unwrap_or_default();
        check!(
            is_shown && !why.cause.is_empty() && !why.sentence.is_empty(),
            "explained",
            "{id} has no explanation"
        );
        (id, why)
    };
    runs.into_iter().map(explain).collect()
}

impl World {
    pub fn audit(&mut self) {
        let is_calm = self.now >= self.weather.calm_from;
        let pause = if is_calm { self.dice.millis(300, 900) } else { self.dice.millis(0, 2_000) };
        self.after(pause, World::audit);
        self.cuts.retain(|cut| cut.until > self.now);
        let mut reasons = Vec::new();
        for (pid, master) in &self.masters {
            let offset = master.node.position().offset;
            match master.node.leader() {
                Some(leader) => reasons = look_at(leader, self.clocks(*pid)),
                None => check!(
                    master.node.hole().is_some()
                        || master.node.state() == self.oracle.state_at(offset),
                    "standby-equals-replay",
                    "master {pid} at {offset} does not have the journal's state there"
                ),
            }
        }
        if is_calm {
            let leader = self.settled_leader();
            leader.into_iter().for_each(|pid| self.clear_the_way(pid));
            self.demand_progress(leader, &reasons);
        }
    }

    /// The one master that believes it leads, if the journal agrees.
    fn settled_leader(&self) -> Option<Pid> {
        let mut terms =
            self.masters.iter().filter_map(|(pid, master)| Some((*pid, master.term.as_ref()?)));
        let (pid, term) = terms.next()?;
        (terms.next().is_none() && term.epoch == self.oracle.epoch()).then_some(pid)
    }

    /// As an operator would: ends the schedules and cycles, and lifts each pause and each limit of zero.
    fn clear_the_way(&mut self, leader: Pid) {
        let began = self.masters[&leader].term.as_ref().map_or(self.now, |term| term.began);
        if self.now < began.max(self.weather.calm_from) + SECOND || self.clients.are_waiting() {
            return;
        }
        if began.max(self.weather.calm_from) < self.oracle.last_commit() - SECOND {
            self.oracle.check_schedules_keep_up(
                self.clocks(leader).wall - (self.now - self.oracle.last_commit()) - SECOND,
            );
        }
        let holds = self.oracle.holds();
        holds.paused_jobs.iter().for_each(|job| self.request(Command::ResumeJob(pause(job))));
        holds
            .paused_queues
            .iter()
            .for_each(|queue| self.request(Command::ResumeQueue(pause(queue))));
        holds.zero_limits.iter().for_each(|limit| self.request(set_limit(limit, None)));
        for job in holds.endless {
            // A job that it follows up with may have been deleted, and an apply would be refused.
            let (schedule, on_success, on_failure, on_finish) = <_>::default();
            self.apply(
                vec![v1::JobSpec { schedule, on_success, on_failure, on_finish, ..job }],
                false,
            );
        }
    }

    fn demand_progress(&mut self, leader: Option<Pid>, reasons: &[(RunId, v1::Explanation)]) {
        let idle = self.now - self.oracle.last_progress.max(self.weather.calm_from);
        let has_work =
            self.oracle.unfinished().next().is_some() || !self.oracle.holds().endless.is_empty();
        let Some(leader) = leader.filter(|_| !has_work) else {
            check!(idle < MOST_IDLE, "all-work-ends", "led by {leader:?}, with {reasons:?}");
            return self.watch_dispatching(reasons, idle);
        };
        let leftover = self.leftover(leader);
        check!(
            idle < MOST_IDLE + MOST_AFTERMATH,
            "nothing-left",
            "{}",
            leftover.unwrap_or_default()
        );
        if leftover.is_none() {
            self.close_the_books(leader);
        }
    }

    fn watch_dispatching(&mut self, reasons: &[(RunId, v1::Explanation)], idle: i64) {
        let is_quiet = self.now > self.weather.calm_from + LAST_ECHO;
        let waiting = reasons.iter().filter(|(_, why)| is_quiet && why.cause == "dispatching");
        let since = |id: &RunId| *self.audit.dispatching.get(id).unwrap_or(&self.now);
        for (id, why) in waiting.clone() {
            let waited = idle.min(self.now - since(id));
            check!(waited < MOST_DISPATCHING, "explained", "{id} has waited {waited} us: {why:?}");
        }
        self.audit.dispatching = waiting.map(|(id, _)| (*id, since(id))).collect();
    }

    /// Whatever is still held, owed or unread, now that every run has ended.
    fn leftover(&mut self, pid: Pid) -> Option<String> {
        self.etcd.expire(self.now);
        let (leader, now) = (self.masters[&pid].node.leader()?, self.clocks(pid));
        let committed = self.oracle.state_at(self.kafka.journal.len() as i64);
        let mut left = Vec::new();
        let mut note = |is_left: bool, what: &dyn std::fmt::Debug| {
            left.extend(is_left.then(|| format!("{what:?}")))
        };
        note(leader.state() != committed, &"the leader's state is not the journal's");
        note(self.clients.are_waiting(), &"a request has had no reply");
        note(committed.submit_offset() != self.kafka.submit.len() as i64, &"`submit` is unread");
        note(committed.results_offset() != self.kafka.results.len() as i64, &"`results` is unread");
        note(committed.items_offset().is_some(), &"items are kept");
        note(!self.oracle.rejects().eq(&self.kafka.rejects), &"a reject is unpublished");
        note(!self.etcd.locks.is_empty(), &self.etcd.locks);
        note(self.workers.len() < self.weather.workers, &"a worker has not come back");
        leader.locks(DEFAULT).iter().for_each(|lock| note(true, lock));
        for limit in leader.limits(DEFAULT) {
            note(limit.running > 0 || limit.waiting > 0, &limit);
        }
        for queue in leader.queues(DEFAULT, now) {
            note(queue.backlog + queue.held + queue.running > 0, &queue);
        }
        for worker in leader.workers(DEFAULT, now) {
            note(worker.state() != v1::WorkerState::Ready, &worker);
        }
        for (pid, worker) in &self.workers {
            note(worker.ledger.load() != Load::default(), &(pid, worker.ledger.load()));
        }
        for group in &self.groups {
            note(group.lag() > 0, &("consumer lag", group.lag()));
        }
        (!left.is_empty()).then(|| left.join(", "))
    }

    fn close_the_books(&mut self, leader: Pid) {
        self.oracle.check_submit_topic(&self.kafka.submit);
        let state = self.masters[&leader].node.state();
        if let Some(ended) = self.dice.any(self.oracle.finished()) {
            finished_tasks(ended, state.identity(), &<_>::default());
        }
        state.job_versions(DEFAULT, "j0");
        self.audit.is_over = true;
    }
}
