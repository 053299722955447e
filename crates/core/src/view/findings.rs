//! What keeps a namespace's work from starting on time.

use duely_proto::v1::{self, Explanation, Finding, Level, WorkerState};

use super::cluster::{Backlog, ready_backlogs, set_aside_backlogs, workers};
use super::sources::View;
use super::why::{
    Waiter, explain_maintenance, explain_run, explain_task, explain_workers, pod_trouble,
};
use crate::tasks::Pause;
use crate::time::{Span, Time};
use crate::turns::Line;
use crate::words::{count, span, with_note};

/// A clock further than this from the leader's is a warning.
const SKEW: Span = Span::millis(100);
/// A wait shorter than this is not worth a finding.
const NOTABLE_WAIT: Span = Span::secs(1);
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

fn waiting(why: &Explanation, number: impl TryInto<u64>, noun: &str, oldest: Span) -> String {
    format!("{} Waiting: {}, the oldest for {}.", why.sentence, count(number, noun), span(oldest))
}

pub(crate) fn findings(view: &View, namespace: &str) -> Vec<Finding> {
    let broken = view.schedules.broken().iter().filter_map(|(id, cause)| {
        let job = view.state.jobs.get(id).filter(|job| &*job.latest().namespace == namespace);
        let name = &job?.spec().name;
        let sentence = format!("Job {name} cannot fire: {cause}.");
        Some(finding(Level::Error, "broken", ("job", name), sentence))
    });
    let mut backlogs: Vec<Finding> = backlog_findings(view, namespace).collect();
    backlogs.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    let workers = workers(view, namespace);
    let gates = |is_fault| listed(gate_findings(view, namespace, is_fault));
    let refused = view.workers.refused(view.now.mono, namespace).map(|(name, reason)| {
        let sentence = format!("Worker {name} cannot join: {reason}.");
        finding(Level::Warning, "worker_refused", ("worker", name), sentence)
    });
    let overruled = view.declarations.overruled(namespace).map(|(job, reason)| {
        let sentence = format!("Code and cluster differ: {reason}.");
        finding(Level::Warning, "declaration", ("job", job), sentence)
    });
    let self_paused = view.state.self_paused_jobs(namespace).map(|job| {
        let (name, note) = (&job.spec().name, job.pause_note.as_deref().unwrap_or_default());
        let sentence = format!("Job {name} has paused itself{}.", with_note(note));
        finding(Level::Warning, "self_paused", ("job", name), sentence)
    });
    let mut findings = [
        listed(broken),
        Vec::from_iter(maintenance_finding(view, namespace)),
        listed(backlogs.into_iter()),
        gates(true),
        listed(workers.iter().flat_map(|worker| worker_findings(worker, view.now.wall))),
        listed(refused),
        listed(pod_findings(view, namespace)),
        listed(topic_findings(view, namespace)),
        listed(overruled),
        listed(self_paused),
        listed(pause_findings(view, namespace)),
        gates(false),
        listed(inactive_run_findings(view, namespace)),
    ]
    .concat();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    findings
}

fn backlog_findings<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = Finding> {
    let backlogs = ready_backlogs(view, namespace).chain(set_aside_backlogs(view, namespace));
    backlogs.filter_map(move |Backlog { queue, class, oldest, tasks }| {
        let why = explain_workers(view, namespace, queue, &class, Waiter::Backlog(tasks as usize));
        let waited = view.now.wall - oldest;
        let level = match &*why.cause {
            "no_worker" | "no_handler" | "old_worker" | "placement" => Level::Error,
            _ if waited < NOTABLE_WAIT => return None,
            _ => Level::Warning,
        };
        Some(finding(level, &why.cause, ("queue", queue), waiting(&why, tasks, "task", waited)))
    })
}

fn pod_findings<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = Finding> {
    view.attempts.with_progress().filter_map(move |at| {
        let trouble = pod_trouble(view, at)?;
        let run = view.state.run_in(namespace, at.run)?;
        let sentence = format!("Run {} of job {} is {trouble}.", at.run, run.definition.spec.name);
        Some(finding(Level::Warning, "pod", ("run", &at.run.to_string()), sentence))
    })
}

fn topic_findings<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = Finding> {
    view.state.topic_jobs(namespace).into_iter().filter_map(move |id| {
        let job = view.state.jobs.get(&id)?;
        let (name, topic) = (&job.spec().name, &job.topic.as_ref()?.name);
        let sentence =
            format!("Job {name} reads nothing: its namespace may not read topic {topic}.");
        let finding = finding(Level::Error, "topic_not_allowed", ("job", name), sentence);
        (!view.state.directory.may_read(namespace, topic)).then_some(finding)
    })
}

/// It is on purpose, but one that is forgotten stops everything. So it is a warning.
fn maintenance_finding(view: &View, namespace: &str) -> Option<Finding> {
    let why = explain_maintenance(view.state, namespace)?;
    let held = view.tasks.paused().iter().filter(|(pause, tasks)| {
        matches!(pause, Pause::Maintenance(_))
            && tasks.first().is_some_and(|(_, at)| view.state.run_in(namespace, at.run).is_some())
    });
    let sentence = match held.clone().filter_map(|(_, tasks)| tasks.first()).min() {
        Some((oldest, _)) => {
            let tasks: usize = held.map(|(_, tasks)| tasks.len()).sum();
            waiting(&why, tasks, "task", view.now.wall - *oldest)
        }
        None => why.sentence.clone(),
    };
    Some(finding(Level::Warning, &why.cause, ("", ""), sentence))
}

