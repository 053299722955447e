//! Attempts as the journal has them: one at a time, within every limit, and spending only what
//! they used.

use std::collections::{BTreeMap, BTreeSet};

use duely_core::FORESIGHT;
use duely_proto::TaskId;
use duely_proto::direct::{StepReport, StepSummary};
use duely_proto::store::{AttemptDetached, AttemptStarted, TaskSettled};
use duely_proto::v1::{Action, AttemptState, RunState};
use duely_proto::wire::{Ending, Phase};

use super::run::Run;
use super::{Oracle, Secret, guards, handlers, limits, locks, pods, secret_of, steps, waits};

#[derive(Debug, Default)]
pub struct Attempt {
    pub run: u64,
    pub task: u64,
    pub number: u32,
    pub job: u32,
    pub worker: u64,
    /// Its grant must not leave a leader whose clock is before this.
    pub granted: i64,
    /// Its start was decided ahead, and no leader has let its grant go.
    pub is_withheld: bool,
    /// Its rate's key, and that key's last start before this one.
    pub rate_before: Option<(String, Option<(u64, i64)>)>,
    pub has_left_worker: bool,
    /// Its run is cancelled, and its handler is to undo its work.
    pub undoes: bool,
    /// The attempt that was to create the Job which this one must adopt.
    pub adopts: Option<Secret>,
    /// Its run is stopping, and it is to delete that Job.
    pub deletes_pod: bool,
    /// It has reached its namespace's longest age, and must stop.
    pub is_over_age: bool,
    pub lock: String,
    pub token: u64,
    /// Those that the journal has it hold, by id, with their tokens.
    pub named_locks: BTreeMap<u64, (String, u64)>,
    pub limit: String,
    /// The state that a stateful job must be given.
    pub job_state: String,
    /// How the journal ended it. Unspecified means that it was handed back.
    pub recorded: Option<AttemptState>,
    /// The leader ended it on an operator's word, without waiting for its worker.
    pub overruled: bool,

    pub started: bool,
    pub accepted: bool,
    /// The named locks that its handler believes it holds.
    pub locks_used: BTreeSet<String>,
    pub ending: Option<Ending>,
    pub no_retry: bool,
    /// What its handler returned.
    pub result: String,
    /// By name and revision.
    pub step_reports: BTreeMap<(String, u32), StepReport>,
    pub steps: Option<StepSummary>,
    pub items: u32,
    /// An outcome that reaches Kafka before this time must be read before any loss is declared.
    pub safe_until: i64,
    pub reported_in_time: bool,
}

impl Attempt {
    pub fn has_gates(&self) -> bool {
        !self.lock.is_empty() || !self.limit.is_empty()
    }
}

/// A lock's or limit's name for a task, as the simulator's jobs write them. Its step's own comes first.
fn fill(of_step: Option<&String>, of_job: &String, run: &Run, task: TaskId) -> String {
    let template = of_step.filter(|own| !own.is_empty()).unwrap_or(of_job);
    if !template.contains("{item.k}") {
        template.replace("{account}", run.params.get("account").map_or("a", String::as_str))
    } else if task.phase() == Phase::Map {
        template.replace("{item.k}", &format!("k{}", task.index() % 3))
    } else {
        String::new()
    }
}

