//! A user's Kafka topic, and the masters' reading of it.

use duely_core::{
    Command, NamespaceChange, TopicReader, TopicRecords, TopicRestart, topic_readers,
};
use duely_proto::time::MILLI;
use duely_proto::v1::{Namespace, TopicList};

use super::TOPIC;
use super::data::Data;
use crate::clients::{self, Expecting};
use crate::procedures;
use crate::world::{NAMESPACES, START_TIME, World};

/// By Kafka partition and offset: each record's timestamp, in microseconds, and its value.
pub type Records = [Vec<(i64, Data)>; 2];

pub fn is_allowed(world: &World, partition: usize) -> bool {
    let directory = world.partitions[partition].oracle.committed().directory();
    directory.namespace(NAMESPACES[partition]).is_some_and(|it| it.kafka_topics.is_some())
}

pub fn allow(world: &mut World, partition: usize) {
    let (name, kafka_topics) =
        (NAMESPACES[partition].into(), Some(TopicList { names: vec![TOPIC.into()] }));
    let namespace = Namespace { name, kafka_topics, ..<_>::default() };
    procedures::change_namespace(world, NamespaceChange::Put(namespace));
}

pub fn write(world: &mut World, partition: usize, mut data: Data) {
    match world.rng.below(25) {
        0 => data = Data { is_readable: true, ..Data::default() },
        1 => (data.is_readable, data.bytes) = (false, vec![0xff, 0xfe]),
        _ => {}
    }
    let (part, time) = (world.rng.below(2), START_TIME + world.now);
    world.oracle(partition).events.records[part].push((time, data));
}

/// Reads on from what is committed, and often from before that, so a leader gets records again.
pub fn read_regularly(world: &mut World, partition: usize) {
    let pause = world.rng.millis(20, 500);
    world.after(pause, move |world| read_regularly(world, partition));
    for reader in topic_readers(world.oracle(partition).committed()) {
        for part in 0..2 {
            if let Some(records) = fetch(world, partition, &reader, part)
                && let Some(leader) = world.any_leader(partition)
            {
                let is_slow = world.is_faulty() && world.rng.percent(20);
                let delay = if is_slow { world.rng.millis(0, 900) } else { 0 };
                world.on(leader.pid, delay, move |world| {
                    clients::send(world, leader, Command::TakeRecords(records), Expecting::Nothing);
                });
            }
        }
    }
}

fn fetch(
    world: &mut World,
    partition: usize,
    reader: &TopicReader,
    part: i32,
) -> Option<TopicRecords> {
    let all = &world.partitions[partition].oracle.events.records[part as usize];
    let first = all.iter().position(|(time, _)| *time >= reader.since_us)?;
    let known = reader.offsets.get(&part).map(|offset| *offset as usize);
    let next = Some(known.unwrap_or(first)).filter(|next| *next < all.len())?;
    let from = next.saturating_sub(world.rng.of(&[0, 0, 1, 3])).max(first);
    let fetched = &all[from..all.len().min(next + world.rng.of(&[1, 4, 10]))];
    let start = || TopicRestart { from: None, to: first as i64, loss: String::new() };
    let records = TopicRecords {
        job: reader.job,
        topic: reader.topic.clone(),
        since_us: reader.since_us,
        partition: part,
        restart: known.is_none().then(start),
        records: (from as i64..).zip(fetched.iter().map(|(_, data)| data.bytes.clone())).collect(),
        times_ms: fetched.iter().map(|(time, _)| time / MILLI).collect(),
    };
    if from < next {
        world.count("records given to a leader again");
    }
    Some(records)
}
