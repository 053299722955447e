//! How a namespace is doing, and why.

use std::collections::BTreeMap;
use std::time::Duration;

use duely_history::{History, Present};
use duely_proto::RunId;
use duely_proto::time::{self, Micros};
use duely_proto::v1::*;
use tokio::time::timeout;
use tonic::Code;

use super::call::{Call, off_thread};
use super::error::Result;
use super::history::{Found, failed};
use super::table::methods;
use super::{problems, storage, webhooks};

methods! {
    GetStatus: Viewer, local, get;
    Why: Viewer, leader, why;
    GetLatency: Viewer, leader, latency;
    GetTrends: Viewer, leader, trends;
}

/// The status is wanted most when things are broken, so it waits less than other calls do: for a
/// leader to appear, for one to answer, and for etcd's list of masters.
const FOR_A_LEADER: Duration = Duration::from_secs(1);
const FOR_AN_ANSWER: Duration = Duration::from_secs(6);
const FOR_ETCD: Duration = Duration::from_secs(1);
/// The 99th percentile of lateness from which it is a warning, in milliseconds.
const LATE_MS: f64 = 1_000.0;
const HISTORY_LAG: Duration = Duration::from_secs(10);
const BUSIEST_JOBS: usize = 20;
/// How many jobs whose Kafka topics are in trouble have a finding each.
const LISTED_TOPICS: usize = 10;

fn finding(level: Level, cause: &str, sentence: String) -> Finding {
    Finding { level: level.into(), cause: cause.into(), sentence, ..<_>::default() }
}

/// The leader tells of the work, and the master that was asked adds what it sees itself.
async fn get(call: Call, request: NamespaceRequest) -> Result<Status> {
    let call = Call { patience: FOR_A_LEADER, ..call };
    let namespace = request.namespace.clone();
    let serve = |call, request| Box::pin(of_leader(call, request)) as _;
    let asked = timeout(FOR_AN_ANSWER, GetStatus.at_leader(&call, request, serve));
    let masters =
        async { if call.forwarded_for.is_some() { Vec::new() } else { masters(&call).await } };
    let (asked, masters) = tokio::join!(asked, masters);
    let silent = |_| tonic::Status::unavailable("the leader does not answer");
    let mut status = match asked.map_err(silent).flatten() {
        Ok(status) => status,
        Err(cause) if cause.code() == Code::Unavailable && call.forwarded_for.is_none() => {
            let mut sentence = format!("Jobs may not be starting: {}.", cause.message());
            if let Some(why) = call.partition.last_step_down() {
                let name = &call.api.master.me().name;
                sentence += &format!(" Master {name} last gave up the lead because {why}.");
            }
            let findings = vec![finding(Level::Error, "no_leader", sentence)];
            Status { findings, ..Status::default() }
        }
        Err(cause) => return Err(cause),
    };
    let problems = problems::findings(&call.api.master, &namespace);
    // The leader has told of its own, and every master sees the same Kafka.
    let is_news = |found: &Finding| status.findings.iter().all(|known| known.cause != found.cause);
    let own =
        own_findings(&call).into_iter().chain(storage::findings(&call.api.master, &call.partition));
    let news = Vec::from_iter(own.chain(problems).filter(is_news));
    status.findings.extend(news);
    status.findings.sort_by_key(|finding| -finding.level);
    Ok(Status {
        health: status.findings.first().map_or(Level::Ok.into(), |worst| worst.level),
        cluster: call.api.master.backend().names.cluster().into(),
        namespace,
        partition: call.partition.number(),
        masters,
        configuration: configuration(&call),
        history_lag: Some(time::duration(call.partition.history().lag().as_micros() as i64)),
        ..status
    })
}

