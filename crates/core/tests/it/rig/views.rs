//! What users are shown: the leader's views, and what history would read from the journal.

use std::collections::BTreeMap;

use duely_core::{Command, Leader, State};
use duely_proto::fence::{Fence, Read};
use duely_proto::store::{RunEnded, event};
use duely_proto::time::Micros;
use duely_proto::wire::Grant;
use duely_proto::{DEFAULT, RunId, limits, v1};

use super::Rig;

impl Rig {
    fn leader(&self) -> &Leader {
        self.node.leader().expect("this master to lead")
    }

    pub fn stored(&self) -> &State {
        self.node.state()
    }

    /// The epoch that this master leads, if it does.
    pub fn epoch(&self) -> Option<u64> {
        self.node.leader().map(Leader::epoch)
    }

    pub fn format(&self) -> u32 {
        self.stored().format()
    }

    /// The next offsets to read on `results` and on `submit`.
    pub fn input_offsets(&self) -> (i64, i64) {
        (self.stored().results_offset(), self.stored().submit_offset())
    }

    pub fn tokens(&self) -> Vec<v1::Token> {
        self.stored().directory().tokens()
    }

    pub fn pending(&self) -> u64 {
        self.stored().counts(DEFAULT).pending_runs
    }

    pub fn job(&self, name: &str) -> v1::Job {
        self.stored().job(DEFAULT, name, self.wall()).expect("the job to exist")
    }

    pub fn jobs(&self) -> Vec<v1::Job> {
        self.stored().list_jobs(&<_>::default(), self.wall()).jobs
    }

    pub fn job_versions(&self, name: &str) -> Vec<v1::JobVersion> {
        self.stored().job_versions(DEFAULT, name).expect("the job to exist")
    }

    pub fn workload(&self) -> Vec<v1::Workload> {
        self.stored().workload(DEFAULT, limits::PAGE)
    }

    pub fn held_runs(&self) -> duely_core::HeldRuns {
        self.leader().held_runs(DEFAULT)
    }

    pub fn running_attempts(&self) -> Vec<v1::Attempt> {
        self.stored().running_attempts(DEFAULT)
    }

    pub fn workers(&self) -> Vec<v1::Worker> {
        self.leader().workers(DEFAULT, self.now)
    }

    pub fn queues(&self) -> Vec<v1::Queue> {
        self.leader().queues(DEFAULT, self.now)
    }

    /// The counts of the queue `default`.
    pub fn queue_counts(&self) -> String {
        let queue = self.queues().into_iter().find(|queue| queue.name == DEFAULT).unwrap();
        let v1::Queue { running, held, backlog, free_slots, .. } = queue;
        format!("{running} running, {held} held, {backlog} backlog, {free_slots} free")
    }

    /// How many tasks run under a shared limit, and how many wait for it.
    pub fn limit(&self, name: &str) -> (u32, u64) {
        let limits = self.leader().limits(DEFAULT);
        let limit = limits.iter().find(|limit| limit.name == name).expect("the limit to be listed");
        (limit.running, limit.waiting)
    }

    pub fn limit_value(&self, name: &str) -> Option<u32> {
        self.leader().limits(DEFAULT).into_iter().find(|limit| limit.name == name)?.value
    }

    pub fn keys(&self, job: &str) -> Vec<v1::KeyUsage> {
        self.leader().keys(DEFAULT, job).expect("the job to exist").keys
    }

    pub fn locks(&self) -> Vec<v1::Lock> {
        self.leader().locks(DEFAULT)
    }

    pub fn lock_count(&self) -> usize {
        self.leader().lock_count(DEFAULT)
    }

    pub fn why(&self, subject: impl ToString) -> String {
        self.explain(subject).cause
    }

    pub fn explain(&self, subject: impl ToString) -> v1::Explanation {
        self.leader().why(DEFAULT, &subject.to_string(), self.now).unwrap()
    }

    /// Each finding as its level, its cause and its subject.
    pub fn findings(&self) -> Vec<String> {
        let line = |it: v1::Finding| {
            format!("{:?} {} {} {}", it.level(), it.cause, it.subject_kind, it.subject)
        };
        self.leader().findings(DEFAULT, self.now).into_iter().map(line).collect()
    }

    /// A run, finished or not.
    pub fn run(&mut self, run: RunId) -> v1::Run {
        self.leader().run(DEFAULT, run, self.now).unwrap_or_else(|| self.ended(run))
    }

