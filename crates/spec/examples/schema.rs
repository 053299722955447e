//! Prints the JSON Schema of job files:
//! `cargo run -p duely-spec --example schema > docs/job.schema.json`.

fn main() {
    print!("{}", duely_spec::json_schema());
}
