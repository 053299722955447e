//! Which format each protobuf field belongs to.
//!
//! A master ignores a field that it does not know, which would change a job's meaning in silence.
//! So a client asks before it sends a newer field, and a leader before it stores one. Nothing is
//! listed by hand: a field belongs to the first released format whose descriptors, in `released/`,
//! have it, and otherwise to [`NEWEST`].

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage, Value,
};

/// The format of the first release. Every journal begins in it.
pub const FIRST: u32 = 1;
/// The newest format that this release reads and can write.
pub const NEWEST: u32 = 2;
/// The first format that has steps in code, waits, signals and bodies.
pub const STEPS: u32 = 2;
/// The first format that has events, tags and limits by key.
pub const EVENTS: u32 = 2;
/// The first format that has adaptive limits, caps for handlers, and slots that change.
pub const GUARDS: u32 = 2;
/// The first format that has alerts and their routes.
pub const ALERTS: u32 = 2;
/// The first format that has maintenance.
pub const MAINTENANCE: u32 = 2;

/// Newer fields that mean nothing to the journal, and whose callers cope if they are ignored.
const HINTS: [&str; 1] = ["duely.v1.SubmitRequest.wait"];

static CURRENT: LazyLock<DescriptorPool> = LazyLock::new(|| pool(crate::DESCRIPTORS));
/// The descriptors of each released format, from [`FIRST`] on.
static RELEASED: LazyLock<[DescriptorPool; 1]> =
    LazyLock::new(|| [pool(include_bytes!("../released/format-1.binpb"))]);

fn pool(descriptors: &[u8]) -> DescriptorPool {
    DescriptorPool::decode(descriptors).expect("protoc wrote these descriptors")
}

/// A field that is set, and that older masters do not know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewerField {
    /// Such as `schedule.spring`.
    pub path: String,
    pub format: u32,
}

/// Finds newer fields in the messages of one type.
#[derive(Clone, Debug)]
pub struct Fields(MessageDescriptor);

impl Fields {
    /// For the message of this full name, such as `duely.v1.JobSpec`.
    pub fn of(message: &str) -> Option<Fields> {
        CURRENT.get_message_by_name(message).map(Fields)
    }

    /// Whether a message of this type can hold a field that `format` lacks.
    pub fn can_be_newer_than(&self, format: u32) -> bool {
        let (mut seen, mut next) = (vec![self.0.clone()], 0);
        while let Some(message) = seen.get(next).cloned() {
            next += 1;
            for field in message.fields() {
                if format_of(&field) > format {
                    return true;
                }
                let inner = field.kind().as_message().cloned();
                seen.extend(inner.filter(|inner| !seen.contains(inner)));
            }
        }
        false
    }

    /// The first field set in `message`, which must be of this type, that `format` lacks.
    pub fn newer_than(&self, format: u32, message: &impl Message) -> Option<NewerField> {
        if format >= NEWEST {
            return None;
        }
        let message = DynamicMessage::decode(self.0.clone(), &message.encode_to_vec()[..]);
        find(&message.expect("the message is of this type"), format)
    }
}

fn format_of(field: &FieldDescriptor) -> u32 {
    if HINTS.contains(&field.full_name()) {
        return FIRST;
    }
    let has_it = |released: &DescriptorPool| {
        let message = released.get_message_by_name(field.parent_message().full_name());
        message.is_some_and(|message| message.get_field(field.number()).is_some())
    };
    RELEASED.iter().position(has_it).map_or(NEWEST, |index| FIRST + index as u32)
}

fn find(message: &DynamicMessage, known: u32) -> Option<NewerField> {
    message.descriptor().fields().filter(|field| message.has_field(field)).find_map(|field| {
        let format = format_of(&field);
        if format > known {
            return Some(NewerField { path: field.name().into(), format });
        }
        let inner = find_within(&message.get_field(&field), known)?;
        Some(NewerField { path: format!("{}.{}", field.name(), inner.path), ..inner })
    })
}

fn find_within(value: &Value, known: u32) -> Option<NewerField> {
    match value {
        Value::Message(message) => find(message, known),
        Value::List(values) => values.iter().find_map(|value| find_within(value, known)),
        Value::Map(values) => values.values().find_map(|value| find_within(value, known)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{ApplyRequest, JobSpec, Schedule, schedule::Kind};

    #[test]
    fn a_newer_field_is_found_at_any_depth() {
        let request = |kind| {
            let schedule = Some(Schedule { kind: Some(kind), ..Default::default() });
            let jobs = vec![JobSpec::default(), JobSpec { schedule, ..Default::default() }];
            ApplyRequest { jobs, ..Default::default() }
        };
        let fields = Fields::of("duely.v1.ApplyRequest").unwrap();
        let spring = request(Kind::Spring("0 0 0 * * *".into()));
        let found = NewerField { path: "jobs.schedule.spring".into(), format: 2 };
        assert_eq!(fields.newer_than(1, &spring), Some(found));
        assert_eq!(fields.newer_than(2, &spring), None);
        assert_eq!(fields.newer_than(1, &request(Kind::Cron("0 0 * * *".into()))), None);
        assert!(fields.can_be_newer_than(1) && !fields.can_be_newer_than(NEWEST));
        assert!(!Fields::of("duely.v1.JobRequest").unwrap().can_be_newer_than(1));
    }

    #[test]
    fn every_released_field_keeps_its_name_number_and_type() {
        let shape = |field: FieldDescriptor| {
            let proto = field.field_descriptor_proto().clone();
            (proto.name, proto.label, proto.r#type, proto.type_name)
        };
        for message in RELEASED.iter().flat_map(DescriptorPool::all_messages) {
            if !message.full_name().starts_with("duely.") {
                continue;
            }
            let current = CURRENT.get_message_by_name(message.full_name());
            for field in message.fields() {
                let now = current.as_ref().and_then(|current| current.get_field(field.number()));
                assert_eq!(now.map(shape), Some(shape(field.clone())), "{}", field.full_name());
            }
        }
    }
}
