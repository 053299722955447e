//! Answers a question about a window, away from the thread that fills it.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::or_default;
use duely_proto::time::{Micros, SECOND, duration, timestamp};
use duely_proto::v1::{Attempt, GetLatencyRequest, GetLatencyResponse, LatencyRow, Sample};

use super::row::Row;
use super::segments::Spans;
use super::slot::{By, SLOWEST, Slot, Table};
use super::{Activity, FINE, HORIZON, round_down};
use crate::error::{Error, Result};
use crate::histogram::Sparse;

/// How many names a report tells apart.
const ROWS: usize = 1_000;

pub(crate) struct Question {
    pub(super) namespace: String,
    pub(super) from: i64,
    now: i64,
    by: By,
    slowest: usize,
}

impl Question {
    pub fn new(request: &GetLatencyRequest, now: i64) -> Result<Question> {
        let by = match request.by.trim().to_ascii_lowercase().as_str() {
            "" | "queue" => By::Queue,
            "job" => By::Job,
            "worker" => By::Worker,
            _ => return Err(Error::Invalid("by: use queue, job or worker".into())),
        };
        let window = match request.window.micros() {
            0 => 300 * SECOND,
            window @ 1..=HORIZON => window,
            _ => {
                let advice = "use a span of up to one hour; trends reach further back";
                return Err(Error::Invalid(format!("window: {advice}")));
            }
        };
        let namespace = or_default(&request.namespace).into();
        let slowest = SLOWEST.min(request.slowest as usize);
        Ok(Question { namespace, from: now - window, now, by, slowest })
    }
}

/// What a namespace has on record since a question's start.
#[derive(Default)]
pub(crate) struct Window {
    pub(super) slots: Vec<Arc<Slot>>,
    pub(super) activity: Vec<(i64, Activity)>,
}

impl Window {
    pub fn report(mut self, question: &Question, running: Vec<Attempt>) -> GetLatencyResponse {
        let mut live = Slot::default();
        for attempt in &running {
            Spans::of(attempt).inspect(|spans| live.record(attempt, spans));
        }
        self.slots.push(Arc::new(live));

        let (mut total, mut table, mut ranked) =
            (Row::default(), Table::new(ROWS), Slot::default());
        for slot in &self.slots {
            slot.table(By::Queue).rows.values().for_each(|row| total.merge(row));
            table.merge(slot.table(question.by));
            ranked.merge_slowest(slot);
        }
        let scratch = &mut Sparse::scratch();
        let mut rows: Vec<_> =
            table.rows.iter().map(|(name, row)| row.report(name, scratch)).collect();
        let p99 = |row: &LatencyRow| row.lateness.map_or(0.0, |lateness| lateness.p99_ms);
        rows.sort_by(|a, b| p99(b).total_cmp(&p99(a)).then_with(|| a.name.cmp(&b.name)));

        let slowest = ranked.slowest.into_values().rev().take(question.slowest);
        let step = if question.now - question.from <= 900 * SECOND { FINE } else { 60 * SECOND };
        GetLatencyResponse {
            total: Some(total.report("", scratch)),
            rows,
            slowest: slowest.map(Arc::unwrap_or_clone).collect(),
            samples: self.samples(question, step),
            step: Some(duration(step)),
        }
    }

    fn samples(&self, question: &Question, step: i64) -> Vec<Sample> {
        let times = (round_down(question.from, step)..=question.now).step_by(step as usize);
        let mut steps: BTreeMap<i64, Activity> =
            times.map(|time| (time, Activity::default())).collect();
        for (time, activity) in &self.activity {
            if let Some(step) = steps.get_mut(&round_down(*time, step)) {
                step.succeeded += activity.succeeded;
                step.failed += activity.failed;
                step.started += activity.started;
                step.sums.iter_mut().zip(activity.sums).for_each(|(sum, part)| *sum += part);
            }
        }
        let sample = |(time, Activity { succeeded, failed, started, sums })| {
            let [trigger_ms, dispatch_ms, queue_ms, held_ms, cpu_ms] =
                sums.map(|sum| sum / f64::from(started.max(1)) / 1e3);
            let time = Some(timestamp(time));
            Sample { time, succeeded, failed, trigger_ms, dispatch_ms, queue_ms, held_ms, cpu_ms }
        };
        steps.into_iter().map(sample).collect()
    }
}
