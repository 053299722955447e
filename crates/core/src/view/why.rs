//! Why a job, a run or a task is where it is, in a sentence, and what to do about it.

use duely_proto::RunId;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{Explanation, Trigger};

use crate::leader::{Turn, next_due, timetable};
use crate::line::{Class, Entry, GateKey, Place};
use crate::state::{Job, JobId, Run, TaskRef, WorkerId};
use crate::words::{count, moment, span};
use crate::{Leader, Now};

/// How many of a run's tasks are looked at to find the one that explains it best.
const TASKS_WEIGHED: usize = 256;

/// How far the tasks or runs ahead of one are counted.
const MOST_COUNTED: usize = 10_000;

/// The end of a sentence on a wait.
fn ahead(number: usize) -> String {
    match number {
        0 => ", and it is next".into(),
        1 => ", and 1 is ahead of it".into(),
        MOST_COUNTED.. => format!(", and {MOST_COUNTED} or more are ahead of it"),
        _ => format!(", and {number} are ahead of it"),
    }
}

/// What waits for a worker.
#[derive(Clone, Copy)]
enum Waiter<'a> {
    Task(&'a Entry),
    /// This many tasks of one class.
    Backlog(usize),
}

fn shut_out(worker: &str, refusal: &str) -> Explanation {
    because(
        "worker_refused",
        format!("Worker {worker} is shut out: {refusal}."),
        "Give it a new token, from `duely token create NAME --role worker`, and restart it.",
    )
}

fn because(cause: &str, sentence: String, advice: impl Into<String>) -> Explanation {
    Explanation { cause: cause.into(), sentence, advice: advice.into(), run: String::new() }
}

fn with_note(note: &str) -> String {
    if note.is_empty() { String::new() } else { format!(" ({note})") }
}

impl Leader {
    /// Explains an unfinished run, given its id, or else a job.
    pub fn why(&self, namespace: &str, subject: &str, now: Now) -> Option<Explanation> {
        let run =
            RunId::parse(subject).and_then(|id| Some((id, self.state.run_in(namespace, id)?)));
        match (run, self.state.job_named(namespace, subject)) {
            (Some((id, run)), _) => Some(self.explain_run(id, run, now)),
            (None, Some((id, job))) => Some(self.explain_job(id, job, now)),
            (None, None) => None,
        }
    }

    fn explain_job(&self, id: JobId, job: &Job, now: Now) -> Explanation {
        let spec = job.spec();
        let name = &spec.name;
        let timetable = match timetable(&self.state, job, job.anchor) {
            Some(Err(cause)) => {
                return because(
                    "broken",
                    format!("Its schedule cannot fire: {cause}."),
                    "Mend the job and apply it again.",
                );
            }
            timetable => timetable.and_then(Result::ok),
        };
        if let Some(note) = &job.pause_note {
            return because(
                "paused",
                format!("The job is paused{}.", with_note(note)),
                format!("Run `duely job resume {name}`."),
            );
        }
        if let Some(explanation) = self.explain_due_runs(id, job, now) {
            return explanation;
        }
        let later = if job.tally.pending > 0 {
            format!(" {} submitted for later.", count(job.tally.pending, "run"))
        } else {
            String::new()
        };
        let Some(timetable) = timetable else {
            let cause = if later.is_empty() { "no_schedule" } else { "not_due" };
            return because(
                cause,
                format!("The job has no schedule, and nothing of it is due.{later}"),
                format!("Run `duely run {name}`."),
            );
        };
        let Some((_, due)) = next_due(job, &timetable, job.cursor) else {
            return because(
                "schedule_finished",
                format!("Its schedule has no instant left.{later}"),
                "Change the schedule, or run the job by hand.",
            );
        };
        let next = format!("is due at {}, in {}", moment(due), span(due - now.wall));
        let calendar = spec.schedule.as_ref().map_or("", |schedule| &schedule.calendar);
        match (job.skips.as_deref(), timetable.excluded_next(job.cursor)) {
            (Some(skips), _) if skips.recorded == 0 => because(
                "misfire",
                format!(
                    "{} from {} on went on record as missed: {}. The next run {next}.",
                    count(skips.count, "instant"),
                    moment(skips.first_us),
                    skips.reason
                ),
                format!(
                    "Run `duely job backfill {name}` to make up for them, or change `misfire`."
                ),
            ),
            (Some(skips), _) => because(
                "overlap",
                format!("Its last instant was skipped: {}. The next run {next}.", skips.reason),
                "Set `overlap` if that is not what you want.",
            ),
            (None, Some(excluded)) => because(
                "calendar",
                format!(
                    "Calendar {calendar} excludes {}, so the next run {next}.",
                    moment(excluded)
                ),
                "Add the day to the calendar's working days, or run the job by hand.",
            ),
            (None, None) => {
                because("not_due", format!("Nothing is late: the next run {next}."), "")
            }
        }
    }

