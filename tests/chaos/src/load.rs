//! The steady load: schedules, and clients that note what they are told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use duely_client::{Client, NewRun, NewSignal, v1};
use duely_harness::{PATIENCE, eventually};
use duely_proto::RunId;
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_worker::CancellationToken;
use futures::{StreamExt, stream};
use prost::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::orders::{Orders, Sent};
use crate::site::{Role, Site};
use crate::{block_on, now_us, workflows};

const JOBS: &str = include_str!("jobs.yaml");
/// Each scheduled job's name, period in milliseconds, and other fields.
const SCHEDULES: [(&str, i64, &str); 7] = [
    ("tick-once", 200, "overlap: allow, misfire: once"),
    ("tick-skip", 200, "overlap: allow, misfire: skip"),
    ("tick-all", 200, "overlap: allow, misfire: all"),
    ("tick-fast", 200, "overlap: allow, lane: fast"),
    ("slow-skip", 500, "overlap: skip, params: {ms: '700'}"),
    ("slow-queue", 500, "overlap: queue, params: {ms: '100'}"),
    ("slow-replace", 500, "overlap: replace, params: {ms: '700'}"),
];
/// Each beat has one run of the next of these, beside the plain ones.
const MIX: &str = "quick urgent long locked locked locked locked capped capped placed flaky \
                   shards everywhere sum counter shell pipeline";
/// With direct workers, the mix has these too.
const DIRECT_MIX: [&str; 2] = ["named", "named"];
/// With both kinds of worker, it has these as well.
const CONSUMED_MIX: [&str; 2] = ["consumed-locked", "consumed-locked"];
/// There is one order in so many beats.
const BEATS_AN_ORDER: u64 = 8;
/// How many beats' requests may be unanswered. Past that the load falls behind, and catches up.
const IN_FLIGHT: usize = 16;

/// What clients were told.
#[derive(Default)]
pub struct Acknowledged {
    /// Each acknowledged key, with its run. Kafka's acknowledgement names none.
    pub submitted: BTreeMap<String, Option<RunId>>,
    /// The keys whose cancel was answered with "cancelled".
    pub cancelled: BTreeSet<String>,
    pub schedules: Vec<Schedule>,
    pub orders: Sent,
}

/// A job that was to fire every `period` after `from`, at least until `until`.
#[derive(Clone)]
pub struct Schedule {
    pub job: String,
    pub period: i64,
    pub from: i64,
    pub until: i64,
}

