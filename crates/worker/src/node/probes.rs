//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use duely_backend::{Problem, ProblemKind};
use duely_ledger::Load;
use duely_proto::wire::Ending;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::Settings;
use crate::attempt::ending_word;
use crate::host::Host;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the probes ask of the worker's way to its cluster.
pub(crate) trait Health: Send + Sync + 'static {
    /// Why the worker can take no work, if it cannot.
    fn trouble(&self) -> Option<String>;

    /// This worker's own share of the consumer group's lag.
    fn lag(&self) -> u64 {
        0
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    lag: Gauge,
    demand: Gauge<f64, AtomicU64>,
    slots: Gauge,
    running: Gauge,
    buffered: Gauge,
    unconfirmed: Gauge,
    linked: Gauge,
    draining: Gauge,
    problems: Family<[(&'static str, &'static str); 1], Gauge>,
    /// By the number of the ending.
    ended: Vec<Counter>,
    pub kafka_partitions: Gauge,
    pub starved: Gauge,
    pub clock_offset: Gauge<f64, AtomicU64>,
    pub corrupt: Counter,
    pub dropped_spans: Counter,
    pub can_run_pods: Gauge,
    pub adopted_pods: Counter,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(format!("duely_worker_{name}"), help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(settings: &Settings, name: &str) -> Metrics {
        let mut registry = Registry::default();
        let r = &mut registry;
        let lag = Gauge::default();
        r.register(
            "kafka_consumer_lag",
            "Waiting events in this worker's Kafka partitions",
            lag.clone(),
        );
        let info: Family<Vec<(&str, String)>, Gauge> = add(r, "info", "Who this worker is");
        let labels = vec![
            ("worker", name.replace(['"', '\\'], "_")),
            ("duely_namespace", settings.namespace.clone()),
            ("queue", settings.queue.clone()),
            ("version", env!("CARGO_PKG_VERSION").into()),
        ];
        info.get_or_create(&labels).set(1);
        let slots: Gauge = add(r, "slots", "How many attempts can run at once");
        slots.set(settings.slots.into());
        add::<Gauge>(r, "fast_slots", "Slots kept for the fast lane")
            .set(settings.fast_slots.into());
        let attempts: Family<[(&str, &str); 1], Counter> = add(r, "attempts", "Ended attempts");
        let endings = (0..).map_while(|number| Ending::try_from(number).ok());
        let ended =
            endings.map(|end| attempts.get_or_create(&[("ending", ending_word(end))]).clone());
        Metrics {
            lag,
            slots,
            ended: ended.collect(),
            demand: add(r, "demand", "Own lag plus running attempts, for each slot"),
            running: add(r, "running", "Attempts that hold a slot"),
            buffered: add(r, "buffered", "Dispatch events that wait for a slot"),
            unconfirmed: add(r, "unconfirmed", "Reports that no leader has confirmed"),
            linked: add(r, "linked", "1 while linked to a leader"),
            draining: add(r, "draining", "1 while draining"),
            problems: add(r, "backend_problems", "What is wrong although Kafka and etcd answer"),
            kafka_partitions: add(r, "partitions", "Kafka partitions that this worker reads"),
            starved: add(r, "starved", "1 while below --min-free-memory or --min-free-disk"),
            clock_offset: add(r, "clock_offset_seconds", "How far ahead of the leader's clock"),
            corrupt: add(r, "corrupt_messages", "Dispatch messages that were passed over"),
            dropped_spans: add(r, "dropped_spans", "Spans that did not reach the collector"),
            can_run_pods: add(r, "can_run_pods", "1 while allowed and able to run pods"),
            adopted_pods: add(
                r,
                "adopted_pods",
                "Kubernetes Jobs taken over from earlier attempts",
            ),
            registry,
        }
    }

    /// How many slots the worker has now, which its next hello says.
    pub fn slots(&self) -> u32 {
        self.slots.get() as u32
    }

    pub fn observe(&self, slots: u32, load: Load) {
        self.slots.set(slots.into());
        self.running.set(load.running as i64);
        self.buffered.set(load.buffered as i64);
        self.unconfirmed.set(load.unconfirmed as i64);
    }

    pub fn is_busy(&self) -> bool {
        self.running.get() > 0
    }

    /// Whether it has anything to report, now or soon.
    pub fn has_work(&self) -> bool {
        self.unconfirmed.get() + self.running.get() > 0
    }

    pub fn ended(&self, ending: Ending) {
        self.ended[ending as usize].inc();
    }
}

fn metrics(host: &Host, health: &dyn Health) -> String {
    let (metrics, lag) = (&host.metrics, health.lag() as i64);
    metrics.lag.set(lag);
    metrics.demand.set((lag + metrics.running.get()) as f64 / f64::from(metrics.slots()));
    metrics.linked.set(host.peer.borrow().is_some().into());
    metrics.draining.set(host.draining.is_cancelled().into());
    let problems = health.problems();
    for (kind, label) in ProblemKind::ALL.iter().filter(|(kind, _)| kind.is_of_backend()) {
        let count = problems.iter().filter(|problem| problem.kind == *kind).count();
        metrics.problems.get_or_create(&[("kind", label)]).set(count as i64);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .expect("a string grows as needed");
    text
}

fn readiness(host: &Host, health: &dyn Health) -> (StatusCode, String) {
    let draining = host.draining.is_cancelled().then(|| "draining".to_owned());
    match draining.or_else(|| health.trouble()) {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

pub(crate) fn router(host: &Arc<Host>, health: impl Health) -> Router {
    let probed = (host.clone(), Arc::new(health));
    let (measured, health) = probed.clone();
    let metrics = move || async move { ([(CONTENT_TYPE, FORMAT)], metrics(&measured, &*health)) };
    let router = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(move || async move { readiness(&probed.0, &*probed.1) }))
        .route("/metrics", get(metrics));
    duely_service::guard(router, &host.settings.allowed_hosts)
}
