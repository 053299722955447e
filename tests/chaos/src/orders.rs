//! The load of events and dependencies. An **order** is an event, a record on a topic, and a run
//! that needs what those two start.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use duely_client::{Client, NewEvent, NewRun};
use duely_harness::{Cluster, KafkaClient};
use duely_proto::RunId;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::block_on;

const JOBS: &str = include_str!("orders.yaml");
const PARTITIONS: u64 = 3;
/// Of the job `needy`.
pub const DEADLINE: Duration = Duration::from_millis(1500);

/// Of an order's event, and of its record.
#[derive(Deserialize, Serialize)]
pub struct Data {
    pub n: u64,
}

/// What was sent.
#[derive(Default)]
pub struct Sent {
    /// Each order that was acknowledged in full, with its run of `needy`.
    pub orders: BTreeMap<u64, RunId>,
    /// The order of each record on the topic. One is there twice if its first write was in doubt.
    pub records: Vec<u64>,
}

pub struct Orders {
    client: Client,
    kafka: KafkaClient,
    producer: FutureProducer,
    topic: String,
    acknowledged: Mutex<BTreeMap<u64, RunId>>,
}

impl Orders {
    /// Creates the topic, with a replica on each broker, and the jobs.
    pub fn prepare(cluster: &Cluster, client: Client, producer: FutureProducer) -> Orders {
        let (kafka, topic) = (cluster.kafka(), format!("orders-{}", cluster.name()));
        let admin: AdminClient<DefaultClientContext> = ClientConfig::new()
            .set("bootstrap.servers", kafka.brokers())
            .create()
            .expect("a Kafka client");
        let replicas = kafka.brokers().split(',').count() as i32;
        let in_sync = replicas.min(2).to_string();
        let new = NewTopic::new(&topic, PARTITIONS as i32, TopicReplication::Fixed(replicas))
            .set("min.insync.replicas", &in_sync);
        let created = block_on(admin.create_topics([&new], &AdminOptions::new()));
        created.expect("an answer").remove(0).expect("a new topic");

        cluster.duely(&["namespace", "set", "default", "--kafka-topics", &topic]).ok();
        let deadline = format!("{}ms", DEADLINE.as_millis());
        cluster.apply(&JOBS.replace("$TOPIC", &topic).replace("$DEADLINE", &deadline));
        Orders { client, kafka, producer, topic, acknowledged: Mutex::default() }
    }

    /// The run of `needy` comes just before the others, long enough before them to be late, or
    /// so long after them that only history has them.
    pub async fn send(&self, n: u64) {
        let (needy_after, others_after) = match n % 4 {
            0 => (Duration::ZERO, DEADLINE),
            1 => (DEADLINE, Duration::ZERO),
            _ => (Duration::ZERO, Duration::from_millis(50)),
        };
        let data = serde_json::to_string(&Data { n }).expect("JSON");
        let needy = async {
            sleep(needy_after).await;
            let run = NewRun::of("needy").param("n", n).key(format!("order-{n}"));
            persist(|| self.client.submit(run.clone())).await
        };
        let others = async {
            sleep(others_after).await;
            tokio::join!(self.emit_twice(n, &data), self.produce(n, &data));
        };
        let (needy, ()) = tokio::join!(needy, others);
        let run = RunId::parse(&needy.id).expect("a run's id");
        self.acknowledged.lock().expect("no panic").insert(n, run);
    }

    async fn emit_twice(&self, n: u64, data: &str) {
        let event = NewEvent::named("ordered").id(n.to_string()).data_text(data);
        persist(|| self.client.emit(event.clone())).await;
        let repeat = persist(|| self.client.emit(event.clone())).await;
        assert!(repeat.duplicate, "the event of order {n} was taken twice");
    }

    async fn produce(&self, n: u64, data: &str) {
        let partition = (n % PARTITIONS) as i32;
        let record = || FutureRecord::<(), _>::to(&self.topic).partition(partition).payload(data);
        persist(|| self.producer.send(record(), Duration::ZERO)).await;
    }

    /// Ends each Kafka partition with one more order. Once those have run, every record is taken.
    pub async fn close(&self) {
        let last = self.acknowledged.lock().expect("no panic").keys().max().copied().unwrap_or(0);
        futures::future::join_all((1..=PARTITIONS).map(|more| self.send(last + more))).await;
    }

    pub fn sent(&self) -> Sent {
        let records = (0..PARTITIONS as u32).flat_map(|it| self.kafka.consume(&self.topic, it));
        let order = |record: Vec<u8>| serde_json::from_slice::<Data>(&record).expect("an order").n;
        let orders = self.acknowledged.lock().expect("no panic").clone();
        Sent { orders, records: records.map(order).collect() }
    }
}

/// Repeats a request until it is acknowledged.
async fn persist<T, E, F: Future<Output = Result<T, E>>>(request: impl Fn() -> F) -> T {
    loop {
        if let Ok(answer) = request().await {
            return answer;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
