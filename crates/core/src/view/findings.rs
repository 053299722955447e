//! What keeps a namespace's work from starting on time.

use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::v1::{self, Explanation, Finding, Level, WorkerState};

use crate::line::{GateKey, Pause};
use crate::words::{count, span};
use crate::{Leader, Now};

/// A clock further than this from the leader's is a warning.
const SKEW: i64 = 100 * MILLI;
/// A wait shorter than this is not worth a finding.
const NOTABLE_WAIT: i64 = SECOND;
/// How many findings of one kind are listed.
const LISTED: usize = 10;

fn finding(level: Level, cause: &str, (kind, name): (&str, &str), sentence: String) -> Finding {
    let (subject_kind, subject) = (kind.into(), name.into());
    Finding { level: level.into(), cause: cause.into(), sentence, subject_kind, subject }
}

/// The first few findings of a kind. The last of them says if there are more.
fn listed(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut listed: Vec<Finding> = findings.take(LISTED + 1).collect();
    if listed.len() > LISTED {
        listed.truncate(LISTED);
        listed[LISTED - 1].sentence += " More of this kind are not listed.";
    }
    listed
}

fn waiting(why: &Explanation, number: impl TryInto<u64>, noun: &str, oldest: i64) -> String {
    format!("{} Waiting: {}, the oldest for {}.", why.sentence, count(number, noun), span(oldest))
}

impl Leader {
    /// The worst first. What holds work back on purpose, such as a pause, has the level OK.
    pub fn findings(&self, namespace: &str, now: Now) -> Vec<Finding> {
        let broken = self.broken.iter().filter_map(|(id, cause)| {
            let job = self.state.jobs.get(id).filter(|job| &*job.latest().namespace == namespace);
            let name = &job?.spec().name;
            let sentence = format!("Job {name} cannot fire: {cause}.");
            Some(finding(Level::Error, "broken", ("job", name), sentence))
        });
        let mut backlogs: Vec<Finding> = self.backlog_findings(namespace, now).collect();
        backlogs.sort_by_key(|finding| std::cmp::Reverse(finding.level));
        let workers = self.workers(namespace, now);
        let gates = |is_fault| listed(self.gate_findings(namespace, is_fault, now));
        let mut findings = [
            listed(broken),
            listed(backlogs.into_iter()),
            gates(true),
            listed(workers.iter().flat_map(|worker| worker_findings(worker, now))),
            listed(self.pause_findings(namespace, now)),
            gates(false),
            listed(self.turn_findings(namespace, now)),
        ]
        .concat();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
        findings
    }

