//! From a benchmark's attempts to its figures.

use std::rc::Rc;

use duely_proto::time::Micros;
use duely_proto::{RunId, v1};
use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use super::load::Plan;
use crate::out::table::{Table, cells, fields};
use crate::out::text::span;

const SEGMENTS: [&str; 3] = ["trigger", "dispatch", "queue"];

#[derive(Clone)]
struct Spans(Histogram<u64>);

impl Spans {
    fn new() -> Spans {
        Spans(Histogram::new(3).expect("three significant figures are allowed"))
    }

    fn record(&mut self, micros: i64) {
        self.0.record(micros.max(0).unsigned_abs()).expect("the histogram grows as needed");
    }

    /// p50, p95, p99 and the maximum.
    fn figures(&self) -> [i64; 4] {
        [0.5, 0.95, 0.99, 1.0].map(|quantile| self.0.value_at_quantile(quantile) as i64)
    }

    fn json(&self) -> Map<String, Value> {
        let names = ["p50_ms", "p95_ms", "p99_ms", "max_ms"].map(String::from);
        names.into_iter().zip(self.figures().map(ms)).collect()
    }
}

fn ms(micros: i64) -> Value {
    (micros as f64 / 1000.0).into()
}

/// What the attempts read so far say.
#[derive(Clone)]
pub struct Tally {
    plan: Plan,
    /// Each run's index in the plan, sorted by id.
    indexes: Rc<[(RunId, u32)]>,
    /// By index: how often the run started, and when it first did.
    starts: Vec<(u8, i64)>,
    started: u64,
    attempts: u64,
    via_topic: u64,
    segments: [Spans; 3],
}

impl Tally {
    pub fn new(plan: Plan, ids: Vec<RunId>) -> Tally {
        let mut indexes: Vec<_> = ids.into_iter().zip(0..).collect();
        indexes.sort_unstable();
        Tally {
            plan,
            starts: vec![(0, i64::MAX); indexes.len()],
            indexes: indexes.into(),
            started: 0,
            attempts: 0,
            via_topic: 0,
            segments: std::array::from_fn(|_| Spans::new()),
        }
    }

    /// How many runs have started.
    pub fn started(&self) -> u64 {
        self.started
    }

    pub fn add(&mut self, attempt: &v1::Attempt) {
        let find = |id| self.indexes.binary_search_by_key(&id, |&(id, _)| id).ok();
        let (Some(found), Some(started)) =
            (RunId::parse(&attempt.run).and_then(find), attempt.started)
        else {
            return;
        };
        let index = self.indexes[found].1;
        let (times, first) = &mut self.starts[index as usize];
        self.started += u64::from(*times == 0);
        (*times, *first) = (times.saturating_add(1), started.micros().min(*first));
        self.attempts += 1;
        self.via_topic += u64::from(attempt.via_topic);
        if index >= self.plan.warm_up() {
            let times = [attempt.due, attempt.offered, attempt.received, attempt.started];
            for (spans, pair) in self.segments.iter_mut().zip(times.windows(2)) {
                spans.record(pair[1].micros() - pair[0].micros());
            }
        }
    }

    /// A run that never started counts as late until `gave_up`, in the warm-up too.
    pub fn report(self, gave_up: i64, submit_rate: f64, history_lag: i64) -> Report {
        let mut report = Report {
            plan: self.plan,
            unstarted: 0,
            doubled: 0,
            lateness: Spans::new(),
            segments: self.segments,
            via_topic: self.via_topic as f64 / self.attempts.max(1) as f64,
            last_start: 0,
            submit_rate,
            history_lag,
        };
        for (index, &(times, first)) in (0..).zip(&self.starts) {
            let (due, started) = (self.plan.due(index), if times == 0 { gave_up } else { first });
            report.unstarted += u64::from(times == 0);
            report.doubled += u64::from(times > 1);
            report.last_start = report.last_start.max(started - self.plan.first_due);
            if index >= self.plan.warm_up() || times == 0 {
                report.lateness.record(started - due);
            }
        }
        report
    }
}

