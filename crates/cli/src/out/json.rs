//! The form of `-o json`.
//!
//! It is the API's messages, made plain for scripts: an enum is a lower-case word, a count is a
//! number, a time is RFC 3339 in UTC with microseconds, a duration `x` is a number `x_ms`, a
//! result is JSON and not text, and what is unset is null. The messages' descriptors drive the
//! conversion, so a field added to the API shows here unaided.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use duely_proto::time::{Duration, Micros, Timestamp};
use duely_proto::v1;
use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::text::instant;

/// JSON in which a handler's own part is kept as text, so that its numbers keep their digits.
pub enum Json {
    Value(Value),
    Raw(Box<RawValue>),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Json::Value(value) => value.serialize(serializer),
            Json::Raw(raw) => raw.serialize(serializer),
            Json::Array(items) => items.serialize(serializer),
            Json::Object(members) => {
                serializer.collect_map(members.iter().map(|(key, value)| (key, value)))
            }
        }
    }
}

impl Json {
    /// Adds a member to an object.
    pub fn with(mut self, key: &str, value: &impl ToJson) -> Json {
        if let Json::Object(members) = &mut self {
            members.push((key.into(), value.to_exact_json()));
        }
        self
    }
}

pub trait ToJson {
    fn to_exact_json(&self) -> Json;

    /// For a message that holds none of a handler's JSON: a `Value` rounds long numbers.
    fn to_json(&self) -> Value {
        serde_json::to_value(self.to_exact_json()).unwrap_or_default()
    }
}

pub fn print(value: &impl Serialize) -> Result<()> {
    super::print(serde_json::to_string_pretty(value)? + "\n")
}

pub fn time(micros: i64) -> Value {
    format!("{:.6}", instant(micros)).into()
}

/// `ready` for `WorkerState::Ready`, given its name in protobuf, `WORKER_STATE_READY`.
macro_rules! word {
    ($enum:ident, $value:expr) => {
        $crate::out::json::enum_word(stringify!($enum), v1::$enum::as_str_name(&$value))
    };
}
pub(crate) use word;

pub fn enum_word(enum_name: &str, value_name: &str) -> String {
    let prefix_words = enum_name.matches(char::is_uppercase).count();
    value_name.splitn(prefix_words + 1, '_').last().unwrap_or_default().to_lowercase()
}

impl ToJson for Value {
    fn to_exact_json(&self) -> Json {
        Json::Value(self.clone())
    }
}

impl<T: ToJson> ToJson for &[T] {
    fn to_exact_json(&self) -> Json {
        Json::Array(self.iter().map(T::to_exact_json).collect())
    }
}

macro_rules! messages {
    ($($name:ident)*) => {$(
        impl ToJson for v1::$name {
            fn to_exact_json(&self) -> Json {
                message(concat!(".duely.v1.", stringify!($name)), json!(self))
            }
        }
    )*};
}

messages! {
    AlertRouteStatus ListAlertsResponse
    GetTrendsResponse
    Attempt AuditEntry BackfillResponse Calendar CancelResponse Change EmitResponse Event
    Explanation GetLatencyResponse Graph Job JobVersion KeyLimit KeyUsage Limit Lock LogText
    Namespace PendingApproval Queue RerunResponse Run RunStep SendSignalResponse Status Submitted
    LabelGroup Maintenance Upcoming
    Session Task Token Worker
}

static MESSAGES: LazyLock<HashMap<String, DescriptorProto>> = LazyLock::new(|| {
    let set = FileDescriptorSet::decode(duely_proto::DESCRIPTORS).expect("protoc wrote them");
    let public = set.file.into_iter().filter(|file| file.package() == "duely.v1");
    let messages = public.flat_map(|file| file.message_type);
    messages.map(|message| (format!(".duely.v1.{}", message.name()), message)).collect()
});

/// Converts a message from protobuf's JSON form.
fn message(name: &str, mut proto: Value) -> Json {
    // A map's entries have no descriptor here, and need no change.
    let Some(descriptor) = MESSAGES.get(name) else { return Json::Value(proto) };
    let mut plain = Vec::new();
    for field in &descriptor.field {
        let key = match (field.name(), field.type_name()) {
            // Internal, and too large for the numbers of most JSON readers.
            ("log_id", _) => continue,
            (_, ".duely.v1.JobSpec") => "definition".into(),
            (name, ".google.protobuf.Duration") => format!("{name}_ms"),
            (name, _) => name.into(),
        };
        let value = match proto[field.name()].take() {
            Value::Array(items) => {
                Json::Array(items.into_iter().map(|item| value(field, item)).collect())
            }
            single => value(field, single),
        };
        plain.push((key, value));
    }
    Json::Object(plain)
}

fn value(field: &FieldDescriptorProto, proto: Value) -> Json {
    let text = proto.as_str().unwrap_or_default();
    let is_json = matches!(field.name(), "result" | "state" | "items");
    let converted = match (field.r#type(), field.type_name()) {
        _ if proto.is_null() => None,
        (Type::Enum, name) => {
            Some(enum_word(name, text)).filter(|word| word != "unspecified").map(Value::from)
        }
        (Type::Int64 | Type::Uint64, _) => text.parse().ok().map(Value::Number),
        (Type::String, _) if is_json && text.is_empty() => None,
        (Type::String, _) if is_json => match serde_json::from_str(text) {
            Ok(raw) => return Json::Raw(raw),
            Err(_) => Some(proto),
        },
        (_, ".google.protobuf.Timestamp") => {
            serde_json::from_value(proto).ok().map(|at: Timestamp| time(at.micros()))
        }
        (_, ".google.protobuf.Duration") => serde_json::from_value(proto)
            .ok()
            .map(|span: Duration| (span.micros() as f64 / 1000.0).into()),
        (_, ".duely.v1.JobSpec") => {
            serde_json::from_value(proto).ok().map(|job| duely_spec::to_json(&job))
        }
        (Type::Message, name) => return message(name, proto),
        _ => Some(proto),
    };
    Json::Value(converted.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use duely_proto::time::{duration, timestamp};

    use super::*;

    #[test]
    fn a_run_has_words_numbers_times_and_a_parsed_result() {
        let attempt = v1::Attempt {
            state: v1::AttemptState::TimedOut.into(),
            held: Some(duration(-1_500)),
            ..Default::default()
        };
        let run = v1::Run {
            state: v1::RunState::Succeeded.into(),
            trigger: v1::Trigger::FollowUp.into(),
            due: Some(timestamp(1_000_000)),
            result: r#"{"state":"RUN_STATE_FAILED"}"#.into(),
            params: [("result".into(), "1".into())].into(),
            instants: 3,
            attempts: vec![attempt],
            ..Default::default()
        };
        let run = run.to_json();
        assert_eq!((&run["state"], &run["trigger"]), (&json!("succeeded"), &json!("follow_up")));
        assert_eq!(run["due"], "1970-01-01T00:00:01.000000Z");
        assert_eq!(run.get("ended"), Some(&Value::Null));
        assert_eq!(run["result"], json!({"state": "RUN_STATE_FAILED"}));
        assert_eq!((&run["params"], &run["instants"]), (&json!({"result": "1"}), &json!(3)));
        let attempt = &run["attempts"][0];
        assert_eq!((&attempt["state"], &attempt["held_ms"]), (&json!("timed_out"), &json!(-1.5)));
        assert_eq!(attempt.get("result"), Some(&Value::Null));
    }
}
