//! Trace context, and the export of one span for each attempt as OTLP/HTTP JSON.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use duely_service::Outage;
use reqwest::{Client, Url};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::error::chain;
use crate::host::{Host, lock};

/// Past this many waiting spans, new ones are dropped and counted.
const QUEUE: usize = 8192;
const BATCH: usize = 256;
const PERIOD: Duration = Duration::from_millis(500);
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

pub(crate) struct Spans {
    url: Url,
    client: OnceCell<Client>,
    waiting: Mutex<Vec<Span>>,
}

impl Spans {
    pub fn new(endpoint: &Url) -> Spans {
        let mut url = endpoint.clone();
        let base = endpoint.path().trim_end_matches('/').trim_end_matches("/v1/traces");
        url.set_path(&format!("{base}/v1/traces"));
        Spans { url, client: OnceCell::new(), waiting: Mutex::default() }
    }

    pub fn add(&self, host: &Host, span: Span) {
        let mut waiting = lock(&self.waiting);
        if waiting.len() < QUEUE {
            waiting.push(span);
        } else {
            host.metrics.dropped_spans.inc();
        }
    }

    /// Sends what waits. At the first failure the rest is dropped: spans are not worth a backlog.
    pub async fn flush(&self, host: &Host) -> Result<usize, String> {
        let mut spans = std::mem::take(&mut *lock(&self.waiting));
        let count = spans.len();
        while !spans.is_empty() {
            let unsent = spans.len() as u64;
            let batch = spans.drain(..spans.len().min(BATCH)).map(Span::into_json).collect();
            if let Err(cause) = self.post(host, batch).await {
                host.metrics.dropped_spans.inc_by(unsent);
                return Err(chain(&cause.without_url()));
            }
        }
        Ok(count)
    }

    async fn post(&self, host: &Host, spans: Value) -> reqwest::Result<()> {
        let build = || async {
            let client = Client::builder().no_proxy().timeout(Duration::from_secs(5));
            // Plain HTTP must work on a machine that has no authorities installed.
            if self.url.scheme() == "http" { client.tls_certs_only([]) } else { client }.build()
        };
        let resource = attributes([
            ("service.name", "duely-worker".into()),
            ("service.instance.id", host.name.clone()),
            ("service.version", env!("CARGO_PKG_VERSION").into()),
        ]);
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": resource},
            "scopeSpans": [{"scope": {"name": "duely"}, "spans": spans}],
        }]});
        let request = self.client.get_or_try_init(build).await?.post(self.url.clone()).json(&body);
        request.send().await?.error_for_status().map(drop)
    }
}

pub(crate) async fn export_spans(host: Arc<Host>) {
    let mut outage = Outage::new("export spans to --otlp-endpoint");
    while let Some(spans) = &host.spans {
        tokio::time::sleep(PERIOD).await;
        match spans.flush(&host).await {
            Ok(0) => {}
            Ok(_) => outage.succeeded(),
            Err(cause) => outage.failed(cause),
        }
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
