//! A master's metrics. No label names a job, a run or a worker, so the number of series depends
//! only on the number of partitions, namespaces, queues and the topics that trigger jobs.
//!
//! What describes a namespace comes from its leader alone, so that a sum over masters is right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use duely_backend::ProblemKind;
use duely_core::Counts;
use duely_history::{BOUNDS_US, NamespaceTotals, QueueTotals, SEGMENTS};
use duely_proto::time::Micros;
use duely_proto::v1::{AttemptState, Queue, RunState, StepKind, StepState, Worker, WorkerState};
use futures::future::join_all;

use super::exposition::Scrape;
use super::{PATIENCE, leads, namespaces, process, queues};
use crate::{Master, Partition, Stats};

const DEMAND: (&str, &str) =
    ("duely_queue_demand", "The workers that it would take to run it all at once.");

/// The body of `/metrics`, as OpenMetrics text.
pub async fn metrics(master: &Master) -> String {
    let mut scrape = Scrape::default();
    let health = master.backend().health();
    for (name, help, up) in [
        ("duely_ready", "Whether /readyz passes.", master.readiness().is_ok()),
        ("duely_kafka_up", "Whether Kafka answers.", health.kafka.is_none()),
        ("duely_etcd_up", "Whether etcd answers.", health.etcd.is_none()),
    ] {
        scrape.gauge(name, help, &[], f64::from(up));
    }
    let problems = master.problems();
    for (kind, label) in ProblemKind::ALL {
        let count = problems.iter().filter(|problem| problem.kind == *kind).count();
        let help =
            "What is wrong although Kafka and etcd answer, such as topics that cannot be read.";
        scrape.gauge("duely_backend_problems", help, &[("kind", label)], count as f64);
    }
    let expiring = duely_core::count_expiring(&master.directory(), duely_service::now_us());
    let help = "Tokens' secrets that are in use and about to end.";
    scrape.gauge("duely_tokens_expiring", help, &[], expiring as f64);
    let version = [("version", &master.me().version[..])];
    scrape.gauge("duely_build_info", "The master's version.", &version, 1.0);
    process::collect(&mut scrape);

    let views = join_all(master.partitions().iter().map(|partition| View::of(master, partition)));
    for (partition, view) in master.partitions().iter().zip(views.await) {
        journal(&mut scrape, partition);
        history(&mut scrape, partition);
        super::storage::collect(&mut scrape, partition);
        if let Some(view) = view {
            for Tenant { name, .. } in &view.tenants {
                events(&mut scrape, name, partition.history().namespace_totals(name));
            }
            view.collect(&mut scrape, partition.history().totals());
            sources(&mut scrape, partition);
            steps(&mut scrape, partition);
        }
    }
    scrape.into_text()
}

