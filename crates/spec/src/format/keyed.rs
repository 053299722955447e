//! `concurrency` and `rate`: a limit alone, or `{limit, key}`.

use std::marker::PhantomData;

use duely_proto::v1::Rate;
use serde_json::{Value, json};

use super::record::{Definitions, Field, Fields, Form, Record, field};
use super::values::{Count, Optional, Pace, Text};
use crate::error::{Fault, Faults};
use crate::yaml::Node;

#[derive(Default)]
pub(super) struct KeyedCount {
    pub limit: u32,
    pub key: String,
}

impl Record for KeyedCount {
    const NAME: &str = "concurrency";
    const EXAMPLE: &str = "a number, or a mapping such as {limit: 2, key: \"{customer}\"}";
    const REQUIRED: &[&str] = &["limit"];
    const ELSEWHERE: &[(&str, &str)] = &[("max count", "limit"), ("by per group", "key")];
    const FIELDS: &[Field<Self>] = &[
        field!(limit: Count, "How many tasks of one key run at once."),
        field!(key: Text, "With {param}. The limit holds for each key by itself."),
    ];
}

#[derive(Default)]
pub(super) struct KeyedRate {
    pub limit: Option<Rate>,
    pub key: String,
}

impl Record for KeyedRate {
    const NAME: &str = "rate";
    const EXAMPLE: &str = "a rate, or a mapping such as {limit: 10/s, key: \"{customer}\"}";
    const REQUIRED: &[&str] = &["limit"];
    const ELSEWHERE: &[(&str, &str)] = &[("max count", "limit"), ("by group", "key")];
    const FIELDS: &[Field<Self>] = &[
        field!(limit: Optional<Pace>, "How fast the tasks of one key start."),
        field!(key: Text, "With {param}. The limit holds for each key by itself."),
    ];
}

/// A record of a limit and a key, in that order. With no key, the limit stands for the whole.
pub(super) struct ByKey<T>(PhantomData<T>);

impl<T: Record> Form for ByKey<T> {
    type Value = T;

    fn read(node: &Node, faults: &mut Faults) -> Result<T, Fault> {
        if node.scalar().is_none() {
            return Fields::<T>::read(node, faults);
        }
        let mut record = T::default();
        (T::FIELDS[0].read)(&mut record, node, faults)?;
        Ok(record)
    }

    fn write(record: &T) -> Option<Value> {
        match (T::FIELDS[1].write)(record) {
            Some(_) => Fields::<T>::write(record),
            None => (T::FIELDS[0].write)(record),
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let (alone, keyed) = ((T::FIELDS[0].schema)(definitions), Fields::<T>::schema(definitions));
        json!({"anyOf": [alone, keyed]})
    }
}
