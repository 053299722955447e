//! Generates `journal::view`: the journal's messages with only the fields that the index reads.
//!
//! Decoding whole batches would cost far more, and the events would have to be encoded again to be
//! stored. The fields are picked by name, so their numbers are written only in the `.proto` files.

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use tonic_prost_build::Config;

/// Each message, and the fields to keep of it.
const VIEW: [(&str, &[&str]); 7] = [
    ("Batch", &["time_us", "events"]),
    (
        "Event",
        &[
            "founded",
            "items_added",
            "items_released",
            "step_put",
            "body_chunk",
            "body_held",
            "bodies_dropped",
            "task_settled",
            "run_ended",
            "run_reopened",
            "namespace_deleted",
            "audit",
            "event_taken",
            "jobs_renamed",
            "restore_staged",
            "restore_dropped",
            "attempt_detached",
            "worker_joined",
            "worker_left",
            "worker_slots_set",
            "worker_served",
        ],
    ),
    ("RestoreStaged", &["history"]),
    ("StepPut", &["step"]),
    ("StoredStep", &["kind", "state"]),
    ("RunEnded", &["id", "run"]),
    (
        "Run",
        &[
            "namespace",
            "job",
            "state",
            "queue",
            "due",
            "attempt_count",
            "last_instant",
            "key",
            "tags",
            "params",
        ],
    ),
];

fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-changed=../../proto");
    let mut config = Config::new();
    let all = config.load_fds(&["../../proto/duely/store/v1/journal.proto"], &["../../proto"])?;
    let messages = VIEW.map(|(name, fields)| {
        // The journal's file is the last, and its `Event` is not the API's.
        let mut declared = all.file.iter().rev().flat_map(|file| &file.message_type);
        let message = declared.find(|message| message.name() == name).expect("it is declared");
        let field = |wanted: &&str| {
            let field = message.field.iter().find(|field| field.name() == *wanted);
            lighten(name, field.expect("it is declared").clone())
        };
        DescriptorProto {
            name: Some(name.into()),
            field: fields.iter().map(field).collect(),
            oneof_decl: if name == "Event" { message.oneof_decl.clone() } else { Vec::new() },
            ..Default::default()
        }
    });
    let file = FileDescriptorProto {
        name: Some("view.proto".into()),
        package: Some("view".into()),
        syntax: Some("proto3".into()),
        message_type: messages.into(),
        ..Default::default()
    };
    let timestamp = all.file.into_iter().filter(|file| file.name().ends_with("/timestamp.proto"));
    config
        .bytes(["."])
        .compile_well_known_types()
        .extern_path(".google.protobuf.Timestamp", "::duely_proto::time::Timestamp")
        .compile_fds(FileDescriptorSet { file: timestamp.chain([file]).collect() })
}

/// Gives a field a type that has the same encoding and costs less to read.
fn lighten(message: &str, mut field: FieldDescriptorProto) -> FieldDescriptorProto {
    match (message, field.name(), field.r#type()) {
        // Events stay encoded, and text is neither checked nor copied.
        ("Event" | "RestoreStaged", _, Type::Message) | (.., Type::String) => {
            field.set_type(Type::Bytes);
        }
        // Each entry of a map stays encoded too.
        ("Run", "tags" | "params", _) => {
            field.type_name = None;
            field.set_type(Type::Bytes);
        }
        (.., Type::Enum) => field.set_type(Type::Int32),
        ("Batch", "events", _) => field.type_name = Some(".view.Event".into()),
        ("RunEnded", "run", _) => {
            field.type_name = Some(".view.Run".into());
            field.set_label(Label::Required);
        }
        ("StepPut", "step", _) => {
            field.type_name = Some(".view.StoredStep".into());
            field.set_label(Label::Required);
        }
        _ => {}
    }
    field
}
