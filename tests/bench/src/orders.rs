//! Made-up finished runs, written straight to a stopped cluster's journal.

use duely_harness::{Cluster, now_ms};
use duely_proto::fence::{Fence, Pen, Read};
use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, Event, RunEnded};
use duely_proto::time::{MILLI, timestamp};
use duely_proto::v1::RunState;
use duely_proto::{RunId, formats};
use prost::Message;

const JOBS: u32 = 10;
const RUNS_A_BATCH: u32 = 500;
const BATCHES_A_WRITE: usize = 200;
/// Between two orders' due times.
const APART: i64 = 50 * MILLI;

/// One run, of which everything follows from its number.
pub struct Order {
    pub number: u32,
    pub job: u32,
    pub has_failed: bool,
    /// One of 500.
    pub customer: u32,
    /// One of 20.
    pub channel: u32,
    /// Half are.
    pub is_in_europe: bool,
    /// Like the region, but for the rare ones.
    pub pays_in_euros: bool,
    /// Five are, evenly spread.
    pub is_rare: bool,
}

/// All of them. The last is due about now.
#[derive(Clone, Copy)]
pub struct Orders {
    pub count: u32,
    first_due: i64,
}

impl Orders {
    pub fn new(count: u32) -> Orders {
        Orders { count, first_due: now_ms() * MILLI - i64::from(count) * APART }
    }

    pub fn due(self, number: u32) -> i64 {
        self.first_due + i64::from(number) * APART
    }

    pub fn get(self, number: u32) -> Order {
        let mut bits = scramble(number);
        let mut one_of = |choices: u32| {
            let choice = bits % u64::from(choices);
            bits /= u64::from(choices);
            choice as u32
        };
        let is_rare = number.is_multiple_of(self.count.div_ceil(5));
        let is_in_europe = one_of(2) == 0 || is_rare;
        Order {
            number,
            job: one_of(JOBS),
            has_failed: one_of(100) == 0,
            customer: one_of(500),
            channel: one_of(20),
            is_in_europe,
            pays_in_euros: is_in_europe && !is_rare,
            is_rare,
        }
    }

    /// Gives the cluster their jobs and their records. It leaves its master `m1` stopped.
    pub fn store(self, cluster: &Cluster) {
        run_models(cluster);
        let (kafka, journal) = (cluster.kafka(), cluster.topic("journal.0"));
        let (fence, models) = read_journal(&kafka.consume(&journal, 0));
        let model = |state| {
            let has_state = |it: &&RunEnded| it.run.as_ref().is_some_and(|it| it.state() == state);
            models.iter().find(has_state).expect("a real run to copy")
        };
        let (succeeded, failed) = (model(RunState::Succeeded), model(RunState::Failed));
        let first_id = succeeded.id.max(failed.id) + 1;
        let event = |number: u32| {
            let order = self.get(number);
            let model = if order.has_failed { failed } else { succeeded };
            let ended = self.record(&order, first_id + u64::from(number), model.clone());
            Event { kind: Some(Kind::RunEnded(ended.into())) }
        };

        let (mut pen, barrier) = Pen::after(0, &fence, 1, <_>::default());
        pen.set_format(formats::NEWEST);
        let mut records = vec![barrier];
        for first in (0..self.count).step_by(RUNS_A_BATCH as usize) {
            let end = self.count.min(first + RUNS_A_BATCH);
            let batch =
                Batch { time_us: now_ms() * MILLI, events: (first..end).map(event).collect() };
            records.extend(pen.write(&batch.encode_to_vec()));
            if records.len() >= BATCHES_A_WRITE || end == self.count {
                kafka.produce(&journal, 0, &Vec::from_iter(records.iter().map(Vec::as_slice)));
                records.clear();
            }
        }
    }

    fn record(self, order: &Order, id: u64, mut ended: RunEnded) -> RunEnded {
        let (run, due) = (ended.run.as_mut().expect("a run"), self.due(order.number));
        (ended.id, run.id) = (id, RunId(id).to_string());
        (run.job, run.due) = (format!("orders-{}", order.job), Some(timestamp(due)));
        run.key = format!("order-{}", order.number);
        run.tags.insert("customer".into(), order.customer.to_string());
        run.tags.insert("region".into(), if order.is_in_europe { "eu" } else { "us" }.into());
        run.tags.extend(order.is_rare.then(|| ("disputed".into(), "yes".into())));
        run.params.insert("channel".into(), order.channel.to_string());
        run.params
            .insert("currency".into(), if order.pays_in_euros { "eur" } else { "usd" }.into());
        run.params.extend(order.is_rare.then(|| ("coupon".into(), "spring".into())));
        let head = ended.remains.as_mut().and_then(|run| run.head.as_mut()).expect("a head");
        (head.id, head.due_us) = (id, due);
        ended
    }
}

/// Bits that look unrelated to the number.
fn scramble(number: u32) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = mix(mix(mix(number.into())));
    bits ^ bits >> 32
}

/// Has one run succeed and one fail, so that the made-up ones can be copies of real records.
fn run_models(cluster: &Cluster) {
    let master = cluster.master("m1", &[]);
    let worker = cluster.worker("w1", &["--allow-shell"]);
    for job in 0..JOBS {
        cluster.apply(&format!("{{name: orders-{job}, run: {{shell: exit {job}}}}}"));
    }
    for (job, state) in [("orders-0", "succeeded"), ("orders-1", "failed")] {
        // The tag raises the journal's format, as the orders' would have.
        cluster.wait_state(&cluster.run(job, &["--tag", "model=yes"]), state);
    }
    for node in [worker, master] {
        node.term();
        node.wait();
    }
}

/// Where the journal ends, and the finished runs in it.
fn read_journal(records: &[Vec<u8>]) -> (Fence, Vec<RunEnded>) {
    let (mut fence, mut runs) = (Fence::default(), Vec::new());
    for (offset, record) in (0..).zip(records) {
        if let Read::Batch { batch, .. } = fence.read(offset, record).expect("a sound record") {
            for event in batch.decode().expect("a sound batch").events {
                if let Some(Kind::RunEnded(ended)) = event.kind {
                    runs.push(*ended);
                }
            }
        }
    }
    (fence, runs)
}
