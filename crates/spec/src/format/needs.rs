//! The fields of one of a job's `needs`.

use duely_proto::v1::Need;
use serde_json::{Value, json};

use super::record::{Definitions, Field, Fields, Form, Record, field};
use super::values::Text;
use crate::error::{Fault, Faults};
use crate::yaml::Node;

impl Record for Need {
    const NAME: &str = "need";
    const EXAMPLE: &str = "a job's name, or a mapping such as {job: extract, same: day}";
    const REQUIRED: &[&str] = &["job"];
    const ELSEWHERE: &[(&str, &str)] = &[("name", "job"), ("match by on", "same")];
    const FIELDS: &[Field<Self>] = &[
        field!(job: Text, "The job whose run must have succeeded."),
        Field {
            schema: |_| json!({"type": "string", "examples": ["instant", "hour", "day", "{id}"]}),
            ..field!(same: Text,
                "What both runs share: instant, hour, day or {param}. Default: day.")
        },
    ];
}

/// A need, or only its job's name.
pub(super) struct Needed;

impl Form for Needed {
    type Value = Need;

    fn read(node: &Node, faults: &mut Faults) -> Result<Need, Fault> {
        match node.scalar().filter(|_| !node.is_null()) {
            Some(job) => Ok(Need { job: job.to_owned(), same: String::new() }),
            None => Fields::<Need>::read(node, faults),
        }
    }

    fn write(need: &Need) -> Option<Value> {
        Fields::<Need>::write(need)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let (name, whole) = (Text::schema(definitions), Fields::<Need>::schema(definitions));
        json!({"anyOf": [name, whole]})
    }
}
