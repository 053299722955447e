//! Job files: reading, writing, comparing, and their schema.

mod defaults;
mod follow_on;
mod read;
mod spaces;

use duely_proto::v1::{Calendar, JobSpec};
pub use read::{Source, parse};
use serde_json::{Value, json};
use similar::TextDiff;

use crate::format::{Definitions, Fields, Form, Record};
use crate::yaml;

/// What a file defines, in its order, with its defaults merged in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobFile {
    pub jobs: Vec<JobSpec>,
    pub calendars: Vec<Calendar>,
}

/// Writes a file that [`parse`] reads back as the same jobs and calendars.
pub fn export(file: &JobFile) -> String {
    let mut text = String::new();
    if !file.calendars.is_empty() {
        text = section("calendars", &file.calendars) + "\n";
    }
    text + &section("jobs", &file.jobs)
}

fn section<T: Record>(name: &str, records: &[T]) -> String {
    let items = records.iter().map(|record| yaml::emit(&json!([Fields::write(record)]), 2));
    match items.collect::<Vec<_>>().join("\n") {
        items if items.is_empty() => format!("{name}: []\n"),
        items => format!("{name}:\n{items}"),
    }
}

/// One job as a YAML document, with only the fields that are set.
pub fn to_yaml(job: &JobSpec) -> String {
    yaml::emit(&Fields::write(job).unwrap_or_default(), 0)
}

/// One job as the JSON form of a job file has it.
pub fn to_json(job: &JobSpec) -> Value {
    Fields::write(job).unwrap_or_default()
}

/// The text of any file that people save: UTF-8 or UTF-16, less its BOM, with bare line feeds.
pub fn decode_text(file_name: &str, bytes: &[u8]) -> Result<String, crate::FileError> {
    yaml::decode(bytes).map_err(|fault| fault.in_file(file_name))
}

/// A unified diff of two versions' YAML, where `None` is no job. It is empty if they are alike.
pub fn diff(old: Option<&JobSpec>, new: Option<&JobSpec>) -> String {
    unified_diff([old, new].map(|job| job.map(|job| (job.name.as_str(), to_yaml(job)))))
}

/// The same as [`diff`], for a calendar.
pub fn calendar_diff(old: Option<&Calendar>, new: Option<&Calendar>) -> String {
    let text = |it: &Calendar| section("calendars", std::slice::from_ref(it));
    unified_diff([old, new].map(|it| it.map(|it| (it.name.as_str(), text(it)))))
}

/// Each side is a name and a text, or nothing.
fn unified_diff([old, new]: [Option<(&str, String)>; 2]) -> String {
    let side = |letter, side: Option<(&str, String)>| match side {
        Some((name, text)) => (format!("{letter}/{name}"), text),
        None => ("/dev/null".into(), String::new()),
    };
    let ((old_label, old), (new_label, new)) = (side("a", old), side("b", new));
    TextDiff::from_lines(&old, &new).unified_diff().header(&old_label, &new_label).to_string()
}

/// The JSON Schema of a job file's document, as text. It knows the fields and their forms; the
/// rules between fields are [`validate`](crate::validate)'s.
pub fn json_schema() -> String {
    let mut definitions = Definitions::new();
    let job = Fields::<JobSpec>::schema(&mut definitions);
    let calendar = Fields::<Calendar>::schema(&mut definitions);
    let extras = json!({"^x-": true, "^\\$schema$": true});
    definitions[JobSpec::NAME]["patternProperties"] = extras.clone();
    // Defaults are a job's fields but its name.
    let fields = JobSpec::FIELDS.iter().filter(|field| field.name != "name").map(|field| {
        (field.name, json!({"$ref": format!("#/definitions/job/properties/{}", field.name)}))
    });
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Duely job file",
        "anyOf": [
            job,
            {"type": "array", "items": job},
            {
                "type": "object",
                "properties": {
                    "defaults": {
                        "description": "Fields for each job of this document that does not set them.",
                        "type": "object",
                        "properties": fields.collect::<Value>(),
                        "additionalProperties": false,
                    },
                    "calendars": {"type": "array", "items": calendar},
                    "jobs": {"type": "array", "items": job},
                },
                "patternProperties": extras,
                "additionalProperties": false,
            },
            {"type": "null"},
        ],
        "definitions": definitions,
    });
    format!("{schema:#}\n")
}