    pub fn state(&mut self, run: RunId) -> &'static str {
        self.run(run).state().word()
    }

    /// A job's runs, finished or not, in the order of their due times.
    pub fn runs(&mut self, job: &str) -> Vec<v1::Run> {
        let filter = v1::RunFilter { job: job.into(), ..<_>::default() };
        let ids = self.stored().find_runs(DEFAULT, &filter, RunId::MAX, usize::MAX, self.wall());
        let mut runs: Vec<_> = self.finished().into_iter().filter(|run| run.job == job).collect();
        runs.extend(ids.into_iter().map(|id| self.run(id)));
        runs.sort_by_key(|run| run.due.micros());
        runs
    }

    /// A run's tasks, whether it has finished or not.
    pub fn tasks(&mut self, run: RunId) -> Vec<v1::Task> {
        let (id, limit) = (run.to_string(), limits::PAGE as u32);
        let request = v1::ListTasksRequest { id, limit, ..<_>::default() };
        let listed = self.leader().tasks(&request, self.now).unwrap_or_else(|| {
            let ended = self.as_finished(&[run]).runs.remove(0);
            duely_core::finished_tasks(&ended, self.stored().identity(), &request)
        });
        listed.tasks
    }

    /// Each of them as its name and its state.
    pub fn task_states(&mut self, run: RunId) -> Vec<String> {
        let line = |task: v1::Task| format!("{} {}", task.name, task.state().word());
        self.tasks(run).into_iter().map(line).collect()
    }

    /// Every event so far, once it is committed.
    pub fn events(&mut self) -> Vec<event::Kind> {
        self.ask(Command::Sync).unwrap();
        let (mut fence, mut events) = (Fence::default(), Vec::new());
        for (record, offset) in self.journal.iter().zip(0..) {
            if let Ok(Read::Batch { batch, .. }) = fence.read(offset, record) {
                events.extend(batch.decode().unwrap().events.into_iter().filter_map(|it| it.kind));
            }
        }
        events
    }

    /// The last end of each run that is not under way again.
    pub fn ends(&mut self) -> Vec<RunEnded> {
        let end = |event| match event {
            event::Kind::RunEnded(ended) => Some((ended.id, *ended)),
            _ => None,
        };
        let ends: BTreeMap<u64, RunEnded> = self.events().into_iter().filter_map(end).collect();
        ends.into_values().filter(|ended| !self.stored().has_run(RunId(ended.id))).collect()
    }

    /// A finished run.
    pub fn ended(&mut self, run: RunId) -> v1::Run {
        let mut run = self.as_finished(&[run]).runs.pop().expect("it has finished").run.unwrap();
        duely_core::count_cancelled(&mut run);
        run
    }

    /// The finished runs, in the order of their ids.
    pub fn finished(&mut self) -> Vec<v1::Run> {
        self.ends().into_iter().map(|ended| ended.run.unwrap()).collect()
    }

    /// A run's attempts that have ended, in that order.
    pub fn attempts(&mut self, run: RunId) -> Vec<v1::Attempt> {
        let attempt = |event| match event {
            event::Kind::TaskSettled(settled) if settled.run == run.0 => settled.attempt,
            _ => None,
        };
        self.events().into_iter().filter_map(attempt).collect()
    }

    /// The state of each of them.
    pub fn endings(&mut self, run: RunId) -> Vec<&'static str> {
        self.attempts(run).iter().map(|attempt| attempt.state().word()).collect()
    }

    /// The items that a map task would read.
    pub fn items(&mut self, grant: &Grant) -> Vec<String> {
        let range = grant.items.expect("a map task");
        let chunk = |event| match event {
            event::Kind::ItemsAdded(added) if added.list == range.list => added.items,
            _ => None,
        };
        let list = self.events().into_iter().filter_map(chunk).flat_map(|chunk| chunk.items);
        list.skip(range.first as usize).take(range.count as usize).collect()
    }

    /// Each finished run as its due time of day and its state, and how many instants it stands for.
    pub fn transcript(&mut self) -> Vec<String> {
        let line = |run: v1::Run| {
            let many = if run.instants > 1 { format!(" x{}", run.instants) } else { String::new() };
            let due = duely_spec::format_time(run.due.micros());
            format!("{} {}{many}", &due[11..19], run.state().word())
        };
        self.finished().into_iter().map(line).collect()
    }
}
