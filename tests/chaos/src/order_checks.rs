//! The checks of [orders](crate::orders): triggers, needs and deadlines.

use std::collections::BTreeMap;

use duely_client::v1::{AttemptState, RunState};
use duely_proto::RunId;

use crate::check::{Findings, demand};
use crate::history::{History, Run};
use crate::orders::{DEADLINE, Data, Sent};
use crate::witness::Line;

const TRIGGERED: [&str; 5] = ["on-event", "on-batch", "on-record", "on-success", "on-late"];
/// The jobs that `needy` needs.
const NEEDED: [&str; 2] = ["on-event", "on-record"];

pub fn check(sent: &Sent, lines: &[Line], history: &History, found: &mut Findings) {
    check_triggers(sent, history, found);
    let ends = successful_ends(lines, history);
    check_needs(lines, history, &ends, found);
    check_deadlines(history, &ends, found);
}

/// Says what was checked. It fails if no deadline passed, since nothing then tried `on_late`.
pub fn report(sent: &Sent, history: &History) {
    let [batches, late] = ["on-batch", "on-late"].map(|job| runs_of(history, job).count());
    let (orders, records) = (sent.orders.len(), sent.records.len());
    println!("{orders} orders: {records} records, {batches} batches, {late} deadlines passed");
    assert!(late > 0, "no run was ever late");
}

fn runs_of<'a>(history: &'a History, job: &'a str) -> impl Iterator<Item = (&'a RunId, &'a Run)> {
    history.runs.iter().filter(move |(_, run)| *run.job == *job)
}

/// The orders that are not as often in `got` as in `wanted`, each with its surplus.
fn differences(
    wanted: impl IntoIterator<Item = u64>,
    got: impl IntoIterator<Item = Option<u64>>,
) -> BTreeMap<Option<u64>, i64> {
    let mut surplus = BTreeMap::new();
    let changes = wanted.into_iter().map(|n| (Some(n), -1)).chain(got.into_iter().map(|n| (n, 1)));
    changes.for_each(|(order, change)| *surplus.entry(order).or_default() += change);
    surplus.retain(|_, surplus| *surplus != 0);
    surplus
}

fn check_triggers(sent: &Sent, history: &History, found: &mut Findings) {
    let (all, of) = (|| sent.orders.keys().copied(), |job| runs_of(history, job));
    let orders_of = |job| of(job).map(|(_, run)| run.order);
    let batched = of("on-batch").flat_map(|(_, run)| {
        let batch: Vec<Data> = serde_json::from_str(&run.input).unwrap_or_default();
        batch.into_iter().map(|data| Some(data.n))
    });
    for (check, wrong) in [
        ("event lost or doubled", differences(all(), orders_of("on-event"))),
        ("batched event lost or doubled", differences(all(), batched)),
        ("record lost or doubled", differences(sent.records.clone(), orders_of("on-record"))),
        ("job's success lost or doubled", differences(all(), orders_of("on-success"))),
    ] {
        demand!(found, wrong.is_empty(), check, "these orders have so many too many: {wrong:?}");
    }
    for (id, run) in TRIGGERED.into_iter().flat_map(of) {
        demand!(found, run.state == RunState::Succeeded, "triggered and not run", "{id} {run:?}");
    }
    for (n, id) in &sent.orders {
        let run = history.runs.get(id).filter(|run| run.order == Some(*n));
        let has_run = run.is_some_and(|run| run.state == RunState::Succeeded);
        demand!(found, has_run, "need never met", "order {n}: {id} {run:?}");
    }
}

/// When the handler of each run of an order ended the attempt that is on record as its success.
fn successful_ends(lines: &[Line], history: &History) -> BTreeMap<RunId, i64> {
    let has_succeeded = |line: &&Line| {
        let at = history.attempts.binary_search_by(|(name, _)| name.cmp(&line.attempt));
        at.is_ok_and(|at| history.attempts[at].1 == AttemptState::Succeeded)
    };
    let is_of_order =
        |line: &&Line| history.runs.get(&line.attempt.0).is_some_and(|run| run.order.is_some());
    let ends = lines.iter().filter(|line| !line.is_start).filter(is_of_order).filter(has_succeeded);
    ends.map(|line| (line.attempt.0, line.time)).collect()
}

fn check_needs(
    lines: &[Line],
    history: &History,
    ends: &BTreeMap<RunId, i64>,
    found: &mut Findings,
) {
    let mut first_success = BTreeMap::new();
    for (id, &end) in ends {
        let run = &history.runs[id];
        let first = first_success.entry((&*run.job, run.order)).or_insert(end);
        *first = end.min(*first);
    }
    for line in lines.iter().filter(|line| line.is_start) {
        let needy = history.runs.get(&line.attempt.0).filter(|run| &*run.job == "needy");
        let Some(run) = needy else { continue };
        for job in NEEDED {
            let met = first_success.get(&(job, run.order));
            let holds = met.is_some_and(|met| *met <= line.time);
            demand!(found, holds, "started before its need", "{line:?}; {job} ended at {met:?}");
        }
    }
}