async fn of_leader(call: Call, request: NamespaceRequest) -> Result<Status> {
    let namespace = request.namespace.clone();
    let read = call.inspect(move |leader, now| {
        let (queues, findings) = (leader.queues(&namespace, now), leader.findings(&namespace, now));
        let held = leader.held_runs(&namespace);
        (leader.epoch(), queues, findings, held, leader.state().clone(), now.wall)
    });
    let ((epoch, queues, mut findings, held, state, now), offset) = read.await?;
    let namespace = request.namespace.clone();
    let maintenance = state.maintenance(&namespace).cloned();
    let secrets = call.api.master.settings().api.webhook_secrets.clone();
    let totals = off_thread(move || {
        let workload = held.count_as_queued(state.workload(&namespace, BUSIEST_JOBS));
        let of_secrets = webhooks::findings(secrets.as_deref(), &state, &namespace);
        (state.counts(&namespace), workload, state.running_attempts(&namespace), of_secrets)
    });
    let (counts, workload, running, of_secrets) = totals.await?;
    findings.extend(of_secrets);
    findings.extend(super::alerts::findings(&call, &request.namespace).await?);
    findings.extend(duely_core::expiring(&call.api.master.directory(), &request.namespace, now));
    findings.extend(topic_findings(&call, &request.namespace));

    let question = GetLatencyRequest { namespace: request.namespace, ..<_>::default() };
    let report = call.history_near(offset).await.latency(question, running, now).await;
    let latency = report.ok().and_then(|report| report.total);
    findings.extend(latency.as_ref().and_then(lateness));

    let sum = |part: fn(&Queue) -> u64| queues.iter().map(part).sum::<u64>();
    let (slots, free) = (sum(|queue| queue.slots.into()), sum(|queue| queue.free_slots.into()));
    Ok(Status {
        findings,
        leader: call.api.master.me().name.clone(),
        epoch,
        takeover: call.partition.takeovers().last(),
        jobs: counts.jobs,
        pending_runs: counts.pending_runs,
        waiting_runs: counts.waiting_runs,
        runs_awaiting_approval: counts.runs_awaiting_approval,
        workers: sum(|queue| queue.workers.into()) as u32,
        slots: slots as u32,
        running: sum(|queue| queue.running),
        backlog: sum(|queue| queue.backlog),
        latency,
        load: slots.saturating_sub(free) as f64 * 100.0 / slots.max(1) as f64,
        workload,
        maintenance,
        ..Status::default()
    })
}

/// What keeps the namespace's jobs from taking the records of their Kafka topics, the worst first.
fn topic_findings(call: &Call, namespace: &str) -> Vec<Finding> {
    let own = call.partition.sources().into_iter().filter(|it| it.namespace == namespace);
    let mut findings = Vec::from_iter(own.filter_map(|source| source.finding));
    findings.sort_by_key(|finding| -finding.level);
    if findings.len() > LISTED_TOPICS {
        findings.truncate(LISTED_TOPICS);
        findings[LISTED_TOPICS - 1].sentence += " More of this kind are not listed.";
    }
    findings
}

/// Time behind a lock or a limit is what the job asked for, so it alone is no warning.
fn lateness(row: &LatencyRow) -> Option<Finding> {
    let p99 = row.lateness.as_ref().map(|late| late.p99_ms).filter(|p99| *p99 >= LATE_MS)?;
    let segment = match row.dominant.as_str() {
        "trigger" => "trigger segment: the leader was absent, or slow to offer them",
        "dispatch" => "dispatch segment: their offers were slow to reach a worker",
        "queue" => "queue segment: they waited for a free slot",
        "cpu" => "cpu segment: their workers had slots for them, but were short of CPU",
        _ => return None,
    };
    let late = duely_spec::format_duration((p99 / 100.0).round() as i64 * 100 * time::MILLI);
    let sentence = format!(
        "In the last five minutes tasks started {late} late at the 99th percentile, mostly in the \
         {segment}."
    );
    Some(finding(Level::Warning, "late", sentence))
}

fn own_findings(call: &Call) -> Vec<Finding> {
    let (master, history) = (&call.api.master, call.partition.history());
    let (name, health) = (&master.me().name, master.backend().health());
    [
        (Level::Error, "kafka", "cannot use Kafka", health.kafka),
        (
            Level::Warning,
            "etcd",
            "cannot use etcd, so there is no failover and no lock",
            health.etcd,
        ),
        (Level::Warning, "history", "has stale history", staleness(history)),
    ]
    .into_iter()
    .filter_map(|(level, cause, what, why)| {
        Some(finding(level, cause, format!("Master {name} {what}: {}.", why?)))
    })
    .collect()
}

async fn masters(call: &Call) -> Vec<Master> {
    let master = &call.api.master;
    let listed = timeout(FOR_ETCD, master.masters()).await.ok().and_then(Result::ok);
    let leader = |partition: &crate::Partition| partition.leadership().borrow().leader.clone();
    let leaders: Vec<_> = master.partitions().iter().map(leader).collect();
    let known = || leaders.iter().flatten().chain([master.me()]).cloned().collect();
    let mut all: Vec<_> = listed.unwrap_or_else(known);
    all.sort_by_key(|info| (info.name.clone(), info.id));
    all.dedup_by_key(|info| info.id);
    let described = all.into_iter().map(|info| {
        let own =
            (0..).zip(&leaders).filter(|(_, at)| at.as_ref().is_some_and(|at| at.id == info.id));
        let leads = own.map(|(number, _)| number).collect();
        Master {
            name: info.name,
            address: info.address,
            leads,
            version: info.version,
            format: info.format.max(duely_proto::formats::FIRST),
        }
    });
    described.collect()
}