    /// The job's due run that says most: one that is kept waiting, before one that runs.
    fn explain_due_runs(&self, id: JobId, job: &Job, now: Now) -> Option<Explanation> {
        let waiting =
            Turn::both(id).into_iter().filter_map(|turn| Some(self.turns.get(&turn)?.first()?.1));
        let due = job
            .tally
            .active
            .iter()
            .chain(&job.tally.backfills)
            .copied()
            .take(TASKS_WEIGHED)
            .chain(waiting);
        let explanations =
            due.filter_map(|run| Some(self.explain_run(run, self.state.runs.get(&run)?, now)));
        let mut best = explanations
            .min_by_key(|explanation| matches!(&*explanation.cause, "running" | "dispatching"))?;
        best.sentence = format!("Run {}: {}", best.run, best.sentence);
        if let Some(skips) = job.skips.as_deref().filter(|skips| skips.recorded > 0) {
            let skipped = count(u64::from(skips.recorded) + skips.count, "instant");
            best.sentence += &format!(" {skipped} skipped meanwhile: {}.", skips.reason);
            if best.cause == "running" {
                (best.cause, best.advice) =
                    ("overlap".into(), "Wait for it, cancel it, or set `overlap`.".into());
            }
        }
        Some(best)
    }

    pub(crate) fn explain_run(&self, id: RunId, run: &Run, now: Now) -> Explanation {
        let weight = |(at, entry): &(&TaskRef, &Entry)| match entry.place {
            Place::Running if self.explain_attempt(**at, now).cause.contains("worker") => 0,
            Place::Running => 3,
            Place::Backoff => 2,
            _ => 1,
        };
        let telling =
            self.line.entries.range(TaskRef::all_of(id)).take(TASKS_WEIGHED).min_by_key(weight);
        let explanation = match (run.verdict(), telling) {
            (Some(verdict), _) => {
                let attempts = count(run.running(), "attempt");
                because(
                    "stopping",
                    format!("It was {}; waiting for {attempts} to stop.", verdict.reason),
                    "",
                )
            }
            (None, _) if run.is_early(now.wall) => self.explain_turn(id, run, now),
            (None, Some((at, _))) => {
                let mut explanation = self.explain_task(*at, run, now);
                if let Some((_, stage)) =
                    self.state.stage_of(*at).filter(|(_, stage)| stage.task_name(at.task) != "main")
                {
                    let running = match run.running() {
                        0 => String::new(),
                        tasks => format!("{} running. ", count(tasks, "task")),
                    };
                    explanation.sentence = format!(
                        "{running}Task {}: {}",
                        stage.task_name(at.task),
                        explanation.sentence
                    );
                }
                explanation
            }
            (None, None) => {
                let stages =
                    run.progress.iter().flat_map(|progress| progress.stages.iter().enumerate());
                let unopened = stages
                    .filter(|(_, stage)| !stage.opened)
                    .map(|(number, _)| self.explain_stage(id, run, number, now));
                unopened
                    .min_by_key(|explanation| explanation.cause == "upstream")
                    .unwrap_or_else(|| self.explain_turn(id, run, now))
            }
        };
        Explanation { run: id.to_string(), ..explanation }
    }