fn journal(scrape: &mut Scrape, partition: &Partition) {
    let (number, stats) = (partition.number().to_string(), partition.stats());
    let labels = [("partition", &number[..])];
    let read = |count: &AtomicU64| count.load(Relaxed) as f64;
    let epoch = partition.leadership().borrow().epoch;
    let snapshot_time = stats.snapshot_time_us.load(Relaxed) as f64 / 1e6;
    for (name, help, value) in [
        ("duely_leader", "Whether this master leads the partition.", f64::from(leads(partition))),
        ("duely_epoch", "Rises with each new leader.", epoch as f64),
        (
            "duely_journal_offset",
            "The next offset to read.",
            stats.journal_offset.load(Relaxed) as f64,
        ),
        ("duely_links", "Workers' open links.", read(&stats.links)),
        ("duely_direct_streams", "Streams of direct workers.", read(&stats.direct_streams)),
        ("duely_snapshot_bytes", "The size of the newest snapshot.", read(&stats.snapshot_bytes)),
        ("duely_snapshot_timestamp_seconds", "When it was written; 0 for none.", snapshot_time),
    ] {
        scrape.gauge(name, help, &labels, value);
    }
    for (name, help, count) in [
        ("duely_journal_bytes", "Bytes read from the journal.", &stats.journal_bytes),
        ("duely_dispatched", "Dispatch events published.", &stats.dispatched),
        ("duely_lease_renewals", "Renewals of direct workers' leases.", &stats.lease_renewals),
        (
            "duely_dropped_log_pieces",
            "Pieces of direct workers' logs that found no room.",
            &stats.dropped_log_pieces,
        ),
        ("duely_rejects", "Messages of the submit topic that were refused.", &stats.rejects),
        (
            "duely_renewed_bytes",
            "Bytes of large values that were written to the journal again.",
            &stats.renewed_bytes,
        ),
        (
            "duely_refused_webhooks",
            "Calls of webhooks that were refused for their signatures.",
            &stats.refused_webhooks,
        ),
        (
            "duely_dropped_alert_notices",
            "Notices that a route will never get.",
            &stats.dropped_alerts,
        ),
        ("duely_snapshots", "Snapshots written and verified.", &stats.snapshots),
    ] {
        scrape.counter(name, help, &labels, read(count));
    }

    for (cause, count) in partition.takeovers().counts() {
        let help = "How often this master took the lead from another.";
        scrape.counter("duely_takeovers", help, &[labels[0], ("cause", cause)], count as f64);
    }

    let mut counts = Vec::from_iter(stats.commit_buckets.iter().map(|count| count.load(Relaxed)));
    counts.push(stats.commits.load(Relaxed).saturating_sub(counts.iter().sum()));
    scrape.histogram(
        "duely_commit_seconds",
        "From writing a batch to reading it back.",
        &labels,
        (&Stats::COMMIT_BOUNDS_US, &counts),
        stats.commit_micros.load(Relaxed),
    );

    let logs = ("logs", partition.history().stats().corrupt_logs as f64);
    for (topic, count) in
        stats.corrupt().map(|(topic, n)| (topic, read(n))).into_iter().chain([logs])
    {
        let labels = [labels[0], ("topic", topic)];
        scrape.counter("duely_corrupt_messages", "Messages passed over.", &labels, count);
    }
}

fn history(scrape: &mut Scrape, partition: &Partition) {
    let (number, history) = (partition.number().to_string(), partition.history());
    let (labels, stats) = ([("partition", &number[..])], history.stats());
    for (name, help, value) in [
        ("duely_history_lag_seconds", "How far the index is behind.", history.lag().as_secs_f64()),
        (
            "duely_history_up",
            "Whether the index can be written.",
            history.trouble().is_none().into(),
        ),
        ("duely_history_disk_bytes", "The size of the index's files.", stats.disk_bytes as f64),
    ] {
        scrape.gauge(name, help, &labels, value);
    }
    let help = "How often a file of the index was thrown away.";
    scrape.counter("duely_history_rebuilds", help, &labels, stats.rebuilds as f64);
}

fn steps(scrape: &mut Scrape, partition: &Partition) {
    use StepKind::{Approval, Child, Code, First, Signal, Sleep};
    use StepState::{Cancelled, Failed, Rejected, Succeeded, TimedOut};
    let (number, totals) = (partition.number().to_string(), partition.history().step_totals());
    for kind in [Code, Sleep, Signal, Approval, Child, First] {
        for state in [Succeeded, Failed, TimedOut, Rejected, Cancelled] {
            let labels =
                [("partition", &number[..]), ("kind", kind.word()), ("state", state.word())];
            let count = totals.get(&(kind, state)).copied().unwrap_or(0);
            scrape.counter("duely_steps", "Steps that ended.", &labels, count as f64);
        }
    }
}

fn events(scrape: &mut Scrape, namespace: &str, totals: NamespaceTotals) {
    for (effect, count) in [
        ("started", totals.started),
        ("joined", totals.joined),
        ("filtered", totals.filtered),
        ("error", totals.errors),
        ("refused", totals.refused),
        ("unreadable", totals.unreadable),
        ("unmatched", totals.unmatched),
    ] {
        let labels = [("namespace", namespace), ("effect", effect)];
        let help = "Events, once for each job that they could trigger.";
        scrape.counter("duely_events", help, &labels, count as f64);
    }
    let help = "Runs that had not succeeded by their deadlines.";
    scrape.counter("duely_late_runs", help, &[("namespace", namespace)], totals.late_runs as f64);
}

