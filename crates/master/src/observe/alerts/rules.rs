//! What counts as wrong, and how to say it.

use std::collections::BTreeMap;
use std::time::Duration;

use duely_history::Finished;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{Attempt, Queue, RunState};

use super::ObserveArgs;
use super::tracker::{Detail, Key, Kind, Tracker};

/// A late start counts for this long, which is several looks.
pub(super) const RECENT: i64 = 5 * SECOND;
/// How much of a run's reason an alert repeats, in characters.
const REASON: usize = 500;

fn key(kind: Kind, namespace: &str, subject: &str) -> Key {
    Key { kind, namespace: namespace.into(), subject: subject.into() }
}

pub(super) fn micros(span: Duration) -> i64 {
    span.as_micros() as i64
}

fn words(span: i64) -> String {
    match span / SECOND {
        0 => format!("{} ms", span / 1_000),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3_600),
    }
}

pub(super) fn run_ended(tracker: &mut Tracker, run: &Finished, now: i64) {
    let key = |kind| key(kind, run.namespace(), run.job());
    let detail = |verb| {
        let reason = run.ended().and_then(|ended| ended.run).unwrap_or_default().reason;
        let reason = match reason.char_indices().nth(REASON) {
            Some((end, _)) => format!("{}…", &reason[..end]),
            None => reason,
        };
        let text = format!("Run {} of job {} {verb}: {reason}", run.id, run.job());
        Detail { text, run: run.id.to_string() }
    };
    match run.state {
        RunState::Failed => {
            tracker.raise(key(Kind::RunFailed), now, || detail("failed"));
            tracker.clear(&key(Kind::RunMissed), now);
        }
        RunState::Missed => tracker.raise(key(Kind::RunMissed), now, || detail("was missed")),
        RunState::Succeeded if !tracker.is_empty() => {
            tracker.clear(&key(Kind::RunFailed), now);
            tracker.clear(&key(Kind::RunMissed), now);
        }
        _ => {}
    }
}

/// What is wrong at present. `attempts` are the running ones, and the latest of those just ended.
pub(super) fn survey(
    args: &ObserveArgs,
    queues: &[Queue],
    attempts: &[Attempt],
    now: i64,
) -> Vec<(Key, Detail)> {
    let mut wrong = BTreeMap::new();
    for Queue { namespace, name, workers, backlog, unservable, oldest_wait, paused, .. } in queues {
        let stranded = if *workers == 0 { *backlog.max(unservable) } else { *unservable };
        let (kind, text) = match oldest_wait.micros() {
            _ if *paused => continue,
            _ if stranded > 0 => (
                Kind::NoWorker,
                format!("No worker can run {stranded} of the tasks in queue {name}"),
            ),
            wait if wait > micros(args.alert_late) => {
                let text = format!("A task in queue {name} has waited {} for a slot", words(wait));
                (Kind::Late, text)
            }
            _ => continue,
        };
        wrong.insert(key(kind, namespace, name), Detail { text, run: String::new() });
    }
    for attempt @ Attempt { namespace, job, queue, run, worker, .. } in attempts {
        let Some(started) = attempt.started.map(|time| time.micros()) else { continue };
        let (age, late) = (now - started, started - attempt.due.micros() - attempt.held.micros());
        if age < RECENT && late > micros(args.alert_late) {
            wrong.entry(key(Kind::Late, namespace, queue)).or_insert_with(|| Detail {
                text: format!(
                    "Run {run} of job {job} started {} late in queue {queue}",
                    words(late)
                ),
                run: run.clone(),
            });
        }
        if attempt.ended.is_none() && age > micros(args.alert_long_running) {
            wrong.entry(key(Kind::LongRunning, namespace, job)).or_insert_with(|| Detail {
                text: format!("Run {run} of job {job} has run for {} on {worker}", words(age)),
                run: run.clone(),
            });
        }
    }
    wrong.into_iter().collect()
}

/// The sentence of a recovery notice.
pub(super) fn recovery(Key { kind, subject, .. }: &Key) -> String {
    match kind {
        Kind::RunFailed => format!("Job {subject} no longer fails"),
        Kind::RunMissed => format!("Job {subject} runs again"),
        Kind::Late => format!("Queue {subject} is no longer late"),
        Kind::LongRunning => format!("Job {subject} has no long-running attempt any more"),
        Kind::NoWorker => format!("Queue {subject} has no task without a worker any more"),
    }
}