fn pause_findings<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = Finding> {
    view.tasks.paused().iter().filter_map(move |(pause, tasks)| {
        let (since, at) = *tasks.first()?;
        let run = view.state.run_in(namespace, at.run)?;
        let mut why = explain_task(view, at, run);
        let subject = match pause {
            Pause::Queue(queue) => ("queue", view.queues[*queue].name.as_str()),
            Pause::Maintenance(_) => return None,
            Pause::Job(_) => ("job", run.definition.spec.name.as_str()),
        };
        why.sentence = why.sentence.replacen("Its job", &format!("Job {}", subject.1), 1);
        let sentence = waiting(&why, tasks.len(), "task", view.now.wall - since);
        Some(finding(Level::Ok, &why.cause, subject, sentence))
    })
}

/// Locks with waiters and limits of 0 count as faults. A limit that paces work is doing its job.
fn gate_findings<'a>(
    view: &'a View,
    namespace: &'a str,
    is_fault: bool,
) -> impl Iterator<Item = Finding> {
    let gates = view.tasks.gates();
    let in_use: Box<dyn Iterator<Item = _>> = match is_fault {
        true => Box::new(gates.locks().chain(gates.limits())),
        false => Box::new(gates.in_use()),
    };
    in_use.filter_map(move |(key, usage)| {
        let outside = usage.holders.first().filter(|at| {
            let waiting = || view.state.task(**at).and_then(|task| task.waiting.as_ref());
            key.gate().is_exclusive()
                && waiting().is_some_and(|waiting| !waiting.lock_holder.is_empty())
                && view.state.attempt(**at).is_none()
        });
        let at = outside.copied().or(usage.waiters.first().map(|(_, rank)| rank.at))?;
        let (entry, run) = (view.tasks.get(at)?, view.state.run_in(namespace, at.run)?);
        let named = view.tasks.named_locks(at).find(|lock| lock.key == *key);
        let since = named.map_or(entry.rank.since, |lock| lock.since);
        let (job, waited) = (&run.definition.spec.name, view.now.wall - since);
        let shared = key.gate().shared_as();
        let is_shut = || gates.capacity(view.state, view.workers, key, view.now.wall) == 0;
        let stops_work = shared.is_some() && (key.gate().is_exclusive() || is_shut());
        if stops_work != is_fault || waited < NOTABLE_WAIT {
            return None;
        }
        let why = explain_task(view, at, run);
        let sentence =
            format!("Run {} of job {job} has waited {}. {}", at.run, span(waited), why.sentence);
        let level = if is_fault { Level::Warning } else { Level::Ok };
        Some(finding(level, &why.cause, shared.unwrap_or(("job", job)), sentence))
    })
}

/// Runs that are due, and wait for the submit rate, for their needs or for earlier runs of their job.
fn inactive_run_findings<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = Finding> {
    let slowed = view.runs.rates().slowed(namespace);
    let slowed = slowed.and_then(|runs| Some((*runs.first()?, runs.len())));
    slowed
        .into_iter()
        .chain(view.runs.waiting().firsts())
        .chain(view.runs.needy().firsts())
        .filter_map(move |(id, runs)| {
            let run = view.state.run_in(namespace, id)?;
            let (job, waited) = (&run.definition.spec.name, view.now.wall - run.due);
            let mut why = explain_run(view, id, run);
            if waited < NOTABLE_WAIT && why.cause != "quota" {
                return None;
            }
            why.sentence = format!("Run {id} of job {job}: {}", why.sentence);
            // A run of a past day has waited only since it was asked for.
            let waited = view.now.wall - run.due.max(Time(run.extras().asked_us));
            let sentence = waiting(&why, runs, "run", waited);
            let has_failed = view.runs.needy().awaited_by(id).any(|it| it.failure.is_some());
            let level = if has_failed { Level::Warning } else { Level::Ok };
            Some(finding(level, &why.cause, ("run", &why.run), sentence))
        })
}

fn worker_findings(worker: &v1::Worker, now: Time) -> Vec<Finding> {
    let (name, offset) = (&worker.name, Span::of(worker.clock_offset));
    let (mut findings, silence) = (Vec::new(), now - Time::of(worker.last_seen));
    let mut warn =
        |cause, text| findings.push(finding(Level::Warning, cause, ("worker", name), text));
    if offset.abs() > SKEW {
        let (by, side) =
            (span(offset.abs()), if offset > Span::ZERO { "ahead of" } else { "behind" });
        warn("clock_skew", format!("Worker {name}'s clock is {by} {side} the leader's."));
    }
    if !worker.pods_fault.is_empty() {
        warn("no_pods", format!("Worker {name} runs no pods: it {}.", worker.pods_fault));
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
