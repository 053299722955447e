//! Trace context, and the export of one span for each attempt as OTLP/HTTP JSON.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use duely_service::Outage;
use serde_json::{Value, json};

use super::collector::{Answer, Collector};
use crate::host::{CLEANUP_STEP, Host, lock};
use crate::{Error, Settings};

/// Past this many waiting spans, new ones are dropped and counted.
const QUEUE: usize = 8192;
const BATCH: usize = 256;
const PERIOD: Duration = Duration::from_millis(500);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MOST_BACKOFF: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is heeded in full.
const MOST_ASKED: Duration = Duration::from_secs(3600);
/// How long one batch is tried.
const PATIENCE: Duration = Duration::from_secs(300);
const LOG_EVERY: Duration = Duration::from_secs(60);
const KIND_CONSUMER: u8 = 5;

/// An attempt's place in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    trace: u128,
    parent: Option<u64>,
    span: u64,
    flags: u8,
}

impl Trace {
    /// A new span under a W3C `traceparent`, or in a trace of its own if there is no valid one.
    pub fn under(traceparent: &str) -> Trace {
        let span = rand::random::<u64>().max(1);
        let parsed = || match traceparent.split('-').collect::<Vec<_>>()[..] {
            [_, trace, parent, flags, ..] if trace.len() == 32 && parent.len() == 16 => {
                Some(Trace {
                    trace: u128::from_str_radix(trace, 16).ok().filter(|id| *id != 0)?,
                    parent: Some(u64::from_str_radix(parent, 16).ok().filter(|id| *id != 0)?),
                    flags: u8::from_str_radix(flags, 16).ok()?,
                    span,
                })
            }
            _ => None,
        };
        parsed().unwrap_or_else(|| Trace { trace: rand::random(), parent: None, span, flags: 1 })
    }

    pub fn header(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & 1 == 1
    }
}

pub(crate) struct Span {
    pub trace: Trace,
    pub name: String,
    pub started_us: i64,
    pub ended_us: i64,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Value {
    let pair = |(key, text)| json!({"key": key, "value": {"stringValue": text}});
    pairs.into_iter().map(pair).collect()
}

impl Span {
    fn into_json(self) -> Value {
        json!({
            "traceId": format!("{:032x}", self.trace.trace),
            "spanId": format!("{:016x}", self.trace.span),
            "parentSpanId": self.trace.parent.map(|id| format!("{id:016x}")).unwrap_or_default(),
            "name": self.name,
            "kind": KIND_CONSUMER,
            "startTimeUnixNano": format!("{}000", self.started_us),
            "endTimeUnixNano": format!("{}000", self.ended_us),
            "attributes": attributes(self.attributes),
            "status": match self.error {
                Some(message) => json!({"code": 2, "message": message}),
                None => json!({"code": 1}),
            },
        })
    }
}

/// Spans that have been put into a request.
struct Batch {
    json: Vec<u8>,
    count: u64,
    made: Instant,
    tries: u32,
    next_try: Instant,
}

impl Batch {
    fn of(host: &Host, spans: Vec<Span>) -> Batch {
        let (count, now) = (spans.len() as u64, Instant::now());
        let resource = attributes([
            ("service.name", "duely-worker".into()),
            ("service.instance.id", host.name.clone()),
            ("service.version", env!("CARGO_PKG_VERSION").into()),
        ]);
        let spans = Value::from_iter(spans.into_iter().map(Span::into_json));
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": resource},
            "scopeSpans": [{"scope": {"name": "duely"}, "spans": spans}],
        }]});
        Batch { json: body.to_string().into(), count, made: now, tries: 0, next_try: now }
    }

    /// Doubles with each try, less up to half at random, so that workers do not return together.
    fn put_off(&mut self, asked: Duration) {
        let backoff = MOST_BACKOFF.min(FIRST_BACKOFF * (1 << self.tries.min(16)));
        let wait = backoff.mul_f64(rand::random_range(0.5..=1.0)).max(asked.min(MOST_ASKED));
        (self.tries, self.next_try) = (self.tries + 1, Instant::now() + wait);
    }
}

/// The spans that were dropped since the log last said so, and why the latest were.
#[derive(Default)]
struct Dropped {
    count: u64,
    cause: String,
    logged: Option<Instant>,
}

pub(crate) struct Spans {
    collector: Collector,
    waiting: Mutex<VecDeque<Span>>,
    /// It stays here until the collector has answered for good. Only its holder sends.
    batch: tokio::sync::Mutex<Option<Batch>>,
    dropped: Mutex<Dropped>,
}