pub struct Load {
    clients: Arc<Clients>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

struct Clients {
    client: Client,
    producer: FutureProducer,
    topic: String,
    rate: u64,
    beats: u64,
    /// The jobs of the plain runs, in turn.
    plain: Vec<&'static str>,
    mix: Vec<&'static str>,
    /// The workflows that the site's kinds of worker can run.
    workflows: Vec<&'static str>,
    orders: Orders,
    told: Mutex<Acknowledged>,
    acknowledged: AtomicU64,
}

pub fn apply_jobs(site: &Site, scheduled: bool) {
    let job = |(name, period, rest): (&str, i64, &str)| match scheduled {
        true => format!("  - {{name: {name}, schedule: {{every: {period}ms}}, {rest}}}\n"),
        false => format!("  - {{name: {name}, {rest}}}\n"),
    };
    site.cluster.apply(&(JOBS.to_owned() + &SCHEDULES.map(job).concat()));
}

impl Load {
    /// Submits `rate` plain runs a second, in `beats` requests, and the mix.
    pub fn start(site: &Site, rate: u64, beats: u64) -> Load {
        apply_jobs(site, true);
        let schedule = |(job, period, _): (&str, i64, _)| {
            let request = v1::JobRequest { name: job.into(), ..<_>::default() };
            let found = block_on(site.client.api().get_job(request)).expect("the job");
            let from = found.job.unwrap_or_default().updated.micros();
            Schedule { job: job.into(), period: period * MILLI, from, until: from }
        };
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", site.kafka.brokers()).set("log_level", "0");
        let mut mix: Vec<&str> = MIX.split(' ').collect();
        let mut plain = vec!["once"];
        if !site.workers_of(Role::DirectWorker).is_empty() {
            mix.extend(DIRECT_MIX);
            if !site.workers_of(Role::Worker).is_empty() {
                mix.extend(CONSUMED_MIX);
                plain.extend(["once", "consumed"]);
            }
        }
        let kinds = [Role::DirectWorker, Role::Worker].into_iter().zip(workflows::JOBS);
        let staffed = kinds.filter(|(role, _)| !site.workers_of(*role).is_empty());
        let producer: FutureProducer =
            config.set("message.timeout.ms", "10000").create().expect("a producer");
        let clients = Arc::new(Clients {
            orders: Orders::prepare(&site.cluster, site.client.clone(), producer.clone()),
            workflows: staffed.map(|(_, job)| job).collect(),
            client: site.client.clone(),
            producer,
            topic: site.cluster.topic("submit.0"),
            rate,
            beats,
            plain,
            mix,
            told: Mutex::new(Acknowledged {
                schedules: SCHEDULES.map(schedule).into(),
                ..<_>::default()
            }),
            acknowledged: AtomicU64::new(0),
        });
        let (stop, began) = (CancellationToken::new(), Instant::now());
        let (stopped, sender) = (stop.clone().cancelled_owned(), clients.clone());
        let due = stream::iter(0..).then(move |beat: u64| async move {
            sleep_until(began + Duration::from_millis(beat * 1000 / beats)).await;
            beat
        });
        let send = move |beat| sender.clone().beat(beat);
        let task = tokio::spawn(due.take_until(stopped).for_each_concurrent(IN_FLIGHT, send));
        Load { clients, stop, task }
    }

    pub fn acknowledged(&self) -> u64 {
        self.clients.acknowledged.load(Relaxed)
    }

    /// Ends the clients and the schedules, and waits until nothing is unfinished or held.
    pub fn finish(self, site: &Site) -> Acknowledged {
        self.stop.cancel();
        let answered = block_on(async { tokio::time::timeout(3 * PATIENCE, self.task).await });
        answered.expect("an answer to every request").expect("the clients to end well");
        let mut told = std::mem::take(&mut *self.clients.told.lock().expect("no panic"));
        told.schedules.iter_mut().for_each(|schedule| schedule.until = now_us());
        apply_jobs(site, false);
        block_on(self.clients.orders.close());
        // It follows every other message on the topic, so the leader has read those once it is known.
        block_on(self.clients.produce("last".into()));
        eventually("all work to end, and no lock, permit or lag to be left", 5 * PATIENCE, || {
            block_on(leftovers(&site.client))
        });
        Acknowledged { orders: self.clients.orders.sent(), ..told }
    }
}

async fn leftovers(client: &Client) -> Result<(), Box<dyn std::error::Error>> {
    let api = client.api();
    let filter = Some(v1::RunFilter { job: "urgent".into(), ..<_>::default() });
    let latest = api.list_runs(v1::ListRunsRequest { filter, limit: 1, ..<_>::default() }).await?;
    let pending = api.get_status(<_>::default()).await?.pending_runs;
    let oldest = api.list_runs(v1::ListRunsRequest { limit: 1, ..<_>::default() }).await?.runs;
    let locks = api.list_locks(<_>::default()).await?.locks;
    let limits = api.list_limits(<_>::default()).await?.limits;
    let queues = api.list_queues(<_>::default()).await?.queues;
    let is_done = latest.runs.iter().any(|run| run.key == "last")
        && pending == 0
        && locks.is_empty()
        && limits.iter().all(|limit| limit.running == 0)
        && queues.iter().all(|queue| queue.running == 0 && queue.lag == Some(0));
    let left = || format!("{pending} runs, {oldest:?} {locks:?} {limits:?} {queues:?}").into();
    if is_done { Ok(()) } else { Err(left()) }
}

impl Clients {
    async fn beat(self: Arc<Self>, beat: u64) {
        let share = |beat: u64| beat * self.rate / self.beats;
        let plain = (share(beat)..share(beat + 1)).map(|number| {
            // Half are for later, so that faults meet timers and starts that are decided ahead.
            let delay = Duration::from_millis(number % 2 * (number * 37 % 3000));
            let job = self.plain[number as usize % self.plain.len()];
            (format!("k{number}"), NewRun::of(job).after(delay))
        });
        let job = self.mix[beat as usize % self.mix.len()];
        let mixed = [(format!("m{beat}"), NewRun::of(job).param("account", beat % 2))];
        tokio::join!(
            self.submit(plain.chain(mixed).collect()),
            self.submit_and_cancel(beat),
            self.submit_and_signal(beat),
            async {
                if beat % BEATS_AN_ORDER == 1 {
                    self.orders.send(beat / BEATS_AN_ORDER).await;
                }
            },
            async {
                let key = format!("t{beat}");
                self.produce(key.clone()).await;
                self.note(key, None);
            }
        );
    }