/// Any viewer sees this, so it names settings one by one, and none that can hold a secret.
fn configuration(call: &Call) -> BTreeMap<String, String> {
    let (master, switch) = (&call.api.master, |on| String::from(if on { "on" } else { "off" }));
    let settings = master.settings();
    let span = |span: Duration| duely_spec::format_duration(span.as_micros() as i64);
    [
        ("version", master.me().version.clone()),
        ("partitions", master.partitions().len().to_string()),
        ("auth", switch(call.api.access.tokens)),
        ("tls", switch(master.me().tls)),
        ("history_retention", span(settings.history_retention)),
        (
            "history_max_bytes",
            settings.history_max_bytes.map_or("none".into(), |it| it.to_string()),
        ),
        ("finished_topic", switch(settings.finished_topic)),
        ("log_retention", span(settings.log_retention)),
        ("key_window", span(settings.key_window)),
        ("max_pending_runs", settings.max_pending_runs.to_string()),
        ("max_pending_bytes", settings.max_pending_bytes.to_string()),
        ("max_queues", settings.max_queues.to_string()),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into()
}

async fn latency(call: Call, request: GetLatencyRequest) -> Result<GetLatencyResponse> {
    let namespace = request.namespace.clone();
    let ((running, now), offset) =
        call.read_state(move |state, now| (state.running_attempts(&namespace), now)).await?;
    call.history_near(offset).await.latency(request, running, now).await.map_err(failed)
}

async fn trends(call: Call, request: GetTrendsRequest) -> Result<GetTrendsResponse> {
    let namespace = request.namespace.clone();
    let read = call.read_state(move |state, now| {
        let (running, workers) =
            (state.running_attempts(&namespace), state.serving(&namespace, now));
        Present { now, running, workers }
    });
    let (present, offset) = read.await?;
    let history = call.history_near(offset).await;
    let mut answer = history.trends(request, present).await.map_err(failed)?;
    if let Some(why) = staleness(history) {
        answer
            .notes
            .push(format!("The leader's history is stale, so attempts are missing: {why}."));
    }
    Ok(answer)
}

fn staleness(history: &History) -> Option<String> {
    let lag = Some(history.lag()).filter(|lag| *lag >= HISTORY_LAG);
    history.trouble().or(lag.map(|lag| format!("it is {} s behind", lag.as_secs())))
}

async fn why(call: Call, request: WhyRequest) -> Result<Explanation> {
    let WhyRequest { namespace, subject } = request.clone();
    let explain = move |leader: &duely_core::Leader, now| leader.why(&namespace, &subject, now);
    let WhyRequest { namespace, subject } = request;
    let Some(id) = RunId::parse(&subject) else {
        return call.inspect(explain).await?.0.ok_or_else(|| {
            tonic::Status::not_found(format!("namespace {namespace:?} has no job {subject:?}"))
        });
    };
    match call.find(&namespace, id, explain).await? {
        Found::Unfinished(explanation, _) => Ok(explanation),
        Found::Finished { ended, .. } => Ok(explain_finished(ended.run.unwrap_or_default())),
    }
}

fn explain_finished(run: Run) -> Explanation {
    let (id, job, state) = (&run.id, &run.job, run.state());
    let verb = match state {
        RunState::Succeeded | RunState::Failed => state.word().to_owned(),
        _ => format!("was {}", state.word()),
    };
    let at = duely_spec::format_time(run.ended.or(run.due).micros() / time::SECOND * time::SECOND);
    let sentence = match run.reason.trim_end_matches('.') {
        "" => format!("Run {id} of {job} {verb} at {at}."),
        reason => format!("Run {id} of {job} {verb} at {at}: {reason}."),
    };
    let advice = match state {
        RunState::Failed => {
            format!("`duely logs {id}` shows its output, and `duely retry {id}` runs it again.")
        }
        RunState::Skipped | RunState::Missed if run.trigger() == Trigger::Schedule => {
            format!("`duely job backfill {job}` runs instants that did not run.")
        }
        RunState::Cancelled | RunState::Missed => format!("`duely retry {id}` runs it again."),
        _ => String::new(),
    };
    Explanation { cause: "finished".into(), sentence, advice, run: run.id }
}