    /// A run that has not been activated.
    fn explain_turn(&self, id: RunId, run: &Run, now: Now) -> Explanation {
        if run.due > now.wall {
            return because(
                "not_due",
                format!("It is due at {}, in {}.", moment(run.due), span(run.due - now.wall)),
                "",
            );
        }
        let namespace = &run.definition.namespace;
        if let Some(pace) = self.paces.get(namespace).filter(|pace| pace.slowed.contains(&id)) {
            let rate = self.state.directory.namespace(namespace).map_or(0, |it| it.max_submit_rate);
            let ahead = ahead(pace.slowed.range(..id).take(MOST_COUNTED).count());
            return because(
                "quota",
                format!(
                    "Namespace {namespace}'s quota lets {rate} submissions go in a second{ahead}."
                ),
                format!(
                    "Wait, or raise it with `duely namespace set {namespace} --max-submit-rate N`."
                ),
            );
        }
        let job = self.state.jobs.get(&run.definition.job);
        let earlier = job.and_then(|job| match run.trigger {
            Trigger::Backfill => job.tally.backfills.get_min().or(job.tally.active.get_min()),
            _ => job.tally.active.get_min().or(job.tally.backfills.get_min()),
        });
        let rule = match run.trigger {
            _ if run.definition.spec.stateful || job.is_some_and(|job| job.spec().stateful) => {
                "the job is stateful, so its runs never overlap"
            }
            Trigger::Backfill => "the backfill is paced",
            _ => "the job's runs do not overlap",
        };
        match earlier {
            Some(earlier) => because(
                "overlap",
                format!("It waits for run {earlier} to finish: {rule}."),
                format!("See `duely why {earlier}`."),
            ),
            None => because("dispatching", "It has just fallen due.".into(), ""),
        }
    }

    /// A stage that has not been opened.
    fn explain_stage(&self, id: RunId, run: &Run, number: usize, now: Now) -> Explanation {
        let Some(progress) = &run.progress else { return self.explain_turn(id, run, now) };
        let (definition, plan) = (&run.definition, run.definition.plan(number));
        let is_pending = |step: &&String| !progress.has_succeeded(definition, step);
        let pending: Vec<&str> = plan.after.iter().filter(is_pending).map(String::as_str).collect();
        if pending.is_empty() {
            return self.explain_workers(
                &definition.namespace,
                plan.queue,
                &Class::of_stage(definition, number),
                Waiter::Backlog(1),
                now,
            );
        }
        because(
            "upstream",
            format!("It waits for the upstream step {}.", pending.join(" and ")),
            "",
        )
    }

    pub(crate) fn explain_task(&self, at: TaskRef, run: &Run, now: Now) -> Explanation {
        let (definition, plan) = (&run.definition, run.definition.plan(at.task.stage()));
        let Some((_, stage)) = self.state.stage_of(at) else {
            return self.explain_stage(at.run, run, at.task.stage(), now);
        };
        let Some(entry) = self.line.entries.get(&at) else {
            return because("dispatching", "It waits behind the run's earlier tasks.".into(), "");
        };
        let (waiting, attempts) = stage.waiting(at.task.index());
        match entry.place {
            Place::Running => self.explain_attempt(at, now),
            Place::Backoff => {
                let error = self.state.task(at).map_or("", |task| &task.error);
                let wait = span(waiting.since_us - now.wall);
                let sentence = format!(
                    "Attempt {attempts} failed{}; after its backoff, the next starts in {wait}.",
                    with_note(error)
                );
                because("backoff", sentence, format!("See `duely logs {}`.", at.run))
            }
            Place::JobPaused => {
                let note =
                    self.state.jobs.get(&definition.job).and_then(|job| job.pause_note.as_deref());
                let sentence = format!("Its job is paused{}.", with_note(note.unwrap_or_default()));
                because(
                    "paused",
                    sentence,
                    format!("Run `duely job resume {}`.", definition.spec.name),
                )
            }
            Place::QueuePaused => {
                let note = self
                    .state
                    .queue_pause(&definition.namespace, plan.queue)
                    .map_or("", String::as_str);
                let sentence = format!("Queue {} is paused{}.", plan.queue, with_note(note));
                because(
                    "queue_paused",
                    sentence,
                    format!("Run `duely queue resume {}`.", plan.queue),
                )
            }
            Place::Gate => self.explain_gate(entry, now),
            _ if !waiting.lock_holder.is_empty() => {
                let key = self.line.lock_of(at).unwrap_or_default();
                let sentence = format!(
                    "It waits for lock {key}, which could not be taken in etcd: {}.",
                    waiting.lock_holder
                );
                because(
                    "lock",
                    sentence,
                    "Find the program that holds the key, with `etcdctl get --prefix`.",
                )
            }
            _ => self.explain_workers(
                &definition.namespace,
                plan.queue,
                &entry.class,
                Waiter::Task(entry),
                now,
            ),
        }
    }

