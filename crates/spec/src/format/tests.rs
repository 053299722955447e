//! Holds the tables to the protos, so that a field cannot be added to one and not the other.

use std::collections::HashMap;
use std::fmt::Debug;

use duely_proto::v1::{Calendar, JobSpec, Mode};
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};

use super::{Fields, Form, Record};
use crate::yaml;

/// For each field at any depth, and each value of an enum: a message in which that alone is set.
fn samples(message: &MessageDescriptor) -> Vec<DynamicMessage> {
    let mut samples = Vec::new();
    for field in message.fields() {
        for value in values(&field) {
            let mut sample = DynamicMessage::new(message.clone());
            if field.full_name() == "duely.v1.Fanout.shards" {
                sample.set_field_by_name("mode", Value::EnumNumber(Mode::Sharded.into()));
            }
            // A list of follow-ups begins in the field without `more_`.
            if let Some(first) = field.name().strip_prefix("more_") {
                sample.set_field_by_name(first, value.clone());
            }
            sample
                .set_field(&field, if field.is_list() { Value::List(vec![value]) } else { value });
            samples.push(sample);
        }
    }
    samples
}

fn values(field: &FieldDescriptor) -> Vec<Value> {
    // This is a valid time zone, HTTP method and name.
    let text = || Value::String("UTC".into());
    match field.kind() {
        _ if field.is_map() => {
            vec![Value::Map(HashMap::from([(MapKey::String("k".into()), text())]))]
        }
        _ if matches!(field.full_name(), "duely.v1.Pod.resources" | "duely.v1.Pod.template") => {
            vec![Value::String(r#"{"k":7}"#.into())]
        }
        Kind::String => vec![text()],
        Kind::Bool => vec![Value::Bool(true)],
        Kind::Int32 => vec![Value::I32(7)],
        Kind::Int64 => vec![Value::I64(7)],
        Kind::Uint32 => vec![Value::U32(7)],
        Kind::Uint64 => vec![Value::U64(7)],
        Kind::Enum(all) => all.values().skip(1).map(|it| Value::EnumNumber(it.number())).collect(),
        // A duration or a time, of which a file keeps no nanoseconds.
        Kind::Message(time) if time.package_name() == "google.protobuf" => {
            let mut time = DynamicMessage::new(time);
            time.set_field_by_name("seconds", Value::I64(7));
            vec![Value::Message(time)]
        }
        Kind::Message(inner) => samples(&inner).into_iter().map(Value::Message).collect(),
        other => panic!("{}: give a sample of {other:?} here", field.full_name()),
    }
}

/// The field that is set, such as `retry.backoff`.
fn path(sample: &DynamicMessage) -> String {
    let Some((field, value)) = sample.fields().last() else { return String::new() };
    match value.as_list().map_or(value, |list| &list[0]).as_message() {
        Some(inner) => format!("{}.{}", field.name(), path(inner)),
        None => field.name().into(),
    }
}

fn each_field_reads_back<T: Record + Message + PartialEq + Debug>(name: &str) {
    let pool = DescriptorPool::decode(duely_proto::DESCRIPTORS).unwrap();
    let message = pool.get_message_by_name(name).unwrap();
    let samples = samples(&message);
    assert!(samples.len() >= message.fields().len());
    for sample in samples {
        let record: T = sample.transcode_to().unwrap();
        let set = path(&sample);
        let text = yaml::emit(&Fields::write(&record).unwrap(), 0);
        let (documents, mut faults) = yaml::load(&text);
        let read = Fields::<T>::read(&documents[0], &mut faults).unwrap();
        assert!(faults.0.is_empty(), "{faults:?} in:\n{text}");
        assert!(read == record, "a table lacks a row for `{set}`, which was written as:\n{text}");
    }
}

#[test]
fn every_field_of_the_protos_is_written_and_read_back() {
    each_field_reads_back::<JobSpec>("duely.v1.JobSpec");
    each_field_reads_back::<Calendar>("duely.v1.Calendar");
}