fn sources(scrape: &mut Scrape, partition: &Partition) {
    // The greatest lag among a topic's jobs, and whether all of them can read it.
    let mut topics = BTreeMap::<(String, String), (u64, bool)>::new();
    for source in partition.sources() {
        let (lag, is_up) = topics.entry((source.namespace, source.topic)).or_insert((0, true));
        *lag = source.lag.max(*lag);
        *is_up &= source.finding.is_none_or(|finding| finding.cause != "topic_unreadable");
    }
    for ((namespace, topic), (lag, is_up)) in &topics {
        let labels = [("namespace", &namespace[..]), ("topic", &topic[..])];
        let help = "Offsets of a topic that the jobs it triggers have yet to take.";
        scrape.gauge("duely_trigger_lag", help, &labels, *lag as f64);
        scrape.gauge(
            "duely_trigger_up",
            "Whether that topic can be read.",
            &labels,
            f64::from(*is_up),
        );
    }
}

/// What only a partition's leader knows.
struct View {
    queues: Vec<Queue>,
    tenants: Vec<Tenant>,
}

struct Tenant {
    name: String,
    counts: Counts,
    is_in_maintenance: bool,
    workers: Vec<Worker>,
    /// The queues that its jobs name.
    named: Vec<String>,
    firing: usize,
    routes: Vec<duely_proto::v1::AlertRouteStatus>,
    adaptive_limits: Vec<(String, u32)>,
}

impl View {
    async fn of(master: &Master, partition: &Partition) -> Option<View> {
        let queues = queues(master, partition).await?;
        let names = namespaces(master, partition);
        let tenants = partition.inspect(move |leader, now| {
            let tenant = |name: String| {
                let (counts, workers) = (leader.state().counts(&name), leader.workers(&name, now));
                let named = leader.state().queue_names(&name).map(String::from).collect();
                let adaptive_limits = leader.state().adaptive_values(&name);
                let is_in_maintenance = leader.state().maintenance(&name).is_some();
                let (firing, routes) = (leader.firing_alerts(&name), leader.alert_routes(&name));
                Tenant {
                    firing,
                    routes,
                    name,
                    counts,
                    is_in_maintenance,
                    workers,
                    named,
                    adaptive_limits,
                }
            };
            names.into_iter().map(tenant).collect()
        });
        let (tenants, _) = tokio::time::timeout(PATIENCE, tenants).await.ok()?.ok()?;
        Some(View { queues, tenants })
    }

    fn collect(self, scrape: &mut Scrape, totals: Vec<QueueTotals>) {
        self.tenants.iter().for_each(|it| tenant(scrape, it));
        // To an autoscaler a missing series is a fault, and a pool at zero may be idle for days.
        let known: BTreeSet<_> = self.queues.iter().map(|it| (&it.namespace, &it.name)).collect();
        for Tenant { name, named, .. } in &self.tenants {
            for queue in named.iter().filter(|queue| !known.contains(&(name, *queue))) {
                scrape.gauge(DEMAND.0, DEMAND.1, &[("namespace", name), ("queue", queue)], 0.);
            }
        }
        let mut totals: BTreeMap<_, _> =
            totals.into_iter().map(|it| ((it.namespace.clone(), it.queue.clone()), it)).collect();
        for it in self.queues {
            queue(scrape, &it);
            // Prometheus sees a counter's first step only if it has seen the zero. But the zeros
            // take ten times the room of the rest, so a queue that nothing uses goes without.
            if it.workers > 0 || it.backlog + it.held + it.running > 0 {
                totals.entry((it.namespace, it.name)).or_default();
            }
        }
        for ((namespace, queue), totals) in &totals {
            outcomes(scrape, [("namespace", namespace), ("queue", queue)], totals);
        }
    }
}