    fn note(&self, key: String, run: Option<RunId>) {
        self.told.lock().expect("no panic").submitted.insert(key, run);
        self.acknowledged.fetch_add(1, Relaxed);
    }

    /// Repeats the request until it is acknowledged. Its keys make that safe.
    async fn submit(&self, runs: Vec<(String, NewRun)>) {
        while !runs.is_empty() {
            let keyed = runs.iter().map(|(key, run)| run.clone().key(key));
            if let Ok(answers) = self.client.submit_all(keyed.collect::<Vec<_>>()).await {
                for ((key, _), answer) in runs.into_iter().zip(answers) {
                    self.note(key, Some(RunId::parse(&answer.id).expect("a run's id")));
                }
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The cancel comes close to the run's time, on one side of it or the other.
    async fn submit_and_cancel(&self, beat: u64) {
        let (key, due) = (format!("c{beat}"), now_us() + SECOND / 5);
        let at = std::time::UNIX_EPOCH + Duration::from_micros(due.unsigned_abs());
        self.submit(vec![(key.clone(), NewRun::of("once").at(at))]).await;
        let wait = due - now_us() - 50 * MILLI + (beat * 7 % 60) as i64 * MILLI;
        sleep(Duration::from_micros(wait.max(0).unsigned_abs())).await;
        loop {
            match self.client.cancel_key("once", &key).await {
                Ok(v1::CancelOutcome::Cancelled) => {
                    self.told.lock().expect("no panic").cancelled.insert(key);
                    return;
                }
                Ok(v1::CancelOutcome::AlreadyStarted) => return,
                Ok(other) => panic!("the cancel of the acknowledged key {key} gave {other:?}"),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Every other beat has a workflow. Its first signal comes close to a timeout, on one side of it
    /// or the other, and each signal is sent twice.
    async fn submit_and_signal(&self, beat: u64) {
        if beat % 2 == 1 {
            return;
        }
        let (key, job) =
            (format!("w{beat}"), self.workflows[beat as usize / 2 % self.workflows.len()]);
        self.submit(vec![(key.clone(), NewRun::of(job))]).await;
        sleep(workflows::RACE + Duration::from_millis(beat * 23 % 200) - Duration::from_millis(50))
            .await;
        for number in workflows::SIGNALS {
            let signal = NewSignal::to_key(job, &key, workflows::SIGNAL).id(number.to_string());
            let signal = signal.data_text(number.to_string());
            for is_repeat in [false, true] {
                let answer = loop {
                    match self.client.signal(signal.clone()).await {
                        Ok(answer) => break answer,
                        Err(_) => sleep(Duration::from_millis(100)).await,
                    }
                };
                assert!(answer.duplicate || !is_repeat, "{key} took signal {number} twice");
            }
        }
    }

    async fn produce(&self, key: String) {
        let submission = v1::Submission { job: "urgent".into(), key, ..<_>::default() };
        let kind = Some(v1::submit_message::Kind::Submit(submission));
        let payload = v1::SubmitMessage { kind, ..<_>::default() }.encode_to_vec();
        let record = || FutureRecord::<(), _>::to(&self.topic).payload(&payload);
        while self.producer.send(record(), Duration::ZERO).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }
}