    fn explain_gate(&self, entry: &Entry, now: Now) -> Explanation {
        let key = &entry.gates[entry.passed];
        let (gate, capacity) = (&self.line.gates[key], self.capacity(key));
        let waiters = count(gate.waiters.len(), "task");
        // A permit that is held by a task which cannot start is not the real cause.
        let holders = || gate.holders.iter().filter_map(|at| self.line.entries.get(at));
        if !matches!(key, GateKey::Lock(..))
            && holders().take(TASKS_WEIGHED).all(|holder| holder.place != Place::Running)
            && let Some(holder) = holders().next()
        {
            let deeper =
                self.explain_task(holder.rank.at, &self.state.runs[&holder.rank.at.run], now);
            if deeper.cause != "dispatching" {
                return deeper;
            }
        }
        match key {
            GateKey::Lock(_, name) => {
                let Some(holder) = holders().next() else {
                    return because("dispatching", format!("Lock {name} has just come free."), "");
                };
                let TaskRef { run, .. } = holder.rank.at;
                let how = match self.state.attempt(holder.rank.at) {
                    Some(attempt) => format!(
                        "on worker {} for {}",
                        self.state.worker_name(attempt),
                        span(now.wall - attempt.granted_us)
                    ),
                    None => "which has yet to start".into(),
                };
                let job = &holder.definition.spec.name;
                let mut sentence = format!(
                    "It waits for lock {name}, held by run {run} of job {job}, {how}; {waiters} in line."
                );
                if let Some(timeout) = entry.definition.spec.lock_timeout {
                    let (waited, timeout) =
                        (span(now.wall - entry.entered), span(timeout.micros()));
                    sentence += &format!(" It has used {waited} of its lock_timeout of {timeout}.");
                }
                because("lock", sentence, format!("See `duely why {run}`, or cancel that run."))
            }
            GateKey::Limit(_, name) => {
                let state = if capacity == 0 {
                    "is 0, which pauses it".into()
                } else {
                    format!("of {capacity} is used up")
                };
                because(
                    "limit",
                    format!("The shared limit {name} {state}; {waiters} in line."),
                    format!("Raise it with `duely limit set {name} N`."),
                )
            }
            GateKey::Concurrency(_) => because(
                "concurrency",
                format!("The job's concurrency limit of {capacity} is used up; {waiters} in line."),
                "Raise `concurrency`, or wait.",
            ),
            GateKey::PerWorker(..) => because(
                "per_worker",
                format!("Each worker is at the job's per_worker limit; {waiters} in line."),
                "Add workers, or raise `per_worker`.",
            ),
            GateKey::Rate(job) => {
                let rate =
                    self.state.jobs.get(job).and_then(|job| job.spec().rate).unwrap_or_default();
                let per = span(rate.per.map_or(SECOND, |per| per.micros()));
                because(
                    "rate",
                    format!(
                        "The job's rate limit allows {} in {per}; {waiters} in line.",
                        count(rate.count, "start")
                    ),
                    "Raise `rate`, or wait.",
                )
            }
        }
    }

    pub(super) fn explain_backlog(
        &self,
        namespace: &str,
        queue: &str,
        class: &Class,
        tasks: usize,
        now: Now,
    ) -> Explanation {
        self.explain_workers(namespace, queue, class, Waiter::Backlog(tasks), now)
    }