impl Spans {
    /// `None` if the worker exports none.
    pub fn new(settings: &Settings) -> Result<Option<Spans>, Error> {
        let collector = Collector::new(settings, |name| std::env::var(name).ok())?;
        let (waiting, batch, dropped) = <_>::default();
        Ok(collector.map(|collector| Spans { collector, waiting, batch, dropped }))
    }

    pub fn add(&self, host: &Host, span: Span) {
        let mut waiting = lock(&self.waiting);
        if waiting.len() < QUEUE {
            waiting.push_back(span);
        } else {
            self.count_dropped(host, 1, "too many were waiting for the collector");
        }
    }

    fn count_dropped(&self, host: &Host, count: u64, cause: &str) {
        if count > 0 {
            host.metrics.dropped_spans.inc_by(count);
            let mut dropped = lock(&self.dropped);
            dropped.count += count;
            cause.clone_into(&mut dropped.cause);
        }
    }

    fn log_dropped(&self, at_most_every: Duration) {
        let mut dropped = lock(&self.dropped);
        if dropped.count > 0 && dropped.logged.is_none_or(|at| at.elapsed() >= at_most_every) {
            let next = Dropped { logged: Some(Instant::now()), ..Dropped::default() };
            let Dropped { count, cause, .. } = std::mem::replace(&mut *dropped, next);
            drop(dropped);
            tracing::warn!(count, cause, "dropped spans");
        }
    }

    fn next_batch(&self, host: &Host) -> Option<Batch> {
        let mut waiting = lock(&self.waiting);
        let count = waiting.len().min(BATCH);
        let spans = Vec::from_iter(waiting.drain(..count));
        drop(waiting);
        (count > 0).then(|| Batch::of(host, spans))
    }

    /// Sends what waits, until the collector must be left alone. Tells how its last try went.
    async fn flush(&self, host: &Host) -> Option<Result<(), String>> {
        let (mut held, mut last) = (self.batch.lock().await, None);
        loop {
            if held.is_none() {
                *held = self.next_batch(host);
            }
            let Some(batch) = held.as_mut().filter(|it| it.next_try <= Instant::now()) else {
                return last;
            };
            match self.collector.post(batch.json.clone()).await {
                Answer::Taken { rejected } => {
                    self.count_dropped(
                        host,
                        rejected.min(batch.count),
                        "the collector rejected them",
                    );
                    (*held, last) = (None, Some(Ok(())));
                }
                Answer::Refused { cause } => {
                    self.count_dropped(host, batch.count, &cause);
                    *held = None;
                    return Some(Err(cause));
                }
                Answer::Later { cause, wait } => {
                    if batch.made.elapsed() >= PATIENCE {
                        self.count_dropped(host, batch.count, &cause);
                        *held = self.next_batch(host);
                    }
                    held.iter_mut().for_each(|batch| batch.put_off(wait));
                    return Some(Err(cause));
                }
            }
        }
    }

    /// A last try, as the worker stops.
    pub async fn finish(&self, host: &Host) {
        let _ = tokio::time::timeout(CLEANUP_STEP, self.flush(host)).await;
        let batch = self.batch.try_lock().ok().and_then(|mut held| held.take());
        let left = std::mem::take(&mut *lock(&self.waiting)).len() as u64;
        self.count_dropped(host, left + batch.map_or(0, |it| it.count), "the worker is stopping");
        self.log_dropped(Duration::ZERO);
    }
}

pub(crate) async fn export_spans(host: Arc<Host>) {
    let mut outage = Outage::new("export spans to --otlp-endpoint");
    while let Some(spans) = &host.spans {
        tokio::time::sleep(PERIOD).await;
        match spans.flush(&host).await {
            None => {}
            Some(Ok(())) => outage.succeeded(),
            Some(Err(cause)) => outage.failed(cause),
        }
        spans.log_dropped(LOG_EVERY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_stays_in_its_parents_trace_and_keeps_its_sampling() {
        let trace = Trace::under("00-000000000000000000000000000000ab-00000000000000cd-00");
        assert_eq!((trace.trace, trace.parent, trace.is_sampled()), (0xab, Some(0xcd), false));
        assert_eq!(Trace::under(&trace.header()).parent, Some(trace.span));
    }

    #[test]
    fn a_missing_or_broken_parent_begins_a_new_trace() {
        for text in ["", "00-ab-cd-01", "00-00000000000000000000000000000000-00000000000000cd-01"] {
            let trace = Trace::under(text);
            assert_eq!((trace.parent, trace.is_sampled()), (None, true));
        }
    }
}
