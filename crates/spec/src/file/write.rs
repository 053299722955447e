//! Writes jobs and calendars as files, and compares them.

use duely_proto::v1::{Calendar, JobSpec};
use serde_json::{Value, json};
use similar::TextDiff;

use super::read::JobFile;
use crate::format::{Fields, Form, Record};
use crate::yaml;

/// Writes a file that [`parse`](crate::parse) reads back as the same jobs and calendars.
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
