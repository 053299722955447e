//! From a file's documents to valid jobs and calendars, or to its mistakes.

use std::collections::HashMap;

use duely_proto::limits;
use duely_proto::v1::{Calendar, JobSpec};
use prost::Message;

use super::{JobFile, defaults};
use crate::error::{Fault, MAX_FAULTS, suggest};
use crate::format::{Fields, Form, Record};
use crate::yaml::{self, Node};
use crate::{FileError, Invalid, validate, validate_calendar};

const SECTIONS: [&str; 3] = ["defaults", "calendars", "jobs"];

/// Reads a job file, in YAML or JSON. `file_name` only labels the errors.
///
/// A file with a mistake is refused whole, with the first mistake of each bad job, up to 20. One
/// that holds no document gives no jobs.
pub fn parse(file_name: &str, bytes: &[u8]) -> Result<JobFile, Vec<FileError>> {
    let text = yaml::decode(bytes).map_err(|fault| vec![fault.in_file(file_name)])?;
    let mut reader = Reader::default();
    match yaml::load(&text) {
        Ok(documents) => drop(documents.iter().try_for_each(|document| reader.document(document))),
        Err(fault) => reader.faults.push(fault),
    }
    if reader.faults.is_empty() {
        return Ok(reader.file);
    }
    // A mistake in the defaults shows in every job.
    reader.faults.sort_by_key(|fault| fault.place);
    reader.faults.dedup_by(|a, b| a.place == b.place && a.invalid == b.invalid);
    for fault in &mut reader.faults {
        // Text from a web page looks right, but YAML takes this character for a letter.
        if fault.place.line_in(&text).contains('\u{a0}') {
            fault.invalid.cause += " (this line holds a no-break space; type a plain one)";
        }
    }
    Err(reader.faults.into_iter().map(|fault| fault.in_file(file_name)).collect())
}

/// Its methods give `None` when reading has to stop.
#[derive(Default)]
struct Reader {
    file: JobFile,
    faults: Vec<Fault>,
    /// The line of each name so far, by kind of record.
    lines: HashMap<(&'static str, String), u32>,
    /// What the jobs take in a request.
    size: usize,
}

impl Reader {
    fn refuse(&mut self, fault: Fault) -> Option<()> {
        self.faults.push(fault);
        (self.faults.len() < MAX_FAULTS).then_some(())
    }

    fn document(&mut self, document: &Node) -> Option<()> {
        if let Some(jobs) = document.list() {
            return jobs.iter().try_for_each(|job| self.job(job));
        }
        // Editors find the schema of a JSON file under `$schema`; `x-` keys hold YAML anchors.
        let entries = document.map().unwrap_or_default().iter();
        let entries =
            entries.filter(|entry| &*entry.key != "$schema" && !entry.key.starts_with("x-"));
        let is_section =
            |key: &str| SECTIONS.iter().any(|name| strsim::osa_distance(name, key) <= 1);
        if !entries.clone().any(|entry| entry.key.len() < 16 && is_section(&entry.key)) {
            return match document.map() {
                Some(_) => self
                    .job(&Node { kind: yaml::Kind::Map(entries.cloned().collect()), ..*document }),
                None => self.job(document),
            };
        }
        for entry in entries.filter(|entry| !SECTIONS.contains(&&*entry.key)) {
            let cause = format!("unknown field; {}", suggest(&entry.key, SECTIONS));
            self.refuse(entry.place.fault(cause).within(&entry.key))?;
        }
        for calendar in self.section(document, "calendars")? {
            match self.record(calendar, validate_calendar, |it: &Calendar| &it.name) {
                Ok(calendar) => self.file.calendars.push(calendar),
                Err(fault) => self.refuse(fault)?,
            }
        }
        let jobs = self.section(document, "jobs")?;
        let Some(shared) = document.get("defaults") else {
            return jobs.iter().try_for_each(|job| self.job(job));
        };
        match check_defaults(document, shared) {
            Ok(()) => jobs.iter().try_for_each(|job| self.job(&defaults::apply(shared, job))),
            Err(fault) => self.refuse(fault.within("defaults")),
        }
    }

    fn section<'a>(&mut self, document: &'a Node, key: &str) -> Option<&'a [Node]> {
        let Some(section) = document.get(key) else { return Some(&[]) };
        if section.list().is_none() {
            self.refuse(section.expected("a list, with `- name: ...` for each").within(key))?;
        }
        Some(section.list().unwrap_or_default())
    }

    fn job(&mut self, node: &Node) -> Option<()> {
        let job = match self.record(node, validate, |it: &JobSpec| &it.name) {
            Ok(job) => job,
            Err(fault) => return self.refuse(fault),
        };
        self.size += job.encoded_len();
        self.file.jobs.push(job);
        if self.size > limits::REQUEST {
            let limit = limits::REQUEST >> 20;
            let cause =
                format!("with defaults and aliases filled in, the jobs take over {limit} MiB");
            self.faults.push(node.place.fault(cause));
            return None;
        }
        Some(())
    }

    fn record<T: Record>(
        &mut self,
        node: &Node,
        validate: fn(&T) -> Result<(), Invalid>,
        name: fn(&T) -> &String,
    ) -> Result<T, Fault> {
        let record = Fields::<T>::read(node)?;
        validate(&record)
            .map_err(|invalid| Fault { place: node.locate(&invalid.field), invalid })?;
        let (name, place) = (name(&record), node.locate("name"));
        if let Some(line) = self.lines.insert((T::NAME, name.clone()), place.line) {
            let cause = format!("the {} `{name}` is already defined on line {line}", T::NAME);
            return Err(place.fault(cause).within("name"));
        }
        Ok(record)
    }
}

/// Finds the mistakes that no job would show, since a default that does not apply is left out.
fn check_defaults(document: &Node, defaults: &Node) -> Result<(), Fault> {
    defaults.map().ok_or_else(|| defaults.expected("a mapping of a job's fields"))?;
    if document.entry("jobs").is_none() {
        let cause = "defaults apply only to the `jobs` of their own document, and this has none";
        return Err(document.locate("defaults").fault(cause));
    }
    if let Some(name) = defaults.entry("name") {
        return Err(name.place.fault("each job needs its own").within("name"));
    }
    // `shards` is read against a mode, which each job may give itself.
    let entries = defaults.map().unwrap_or_default().iter().filter(|entry| &*entry.key != "shards");
    let kind = yaml::Kind::Map(entries.cloned().collect());
    Fields::<JobSpec>::read(&Node { kind, ..*defaults }).map(drop)
}