impl Oracle {
    pub(super) fn attempt_started(&mut self, event: AttemptStarted) {
        let (id, task_id, stored) =
            (event.run, TaskId(event.task), event.attempt.unwrap_or_default());
        let secret = secret_of(&stored.secret);
        let is_steady = !self.stepped.contains(&self.leader);
        let now = if is_steady { stored.granted_us } else { self.latest_wall + FORESIGHT };
        let adopts = self.pods.creator((id, event.task));
        let run = self.unfinished_run(id);
        let is_pod = run.action(task_id.stage()).is_some_and(Action::is_pod);
        let exists = run
            .stages
            .get(&task_id.stage())
            .is_some_and(|stage| stage.phase == task_id.phase() && task_id.index() < stage.tasks);
        // A run that began on time is not early again under a leader whose clock is behind.
        let due = if run.has_begun() { 0 } else { run.due };
        let (stopping, undoes, is_wait) = (run.stopping, run.undoing, run.is_wait(event.task));
        let task = run.task_mut(event.task);
        check!(!undoes || task.may_undo, "undo-once", "r-{id} {task_id:?} has nothing to undo");
        let waits = is_wait || task.state == RunState::Waiting;
        check!(!waits, "wait-holds-nothing", "r-{id} {task_id:?} starts while it waits");
        let is_wanted = !stopping || adopts.is_some();
        check!(
            exists && task.running.is_none() && !task.state.is_final() && is_wanted,
            "attempt-once",
            "r-{id} task {task_id:?} starts while {:?}",
            task.state
        );
        check!(now >= due.max(task.not_before), "never-early", "r-{id} starts at {now}");
        (task.state, task.running, task.attempts) =
            (RunState::Running, Some(secret), task.attempts + 1);
        let number = task.attempts;
        let (kept, step) = (run.job_state.clone(), run.spec.steps.get(task_id.stage()));
        let mut attempt = Attempt {
            run: id,
            task: event.task,
            number,
            job: run.job,
            worker: stored.worker,
            granted: stored.granted_us,
            is_withheld: stored.granted_us == run.due,
            undoes,
            adopts,
            deletes_pod: stopping || stored.over_age_us != 0,
            is_over_age: stored.over_age_us != 0,
            token: stored.fencing_token,
            lock: fill(step.map(|step| &step.lock), &run.spec.lock, run, task_id),
            limit: fill(step.map(|step| &step.limit), &run.spec.limit, run, task_id),
            ..Attempt::default()
        };
        let job = self.jobs.live(attempt.job);
        attempt.job_state = kept.or_else(|| Some(job?.state.clone())).unwrap_or_default();
        let claim = (stored.worker, stored.claim);
        check!(self.claims.insert(claim), "claim-once", "claim {claim:?} is granted twice");
        self.check_worker(&attempt);
        guards::check_worker_has_room(self, &attempt);
        if attempt.is_over_age {
            guards::check_has_reached(self, &attempt, stored.over_age_us);
        }
        if let Some(creator) = adopts {
            pods::adopted(self, &attempt, creator);
        } else {
            limits::check_limits(self, &attempt);
            limits::check_rate(self, &mut attempt, &stored);
            if !attempt.lock.is_empty() {
                locks::check_granted(self, &attempt.lock, stored.fencing_token);
                self.count("attempts under a lock");
            }
            if is_pod {
                self.pods.keep((id, event.task), secret);
            }
        }
        self.count("attempts");
        self.last_progress = self.now;
        self.open.insert(secret);
        self.attempts.insert(secret, attempt);
    }

    fn check_worker(&self, attempt: &Attempt) {
        let (run, task) = (&self.runs[&attempt.run], TaskId(attempt.task));
        let step = run.spec.steps.get(task.stage());
        let action = run.action(task.stage());
        let placement =
            step.and_then(|step| step.placement.as_ref()).or(run.spec.placement.as_deref());
        let target = run.stages[&task.stage()].targets.get(task.index() as usize);
        let suits = self.workers.get(&attempt.worker).is_some_and(|(worker, draining)| {
            !draining
                && worker.queue == run.queue(task.stage())
                && action.is_some_and(|action| worker.handlers.contains(&action.capability()))
                && run.spec.secrets.iter().all(|name| worker.secrets.contains(name))
                && target.is_none_or(|target| *target == worker.id || attempt.adopts.is_some())
                && placement.is_none_or(|wanted| {
                    (wanted.worker.is_empty() || wanted.worker == worker.name)
                        && wanted
                            .labels
                            .iter()
                            .all(|(name, value)| worker.labels.get(name) == Some(value))
                })
        });
        check!(suits, "placement", "{attempt:?} is on the wrong worker");
    }

    pub(super) fn attempt_detached(&mut self, event: &AttemptDetached) {
        let running =
            self.unfinished_run(event.run).tasks.get(&event.task).and_then(|task| task.running);
        let attempt = running
            .and_then(|secret| self.attempts.get_mut(&secret))
            .filter(|attempt| attempt.accepted);
        let Some(attempt) = attempt else { panic!("[true-outcome] no service accepted {event:?}") };
        attempt.has_left_worker = event.leaves_worker;
    }

    pub(super) fn worker_left(&mut self, id: u64) {
        let mut attempts = self.open.iter().map(|secret| &self.attempts[secret]);
        let orphan = attempts.find(|attempt| attempt.worker == id && !attempt.has_left_worker);
        check!(orphan.is_none(), "explained", "{orphan:?} has no owner any more");
        self.workers.remove(&id);
        // A grant that never arrived has been ended by now, so its claim may be made again.
        self.claims.retain(|(worker, _)| *worker != id);
    }