    fn backlog_findings<'a>(
        &'a self,
        namespace: &'a str,
        now: Now,
    ) -> impl Iterator<Item = Finding> {
        let benches = self.queues_of(namespace).flat_map(|(_, queue)| {
            queue.benches.iter().filter_map(|(class, bench)| {
                let (oldest, tasks) = (bench.ages.first()?.0, bench.ages.len() as u64);
                Some((&*queue.name, (**class).clone(), oldest, tasks))
            })
        });
        benches.chain(self.stranded(namespace)).filter_map(move |(queue, class, since, tasks)| {
            let why = self.explain_backlog(namespace, queue, &class, tasks as usize, now);
            let level = match &*why.cause {
                "no_worker" | "no_handler" | "placement" => Level::Error,
                _ if now.wall - since < NOTABLE_WAIT => return None,
                _ => Level::Warning,
            };
            let sentence = waiting(&why, tasks, "task", now.wall - since);
            Some(finding(level, &why.cause, ("queue", queue), sentence))
        })
    }

    fn pause_findings<'a>(&'a self, namespace: &'a str, now: Now) -> impl Iterator<Item = Finding> {
        self.line.paused.iter().filter_map(move |(pause, tasks)| {
            let (since, at) = *tasks.first()?;
            let run = self.state.run_in(namespace, at.run)?;
            let mut why = self.explain_task(at, run, now);
            let subject = match pause {
                Pause::Queue(queue) => ("queue", self.line.queues[*queue].name.as_str()),
                Pause::Job(_) => ("job", run.definition.spec.name.as_str()),
            };
            why.sentence = why.sentence.replacen("Its job", &format!("Job {}", subject.1), 1);
            let sentence = waiting(&why, tasks.len(), "task", now.wall - since);
            Some(finding(Level::Ok, &why.cause, subject, sentence))
        })
    }

    /// Locks with a line and limits of 0 count as faults. A limit that paces work is doing its job.
    fn gate_findings<'a>(
        &'a self,
        namespace: &'a str,
        is_fault: bool,
        now: Now,
    ) -> impl Iterator<Item = Finding> {
        self.line.gates.iter().filter_map(move |(key, gate)| {
            let outside = gate.holders.first().filter(|at| {
                let waiting = self.state.task(**at).and_then(|task| task.waiting.as_ref());
                matches!(key, GateKey::Lock(..))
                    && waiting.is_some_and(|waiting| !waiting.lock_holder.is_empty())
                    && self.state.attempt(**at).is_none()
            });
            let at = outside.copied().or(gate.waiters.first().map(|rank| rank.at))?;
            let (entry, run) = (self.line.entries.get(&at)?, self.state.run_in(namespace, at.run)?);
            let (job, waited) = (&run.definition.spec.name, now.wall - entry.rank.since);
            let (stops_work, subject) = match key {
                GateKey::Lock(_, name) => (true, ("lock", &**name)),
                GateKey::Limit(_, name) => (self.capacity(key) == 0, ("limit", &**name)),
                _ => (false, ("job", job.as_str())),
            };
            if stops_work != is_fault || waited < NOTABLE_WAIT {
                return None;
            }
            let why = self.explain_task(at, run, now);
            let sentence = format!(
                "Run {} of job {job} has waited {}. {}",
                at.run,
                span(waited),
                why.sentence
            );
            let level = if is_fault { Level::Warning } else { Level::Ok };
            Some(finding(level, &why.cause, subject, sentence))
        })
    }

    /// Runs that are due, and wait for the submit rate or for earlier runs of their job.
    fn turn_findings<'a>(&'a self, namespace: &'a str, now: Now) -> impl Iterator<Item = Finding> {
        let slowed = self.paces.get(namespace).map(|pace| &pace.slowed);
        let slowed = slowed.and_then(|runs| Some((*runs.first()?, runs.len())));
        let turns = self.turns.values().filter_map(|runs| Some((runs.first()?.1, runs.len())));
        slowed.into_iter().chain(turns).filter_map(move |(id, runs)| {
            let run = self.state.run_in(namespace, id)?;
            let (job, waited) = (&run.definition.spec.name, now.wall - run.due);
            let mut why = self.explain_run(id, run, now);
            if waited < NOTABLE_WAIT && why.cause != "quota" {
                return None;
            }
            why.sentence = format!("Run {id} of job {job}: {}", why.sentence);
            let sentence = waiting(&why, runs, "run", waited);
            Some(finding(Level::Ok, &why.cause, ("run", &why.run), sentence))
        })
    }
}

fn worker_findings(worker: &v1::Worker, now: Now) -> Vec<Finding> {
    let (name, offset) = (&worker.name, worker.clock_offset.micros());
    let (mut findings, silence) = (Vec::new(), now.wall - worker.last_seen.micros());
    let mut warn =
        |cause, text| findings.push(finding(Level::Warning, cause, ("worker", name), text));
    if offset.unsigned_abs() > SKEW as u64 {
        let (by, side) =
            (span(offset.saturating_abs()), if offset > 0 { "ahead of" } else { "behind" });
        warn("clock_skew", format!("Worker {name}'s clock is {by} {side} the leader's."));
    }
    match worker.state() {
        WorkerState::Silent if !worker.reason.is_empty() => {
            warn("worker_refused", format!("Worker {name} is shut out: {}.", worker.reason));
        }
        WorkerState::Silent if silence >= NOTABLE_WAIT => {
            let (silence, attempts) = (span(silence), count(worker.running, "attempt"));
            let sentence = format!("Worker {name} has been silent for {silence}, with {attempts}.");
            warn("silent_worker", sentence);
        }
        WorkerState::Starved => {
            warn("worker_starved", format!("Worker {name} claims nothing: {}.", worker.reason));
        }
        _ => {}
    }
    findings
}