fn tenant(scrape: &mut Scrape, tenant: &Tenant) {
    let labels = [("namespace", &tenant.name[..])];
    super::alerts::collect(scrape, &tenant.name, tenant.firing, &tenant.routes);
    super::guards::collect(scrape, &tenant.name, &tenant.workers, &tenant.adaptive_limits);
    let offsets = tenant.workers.iter().map(|worker| worker.clock_offset.micros().unsigned_abs());
    let skew = offsets.max().unwrap_or(0) as f64 / 1e6;
    for (name, help, value) in [
        ("duely_jobs", "Stored jobs.", tenant.counts.jobs as f64),
        (
            "duely_jobs_self_paused",
            "Jobs that their pause_after_failures has paused.",
            tenant.counts.self_paused_jobs as f64,
        ),
        ("duely_maintenance", "Whether it is in maintenance.", tenant.is_in_maintenance.into()),
        ("duely_pending_runs", "Unfinished runs, due or not.", tenant.counts.pending_runs as f64),
        (
            "duely_waiting_runs",
            "Runs that sleep, or wait for a signal, an approval or a child run.",
            tenant.counts.waiting_runs as f64,
        ),
        (
            "duely_runs_awaiting_approval",
            "Runs with a step that waits for approval.",
            tenant.counts.runs_awaiting_approval as f64,
        ),
        ("duely_clock_skew_seconds", "The largest offset of a worker's clock.", skew),
    ] {
        scrape.gauge(name, help, &labels, value);
    }
    for (state, word) in [
        (WorkerState::Ready, "ready"),
        (WorkerState::Draining, "draining"),
        (WorkerState::Silent, "silent"),
        (WorkerState::Starved, "starved"),
    ] {
        let count = tenant.workers.iter().filter(|worker| worker.state() == state).count();
        scrape.gauge("duely_workers", "Workers.", &[labels[0], ("state", word)], count as f64);
    }
}

fn queue(scrape: &mut Scrape, queue: &Queue) {
    let labels = [("namespace", &queue.namespace[..]), ("queue", &queue.name[..])];
    let oldest_wait = queue.oldest_wait.micros() as f64 / 1e6;
    for (name, help, value) in [
        (DEMAND.0, DEMAND.1, demand(queue)),
        ("duely_queue_backlog", "Tasks that wait only for a worker.", queue.backlog as f64),
        ("duely_queue_oldest_wait_seconds", "How long the oldest of them has waited.", oldest_wait),
        (
            "duely_queue_unservable",
            "Waiting tasks that no worker can run.",
            queue.unservable as f64,
        ),
        ("duely_queue_held", "Tasks behind a lock, limit, pause or backoff.", queue.held as f64),
        ("duely_queue_running", "Running attempts.", queue.running as f64),
        ("duely_queue_workers", "Live workers.", queue.workers.into()),
        ("duely_queue_slots", "Their slots.", queue.slots.into()),
        ("duely_queue_paused", "Whether the queue is paused.", queue.paused.into()),
    ] {
        scrape.gauge(name, help, &labels, value);
    }
}

/// Tasks over the slots of an average worker. With no worker to go by, any work asks for one.
fn demand(queue: &Queue) -> f64 {
    let tasks = (queue.backlog + queue.running) as f64;
    match queue.slots {
        0 => tasks.min(1.0),
        slots => tasks * f64::from(queue.workers) / f64::from(slots),
    }
}

fn outcomes(
    scrape: &mut Scrape,
    [namespace, queue]: [(&'static str, &str); 2],
    totals: &QueueTotals,
) {
    for (number, count) in (0..).zip(totals.runs) {
        if let Some(state) = RunState::try_from(number).ok().filter(|state| state.is_final()) {
            let labels = [namespace, queue, ("state", state.word())];
            scrape.counter("duely_runs", "Runs that ended.", &labels, count as f64);
        }
    }
    for (number, count) in (0..).zip(totals.attempts) {
        let ended = |state: &_| !matches!(state, AttemptState::Unspecified | AttemptState::Running);
        if let Some(state) = AttemptState::try_from(number).ok().filter(ended) {
            let labels = [namespace, queue, ("state", state.word())];
            scrape.counter("duely_attempts", "Attempts that ended.", &labels, count as f64);
        }
    }
    for (segment, buckets) in SEGMENTS.into_iter().zip(&totals.segments) {
        let labels = [namespace, queue, ("segment", segment)];
        let (name, help, labels) = match segment {
            "lateness" => ("duely_lateness_seconds", "From due to started.", &labels[..2]),
            // Apart from the segments, whose sum would otherwise count it twice.
            "cpu" => ("duely_cpu_wait_seconds", "Of the queue segment, for a CPU.", &labels[..2]),
            _ => ("duely_segment_seconds", "The parts of an attempt's time.", &labels[..]),
        };
        scrape.histogram(name, help, labels, (&BOUNDS_US, &buckets.counts), buckets.sum_us);
    }
}