    /// What waits only for a worker.
    fn explain_workers(
        &self,
        namespace: &str,
        queue: &str,
        class: &Class,
        waiter: Waiter,
        now: Now,
    ) -> Explanation {
        let all: Vec<_> = self.workers_of(namespace, queue).filter(|(_, peer)| peer.live).collect();
        let able: Vec<_> = all.iter().filter(|(worker, _)| class.admits(&worker.info)).collect();
        let heard: Vec<_> = able.iter().filter(|(_, peer)| !peer.is_silent(now)).collect();
        let (job, before) = match waiter {
            Waiter::Backlog(tasks) => (None, tasks.saturating_sub(1)),
            Waiter::Task(entry) => {
                let before = self.line.queues[entry.queue].ahead_of(entry, MOST_COUNTED);
                (Some(entry.definition.job), before)
            }
        };
        // A slot that has just come free goes to a task that is ahead.
        let room = heard
            .iter()
            .map(|(it, peer)| self.room(it, peer).of(class) as usize + peer.claims.len());
        let room: usize = room.sum();
        let start =
            format!("Start one with `duely-worker --namespace {namespace} --queue {queue}`.");
        if all.is_empty() {
            because("no_worker", format!("There is no worker for queue {queue}."), start)
        } else if !all.iter().any(|(worker, _)| worker.info.handlers.contains(&class.capability)) {
            let (what, advice) = match class.capability.strip_prefix("handler:") {
                Some(name) => (format!("the handler {name}"), "Start a worker that registers it."),
                None => (
                    format!("the {} handler", class.capability),
                    "Start a worker with `--allow-shell`.",
                ),
            };
            because("no_handler", format!("No worker of queue {queue} has {what}."), advice)
        } else if !all.iter().any(|(worker, _)| class.is_handled_by(&worker.info)) {
            let secrets = class.secrets.join(", ");
            because(
                "no_handler",
                format!(
                    "No worker of queue {queue} with its handler offers the secrets {secrets}."
                ),
                "Offer them with the worker's `--secret` or `--secrets-dir`.",
            )
        } else if able.is_empty() {
            let labels: Vec<String> =
                class.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let wanted = match () {
                _ if !class.worker.is_empty() => format!("is named {}", class.worker),
                _ if !labels.is_empty() => format!("has the labels {}", labels.join(", ")),
                _ => "has a slot outside the fast lane".into(),
            };
            because(
                "placement",
                format!("No worker of queue {queue} that can run it {wanted}."),
                "Start such a worker, or change the job's `placement`.",
            )
        } else if let Some((worker, peer)) =
            able.iter().find(|(_, peer)| heard.is_empty() && !peer.refusal.is_empty())
        {
            shut_out(&worker.info.name, &peer.refusal)
        } else if heard.is_empty() {
            let (worker, peer) = able[0];
            because(
                "silent_worker",
                format!(
                    "Worker {}, which would run it, has been silent for {}.",
                    worker.info.name,
                    span(now.mono - peer.heard)
                ),
                "See its log: it may be down, cut off, or refused for its token.",
            )
        } else if heard.iter().all(|(_, peer)| !peer.starved.is_empty()) {
            let (worker, peer) = heard[0];
            because(
                "worker_starved",
                format!("Worker {} claims nothing: {}.", worker.info.name, peer.starved),
                "Free its memory or disk, or add workers.",
            )
        } else if room <= before {
            let slots =
                count(heard.iter().map(|(worker, _)| worker.claims.len()).sum::<usize>(), "task");
            let sentence = format!(
                "All slots of queue {queue} that it could use are full: {slots} running on {}{}.",
                count(heard.len(), "worker"),
                if job.is_some() { ahead(before) } else { String::new() }
            );
            because(
                "slots_full",
                sentence,
                "Add workers or raise `--slots`; `duely runs --state running` shows what fills them.",
            )
        } else if job
            .is_some_and(|job| heard.iter().all(|(worker, _)| self.is_at_per_worker(worker, job)))
        {
            because(
                "per_worker",
                "Each worker that can run it is at the job's per_worker limit.".into(),
                "Add workers, or raise `per_worker`.",
            )
        } else {
            because("dispatching", "It has been offered, and a worker has room for it.".into(), "")
        }
    }

    fn explain_attempt(&self, at: TaskRef, now: Now) -> Explanation {
        let Some((task, attempt)) = self.state.task(at).zip(self.state.attempt(at)) else {
            return <_>::default();
        };
        let (worker, age) = (self.state.worker_name(attempt), span(now.wall - attempt.granted_us));
        if let Some(callback) = self.callbacks.get(&at) {
            let heard = span(now.mono - callback.heard);
            return because(
                "callback",
                format!("The service accepted it {age} ago, and was last heard from {heard} ago."),
                "",
            );
        }
        let silent = self.peers.get(&WorkerId(attempt.worker)).filter(|peer| peer.is_silent(now));
        let Some(peer) = silent else {
            return because(
                "running",
                format!("Attempt {} has been running on worker {worker} for {age}.", task.attempts),
                "",
            );
        };
        if !peer.refusal.is_empty() {
            return shut_out(&worker, &peer.refusal);
        }
        let lost_after = span(self.state.runs[&at.run].definition.spec.lost_after_us());
        let (outlook, advice) = match (self.liveness.knows_roster(now), peer.present) {
            (false, _) => ("etcd is unreachable, so whether it is alive is unknown and the attempt is not replaced".into(), "Restore etcd, or end the run with `duely mark`."),
            (true, true) => ("it is still in etcd, so the attempt may be running".into(), "See its log: it may be cut off from the leader, or refused for its token."),
            (true, false) => (format!("the attempt counts as lost after {lost_after}"), "Check that worker."),
        };
        because(
            "silent_worker",
            format!(
                "Its worker {worker} has been silent for {}; {outlook}.",
                span(now.mono - peer.heard)
            ),
            advice,
        )
    }
}