fn check_deadlines(history: &History, ends: &BTreeMap<RunId, i64>, found: &mut Findings) {
    let mut alarms = BTreeMap::<Option<RunId>, Vec<&Run>>::new();
    runs_of(history, "on-late").for_each(|(_, it)| alarms.entry(it.parent).or_default().push(it));
    for (id, run) in runs_of(history, "needy") {
        let deadline = run.due + DEADLINE.as_micros() as i64;
        let own = alarms.remove(&Some(*id)).unwrap_or_default();
        let is_late = run.ended > deadline || ends.get(id).is_some_and(|end| *end > deadline);
        let is_once = own.len() == usize::from(is_late);
        demand!(found, is_once, "on_late lost or doubled", "{id} {run:?} has {own:?}");
        let is_in_time = own.iter().all(|alarm| alarm.due >= deadline);
        demand!(found, is_in_time, "on_late before the deadline", "{id} {run:?} has {own:?}");
    }
    demand!(found, alarms.is_empty(), "on_late lost or doubled", "of no such run: {alarms:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run's handler starts at `due`, and ends at `ended`.
    struct Story {
        sent: Sent,
        runs: Vec<Run>,
        /// The runs, by id, whose only attempt was lost.
        lost: Vec<u64>,
    }

    const LATE: i64 = DEADLINE.as_micros() as i64 + 100;

    /// Order 1 is in time and order 2 is late. The record of order 2 was written twice.
    fn sound() -> Story {
        let run = |job: &str, order: u64, due: i64, ended: i64| Run {
            job: job.into(),
            state: RunState::Succeeded,
            order: Some(order),
            due,
            ended,
            ..Run::default()
        };
        let runs = vec![
            run("needy", 1, 20, 30),
            run("needy", 2, 20, LATE),
            run("on-event", 1, 0, 10),
            run("on-event", 2, 0, 10),
            run("on-record", 1, 0, 10),
            run("on-record", 2, 0, 10),
            run("on-record", 2, 40, 50),
            run("on-success", 1, 10, 20),
            run("on-success", 2, 10, 20),
            Run { input: r#"[{"n":2},{"n":1}]"#.into(), order: None, ..run("on-batch", 0, 0, 10) },
            Run { parent: Some(RunId(1)), ..run("on-late", 2, LATE, LATE) },
        ];
        let sent = Sent { orders: [(1, RunId(0)), (2, RunId(1))].into(), records: vec![1, 2, 2] };
        Story { sent, runs, lost: Vec::new() }
    }

    fn findings(Story { sent, runs, lost }: Story) -> Vec<&'static str> {
        let (mut history, mut lines) = (History::default(), Vec::new());
        for (id, run) in (0..).zip(runs) {
            let attempt = (RunId(id), Box::from("main"), 1);
            lines.extend([(true, run.due), (false, run.ended)].map(|(is_start, time)| {
                let (attempt, worker) = (attempt.clone(), "w".into());
                Line { is_start, time, due: run.due, attempt, worker, lock: None }
            }));
            let end = if lost.contains(&id) { AttemptState::Lost } else { AttemptState::Succeeded };
            history.attempts.push((attempt, end));
            history.runs.insert(RunId(id), run);
        }
        let mut found = Findings::default();
        check(&sent, &lines, &history, &mut found);
        found.0.into_keys().collect()
    }

    fn double(story: &mut Story, id: usize) {
        story.runs.push(story.runs[id].clone());
    }

    #[test]
    fn each_broken_promise_is_found() {
        assert_eq!(findings(sound()), [""; 0]);
        type Harm = fn(&mut Story);
        let harms: [(&str, Harm); 16] = [
            ("event lost or doubled", |it| double(it, 2)),
            ("batched event lost or doubled", |it| double(it, 9)),
            ("batched event lost or doubled", |it| it.runs[9].input = r#"[{"n":1}]"#.into()),
            ("record lost or doubled", |it| double(it, 4)),
            ("record lost or doubled", |it| drop(it.runs.remove(6))),
            ("job's success lost or doubled", |it| double(it, 7)),
            ("job's success lost or doubled", |it| it.runs[8].order = Some(1)),
            ("triggered and not run", |it| it.runs[9].state = RunState::Failed),
            ("need never met", |it| it.runs[0].state = RunState::Missed),
            ("started before its need", |it| it.runs[4].ended = 21),
            ("started before its need", |it| it.lost.push(2)),
            ("on_late lost or doubled", |it| double(it, 10)),
            ("on_late lost or doubled", |it| drop(it.runs.pop())),
            ("on_late lost or doubled", |it| it.runs[1].ended = 30),
            ("on_late lost or doubled", |it| it.runs[10].parent = Some(RunId(2))),
            ("on_late before the deadline", |it| it.runs[10].due = 30),
        ];
        for (check, harm) in harms {
            let mut story = sound();
            harm(&mut story);
            assert_eq!(findings(story), [check]);
        }
    }
}