pub struct Report {
    plan: Plan,
    pub unstarted: u64,
    pub doubled: u64,
    lateness: Spans,
    segments: [Spans; 3],
    /// The share of attempts whose claim an event on the dispatch topic prompted.
    via_topic: f64,
    /// From the first due time.
    last_start: i64,
    submit_rate: f64,
    history_lag: i64,
}

impl Report {
    pub fn json(&self) -> Value {
        let segments = SEGMENTS.iter().zip(&self.segments);
        let segments: Map<_, _> =
            segments.map(|(&name, s)| (name.into(), s.json().into())).collect();
        let mut json = json!({
            "runs": self.plan.runs,
            "rate": self.plan.rate,
            "warm_up": self.plan.warm_up(),
            "unstarted": self.unstarted,
            "doubled": self.doubled,
        });
        for (name, figure) in self.lateness.json() {
            json[name] = figure;
        }
        json["last_start_ms"] = ms(self.last_start);
        json["via_topic"] = self.via_topic.into();
        json["submit_rate"] = self.submit_rate.round().into();
        json["history_lag_ms"] = ms(self.history_lag);
        json["segments"] = segments.into();
        json
    }

    pub fn text(&self) -> String {
        let Report { unstarted, doubled, .. } = self;
        let load = match self.plan {
            Plan { runs, rate: 0, .. } => format!("{runs}, all due at one instant"),
            Plan { runs, rate, .. } => {
                format!("{runs} at {rate} a second, the first {} as warm-up", self.plan.warm_up())
            }
        };
        let summary = fields([
            ("Runs", load.into()),
            ("Faults", format!("{unstarted} unstarted, {doubled} doubled").into()),
            ("Last start", format!("{} after the first was due", span(self.last_start)).into()),
            ("Via topic", format!("{:.1}% of attempts", self.via_topic * 100.0).into()),
            ("Stored at", format!("{:.0} runs a second", self.submit_rate).into()),
            ("History", format!("{} behind at the end", span(self.history_lag)).into()),
        ]);
        let all = SEGMENTS.into_iter().zip(&self.segments).chain([("lateness", &self.lateness)]);
        let rows = all.map(|(name, spans)| {
            let [p50, p95, p99, max] = spans.figures().map(span);
            cells![name, p50, p95, p99, max]
        });
        format!("{summary}\n{}", Table::new(["SEGMENT", "P50", "P95", "P99", "MAX"], rows))
    }
}

#[cfg(test)]
mod tests {
    use duely_proto::time::timestamp;

    use super::*;

    /// Four runs, due at 0, 1, 2 and 3 ms, and the starts of each.
    fn report(starts: [&[i64]; 4]) -> Value {
        let plan = Plan { runs: 4, rate: 1000, first_due: 0 };
        let ids = [9, 7, 8, 6].map(RunId);
        let mut tally = Tally::new(plan, ids.to_vec());
        for (id, starts) in ids.iter().zip(starts) {
            for &start in starts {
                let started = Some(timestamp(start));
                tally.add(&v1::Attempt { run: id.to_string(), started, ..Default::default() });
            }
        }
        tally.report(4_000, 1.0, 0).json()
    }

    #[test]
    fn the_warm_up_is_left_out_of_the_percentiles() {
        let report = report([&[2_000], &[1_100], &[2_200], &[3_300]]);
        assert_eq!((&report["p50_ms"], &report["max_ms"]), (&json!(0.2), &json!(0.3)));
        assert_eq!((&report["runs"], &report["last_start_ms"]), (&json!(4), &json!(3.3)));
    }

    #[test]
    fn unstarted_and_doubled_runs_count_against_it() {
        let report = report([&[100, 900], &[1_000], &[], &[3_100]]);
        let faults = ["unstarted", "doubled"].map(|fault| report[fault].as_u64());
        assert_eq!((faults, &report["max_ms"]), ([Some(1); 2], &json!(2.0)));
    }
}
