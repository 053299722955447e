//! Generates the messages, the gRPC services and the JSON form of the public messages.

use std::path::PathBuf;

const FILES: [&str; 4] = [
    "../../proto/duely/v1/api.proto",
    "../../proto/duely/wire/v1/link.proto",
    "../../proto/duely/store/v1/journal.proto",
    "../../proto/duely/store/v1/state.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../proto");
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin");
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
        ".duely.store.v1.RunHead.extras",
        ".duely.store.v1.RunExtras.definition",
        ".duely.store.v1.StoredTask.attempt",
        ".duely.store.v1.Event.kind.job_put",
        ".duely.store.v1.Event.kind.task_settled",
        ".duely.store.v1.Event.kind.run_ended",
    ] {
        builder = builder.boxed(field);
    }
    builder.compile_protos(&FILES, &["../../proto"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&std::fs::read(descriptors)?)?
        .preserve_proto_field_names()
        .emit_fields()
        .btree_map(["."])
        .build(&[".duely.v1"])?;
    Ok(())
}
