//! The checker. It holds three accounts against each other: what clients were told, what handlers
//! wrote, and history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use duely_client::v1::{AttemptState, RunState, Trigger};
use duely_proto::RunId;

use crate::handlers::ITEMS;
use crate::history::{History, Run};
use crate::load::{Acknowledged, Schedule};
use crate::witness::{Line, Name};
use crate::{order_checks, workflows};

pub struct Evidence {
    pub told: Acknowledged,
    pub lines: Vec<Line>,
    pub steps: Vec<workflows::Line>,
    pub history: History,
    /// When each worker was frozen, and so could not stop its handlers.
    pub freezes: Vec<(String, Range<i64>)>,
}

/// The broken promises, by the check that found them.
#[derive(Debug, Default)]
pub struct Findings(pub BTreeMap<&'static str, Vec<String>>);

macro_rules! demand {
    ($findings:expr, $holds:expr, $check:expr, $($what:tt)+) => {
        if !$holds {
            $findings.0.entry($check).or_default().push(format!($($what)+));
        }
    };
}
pub(crate) use demand;

/// An attempt's start, and the time of its end if it wrote one.
type Lives<'a> = HashMap<&'a Name, (&'a Line, Option<i64>)>;

impl Evidence {
    pub fn check(&self) -> Findings {
        let mut found = Findings::default();
        let lives = self.check_starts(&mut found);
        self.check_attempts(&lives, &mut found);
        self.check_submissions(&lives, &mut found);
        self.told.schedules.iter().for_each(|it| self.check_schedule(it, &mut found));
        self.check_outcomes(&mut found);
        self.check_locks(&lives, &mut found);
        workflows::check(&self.steps, &self.history, &self.frozen_attempts(&lives), &mut found);
        order_checks::check(&self.told.orders, &self.lines, &self.history, &mut found);
        found
    }

    /// The lost attempts whose workers were frozen after their starts.
    fn frozen_attempts(&self, lives: &Lives) -> BTreeSet<(RunId, u32)> {
        let was_frozen = |name: &&Name| {
            lives.get(*name).is_some_and(|(start, _)| {
                let mut own = self.freezes.iter().filter(|(worker, _)| **worker == *start.worker);
                own.any(|(_, frozen)| start.time <= frozen.end)
            })
        };
        let lost = self.history.attempts.iter().filter(|(_, state)| *state == AttemptState::Lost);
        lost.map(|(name, _)| name).filter(was_frozen).map(|name| (name.0, name.2)).collect()
    }

    fn check_starts(&self, found: &mut Findings) -> Lives<'_> {
        let mut lives = Lives::new();
        for line in &self.lines {
            if line.is_start {
                let earlier = lives.insert(&line.attempt, (line, None));
                demand!(found, earlier.is_none(), "started twice", "{line:?}");
                demand!(found, line.time >= line.due, "started early", "{line:?}");
            } else if let Some((_, end)) = lives.get_mut(&line.attempt) {
                *end = Some(line.time);
            }
        }
        lives
    }

    fn check_attempts(&self, lives: &Lives, found: &mut Findings) {
        let attempts = &self.history.attempts;
        for name in lives.keys() {
            let is_known = attempts.binary_search_by(|(known, _)| known.cmp(name)).is_ok();
            demand!(found, is_known, "started off the record", "{name:?}");
        }
        let mut succeeded = BTreeSet::new();
        for task in attempts.chunk_by(|(a, _), (b, _)| (a.0, &a.1) == (b.0, &b.1)) {
            for ((name, state), number) in task.iter().zip(1..) {
                demand!(found, name.2 == number, "attempts out of turn", "{task:?}");
                if *state == AttemptState::Succeeded {
                    let has_ended = lives.get(name).is_some_and(|(_, end)| end.is_some());
                    demand!(found, has_ended, "succeeded without running", "{name:?}");
                    demand!(
                        found,
                        number as usize == task.len(),
                        "rerun after success",
                        "{task:?}"
                    );
                    succeeded.insert(name.0);
                }
            }
        }
        for (id, run) in &self.history.runs {
            let is_borne_out = run.state != RunState::Succeeded || succeeded.contains(id);
            demand!(found, is_borne_out, "succeeded without running", "{id} {run:?}");
        }
    }

    fn check_submissions(&self, lives: &Lives, found: &mut Findings) {
        let started: BTreeSet<RunId> = lives.keys().map(|name| name.0).collect();
        let mut by_key = HashMap::new();
        for (id, run) in self.history.runs.iter().filter(|(_, run)| !run.key.is_empty()) {
            let earlier = by_key.insert(&*run.key, (*id, run));
            demand!(found, earlier.is_none(), "submitted twice", "{id} and {earlier:?}");
        }
        for (key, told) in &self.told.submitted {
            let kept = by_key.get(&**key).filter(|(id, _)| told.is_none_or(|told| told == *id));
            demand!(found, kept.is_some(), "acknowledged and lost", "{key} as {told:?}");
            let Some((id, run)) = kept else { continue };
            if self.told.cancelled.contains(key) {
                let holds = run.state == RunState::Cancelled && !started.contains(id);
                demand!(found, holds, "ran though cancelled", "{id} {run:?}");
            } else {
                // A broadcast has nobody left to run it if all of its workers go.
                let is_excused = &*run.job == "everywhere" && run.state == RunState::Failed;
                let holds = run.state == RunState::Succeeded || is_excused;
                demand!(found, holds, "acknowledged and not run", "{id} {run:?}");
            }
        }
    }

    /// Runs and records must cover the job's instants with no gap and no repeat.
    fn check_schedule(&self, schedule: &Schedule, found: &mut Findings) {
        let Schedule { job, period, from, until } = schedule;
        let is_own = |run: &&Run| *run.job == **job && run.trigger == Trigger::Schedule;
        let mut records: Vec<&Run> = self.history.runs.values().filter(is_own).collect();
        records.sort_by_key(|run| run.due);
        let mut next = from + period;
        for run in records {
            let (count, last) = run.span.unwrap_or((1, run.due));
            let follows = run.due == next && last == next + (count as i64 - 1) * period;
            demand!(found, follows, "instant unaccounted for", "{next} is next, not {run:?}");
            let is_explained = run.state == RunState::Succeeded
                || run.has_reason && run.state.is_final() && run.state != RunState::Failed;
            demand!(found, is_explained, "instant unaccounted for", "{run:?}");
            next = last + period;
        }
        demand!(found, next > *until, "instant unaccounted for", "{job} stops before {next}");
    }

    fn check_outcomes(&self, found: &mut Findings) {
        let of =
            |job: &'static str| self.history.runs.iter().filter(move |(_, run)| *run.job == *job);
        for (id, run) in &self.history.runs {
            demand!(found, run.state.is_final(), "stuck", "{id} {run:?}");
        }
        let sum = (ITEMS * (ITEMS + 1) / 2).to_string();
        for (id, run) in of("sum") {
            demand!(found, *run.result == sum, "items lost or doubled", "{id} {run:?}");
        }
        let mut parents: Vec<_> = of("after").map(|(_, run)| run.parent).collect();
        parents.sort();
        let is_once_each = parents.into_iter().eq(of("flaky").map(|(id, _)| Some(*id)));
        demand!(found, is_once_each, "follow-ups lost or doubled", "of the job flaky");
        let mut counts: Vec<_> = of("counter").map(|(_, run)| run.result.parse().ok()).collect();
        counts.sort();
        for (count, expected) in counts.into_iter().zip(1u64..) {
            demand!(found, count == Some(expected), "state lost", "{count:?} for {expected}");
        }
    }

    fn check_locks(&self, lives: &Lives, found: &mut Findings) {
        let was_frozen = |line: &Line, from: i64, to: i64| {
            let mut own = self.freezes.iter().filter(|(worker, _)| **worker == *line.worker);
            own.any(|(_, frozen)| frozen.start <= to && from <= frozen.end)
        };
        let mut holders = HashMap::<&str, (&Line, u64)>::new();
        for line in self.lines.iter().filter(|line| line.is_start) {
            let Some((lock, token)) = &line.lock else { continue };
            let Some((last, last_token)) = holders.insert(lock, (line, *token)) else { continue };
            // A handler that wrote no end died with its worker.
            let end = lives[&last.attempt].1.unwrap_or(last.time);
            let is_excused =
                was_frozen(last, last.time, end) || was_frozen(line, line.time, line.time);
            demand!(found, end <= line.time || is_excused, "lock shared", "{last:?} {line:?}");
            demand!(found, *token > last_token || is_excused, "token fell", "{last:?} {line:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 1 and 2 were submitted and held a lock in turn; 3 and 4 are a schedule's instants.
    fn sound() -> Evidence {
        let name = |run| (RunId(run), Box::from("main"), 1);
        let life = |run: u64| {
            [true, false].map(|is_start| Line {
                is_start,
                time: run as i64 * 10 + i64::from(!is_start),
                due: run as i64 * 10,
                attempt: name(run),
                worker: "w".into(),
                lock: (run < 3).then(|| ("a".into(), run)),
            })
        };
        let run = |id: u64| Run {
            key: if id < 3 { format!("k{id}").into() } else { "".into() },
            trigger: if id < 3 { Trigger::Submit } else { Trigger::Schedule },
            state: RunState::Succeeded,
            due: id as i64 * 10,
            ..Run::default()
        };
        Evidence {
            told: Acknowledged {
                submitted: [("k1".into(), Some(RunId(1))), ("k2".into(), None)].into(),
                cancelled: BTreeSet::new(),
                schedules: vec![Schedule { job: "".into(), period: 10, from: 20, until: 45 }],
                orders: <_>::default(),
            },
            lines: (1..=4).flat_map(life).collect(),
            steps: Vec::new(),
            history: History {
                runs: (1..=4).map(|id| (RunId(id), run(id))).collect(),
                attempts: (1..=4).map(|id| (name(id), AttemptState::Succeeded)).collect(),
            },
            freezes: Vec::new(),
        }
    }

    fn run(evidence: &mut Evidence, id: u64) -> &mut Run {
        evidence.history.runs.get_mut(&RunId(id)).unwrap()
    }

    #[test]
    fn each_broken_promise_is_found() {
        assert!(sound().check().0.is_empty());
        type Harm = fn(&mut Evidence);
        let harms: [(&str, Harm); 15] = [
            ("started twice", |it| it.lines.insert(4, it.lines[4].clone())),
            ("started early", |it| it.lines[0].due += 1),
            ("started off the record", |it| drop(it.history.attempts.pop())),
            ("succeeded without running", |it| drop(it.lines.pop())),
            ("rerun after success", |it| {
                it.history.attempts.push(((RunId(4), "main".into(), 2), AttemptState::Lost));
            }),
            ("submitted twice", |it| run(it, 2).key = "k1".into()),
            ("acknowledged and lost", |it| drop(it.history.runs.remove(&RunId(2)))),
            ("ran though cancelled", |it| it.told.cancelled.extend(["k1".into()])),
            ("instant unaccounted for", |it| drop(it.history.runs.remove(&RunId(3)))),
            ("stuck", |it| run(it, 1).state = RunState::Running),
            ("items lost or doubled", |it| run(it, 1).job = "sum".into()),
            ("follow-ups lost or doubled", |it| run(it, 1).job = "flaky".into()),
            ("state lost", |it| run(it, 1).job = "counter".into()),
            ("lock shared", |it| it.lines[1].time = 25),
            ("token fell", |it| it.lines[2].lock = Some(("a".into(), 1))),
        ];
        for (check, harm) in harms {
            let mut evidence = sound();
            harm(&mut evidence);
            let found = evidence.check();
            assert!(found.0.contains_key(check), "{check}: {found:?}");
        }
    }
}