    pub(super) fn task_settled(&mut self, event: &TaskSettled) {
        let (id, state) = (event.run, event.state());
        let is_marked = event.reason.starts_with("marked");
        check!(!is_marked || self.marked.contains(&id), "true-outcome", "nobody marked r-{id}");
        self.unfinished_run(id).ended_attempts += usize::from(event.attempt.is_some());
        let is_for_a_wait = waits::explains(self, event);
        check!(state != RunState::Waiting || is_for_a_wait, "true-outcome", "{event:?}");
        let run = self.unfinished_run(id);
        let (is_stopping, has_lock_timeout) = (run.stopping, run.spec.lock_timeout.is_some());
        let is_woken = |number: &u32| run.steps.waiting().all(|step| step.number != *number);
        if let Some(task) = run.tasks.get(&event.task).filter(|it| it.state == RunState::Waiting) {
            let is_due = state != RunState::Queued || task.awaited.iter().any(is_woken);
            check!(is_due, "never-early", "{event:?} wakes a task for nothing");
        }
        let task = run.task_mut(event.task);
        check!(
            !task.state.is_final() || (is_marked && task.state != RunState::Succeeded),
            "final-is-final",
            "r-{id} task {} was {:?} already",
            event.task,
            task.state
        );
        (task.state, task.awaited) = (state, event.awaited.clone());
        task.not_before = event
            .attempt
            .as_ref()
            .and(event.waiting.as_ref())
            .map_or(task.not_before, |waiting| waiting.since_us);
        if state == RunState::Waiting {
            task.not_before = 0;
        }
        let running = task.running.take();
        if event.attempt.is_none() {
            task.attempts -= u32::from(running.is_some());
            let is_fair = match state {
                RunState::Failed => has_lock_timeout || is_marked || is_for_a_wait,
                RunState::Succeeded => is_marked || is_for_a_wait,
                _ => true,
            };
            check!(is_fair, "waiting-is-free", "{event:?} ends a task that never ran");
        }
        let overruled = is_marked || (is_stopping && self.marked.contains(&id));
        pods::task_settled(self, event, overruled);
        if let Some(secret) = running {
            self.open.remove(&secret);
            limits::attempt_ended(self, secret);
            handlers::check_recorded_end(self, secret, event, overruled);
            self.spend(secret, event, is_marked || is_stopping);
            steps::attempt_ended(self, secret, event);
        } else {
            check!(event.attempt.is_none(), "attempt-once", "{event:?} ends no running attempt");
        }
    }

    /// Only an attempt that failed spends a retry, and only one that was lost spends a rerun. A wait
    /// gives the reruns back, and leaving a pod spends nothing.
    fn spend(&mut self, secret: Secret, event: &TaskSettled, is_overruled: bool) {
        let (attempt, task_id) = (&self.attempts[&secret], TaskId(event.task));
        let run = self.runs.get_mut(&event.run).expect("it was created");
        let retry = run.retry(task_id.stage());
        let task = run.tasks.get_mut(&event.task).expect("it was started");
        if attempt.recorded == Some(AttemptState::Cancelled) {
            // Unless the journal has had the outcome, the leader decides without it.
            let has_begun_a_step = attempt.steps.is_some() && event.may_undo == Some(true);
            let is_through = match attempt.ending {
                Some(Ending::Succeeded) => true,
                Some(Ending::Killed) => attempt.undoes,
                _ => false,
            };
            let is_through = is_through && event.may_undo == Some(false);
            task.may_undo = (task.may_undo || has_begun_a_step) && !is_through;
        }
        let again = match attempt.recorded.unwrap_or_default() {
            _ if pods::is_left(event) => Some(true),
            AttemptState::Succeeded => {
                run.job_state = event.job_state.clone().or(run.job_state.take());
                let stage = run.stages.get_mut(&task_id.stage()).expect("it was opened");
                stage.split = stage.split.or((task_id.phase() == Phase::Split).then_some(secret));
                Some(false)
            }
            AttemptState::Failed | AttemptState::TimedOut | AttemptState::Stalled => {
                task.failures += 1;
                Some(!attempt.no_retry && task.failures < retry.attempts_in_all())
            }
            AttemptState::Lost => {
                task.losses += 1;
                Some(task.losses <= retry.reruns_after_loss())
            }
            AttemptState::Suspended => {
                task.losses = 0;
                Some(true)
            }
            AttemptState::Interrupted => Some(retry.reruns_after_loss() > 0),
            _ => None,
        };
        let spent = (task.failures, task.losses);
        check!(
            (is_overruled || again.is_none_or(|again| again != event.state().is_final()))
                && event
                    .waiting
                    .as_ref()
                    .is_none_or(|waiting| (waiting.failures, waiting.losses) == spent),
            "waiting-is-free",
            "{event:?} after {spent:?} failures and losses, under {retry:?}"
        );
    }
}
