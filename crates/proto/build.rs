//! Generates the messages, the gRPC services, the JSON form of the public messages, and the list
//! of the API's methods.

use std::fmt::Write;
use std::path::PathBuf;

use heck::ToSnakeCase;
use prost::Message;
use prost_types::FileDescriptorSet;

const FILES: [&str; 6] = [
    "../../proto/duely/v1/api.proto",
    "../../proto/duely/wire/v1/link.proto",
    "../../proto/duely/worker/v1/worker.proto",
    "../../proto/duely/store/v1/backup.proto",
    "../../proto/duely/store/v1/journal.proto",
    "../../proto/duely/store/v1/state.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../proto");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let descriptors = out.join("descriptors.bin");
    let mut builder = tonic_prost_build::configure()
        .file_descriptor_set_path(&descriptors)
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        // Ordered maps encode the same way every time.
        .btree_map(".");
    // Boxes keep the common case small: a master holds a million jobs and ten million runs.
    for field in [
        ".duely.v1.JobSpec.on_success",
        ".duely.v1.JobSpec.on_failure",
        ".duely.v1.JobSpec.on_finish",
        ".duely.v1.JobSpec.placement",
        ".duely.v1.JobSpec.trigger",
        ".duely.v1.Action.kind.pod",
        ".duely.store.v1.StoredDeadline.ended",
        ".duely.store.v1.Event.kind.event_taken",
        ".duely.store.v1.Event.kind.alert",
        ".duely.store.v1.RunHead.extras",
        ".duely.store.v1.RunExtras.definition",
        ".duely.store.v1.StoredTask.attempt",
        ".duely.store.v1.StoredStep.wait",
        ".duely.store.v1.Event.kind.job_put",
        ".duely.store.v1.Event.kind.step_put",
        ".duely.store.v1.Event.kind.task_settled",
        ".duely.store.v1.Event.kind.run_ended",
        ".duely.wire.v1.Hello.declaration",
    ] {
        builder = builder.boxed(field);
    }
    builder.compile_protos(&FILES, &["../../proto"])?;
    let descriptors = std::fs::read(descriptors)?;
    std::fs::write(out.join("for_each_rpc.rs"), for_each_rpc(&descriptors)?)?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors)?
        .preserve_proto_field_names()
        .emit_fields()
        .btree_map(["."])
        .build(&[".duely.v1"])?;
    Ok(())
}

/// The source of the macro `for_each_rpc!`.
fn for_each_rpc(descriptors: &[u8]) -> Result<String, Box<dyn std::error::Error>> {
    let mut files = FileDescriptorSet::decode(descriptors)?.file;
    files.retain(|file| file.package() == "duely.v1");
    let services = files.iter().flat_map(|file| &file.service);
    let mut rows = String::new();
    for method in services.filter(|it| it.name() == "Scheduler").flat_map(|it| &it.method) {
        let (name, function) = (method.name(), method.name().to_snake_case());
        let [request, response] = [method.input_type(), method.output_type()]
            .map(|message| message.trim_start_matches(".duely.v1."));
        let level = method.options.clone().unwrap_or_default().idempotency_level();
        let mut messages = files.iter().flat_map(|file| &file.message_type);
        let message = (messages.find(|message| message.name() == request))
            .ok_or_else(|| format!("{name}: its request must be a message of duely.v1"))?;
        let [namespace, dry_run] = ["namespace", "dry_run"].map(|wanted| {
            if message.field.iter().any(|field| field.name() == wanted) { wanted } else { "" }
        });
        writeln!(
            rows,
            "{name}: {function}({request}) -> {response}, {level:?}, [{namespace}], [{dry_run}];"
        )?;
    }
    Ok(format!(
        "/// Calls a macro with a row for each method of the API: see the module `rpc`.
        #[macro_export]
        macro_rules! for_each_rpc {{ ($callback:ident) => {{ $callback! {{ {rows} }} }}; }}"
    ))
}
