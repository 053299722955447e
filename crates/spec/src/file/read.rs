//! From a file's documents to valid jobs and calendars, or to its mistakes.

use std::collections::HashMap;

use duely_proto::limits;
use duely_proto::v1::{Calendar, JobSpec};
use prost::Message;

use super::{defaults, follow_on, spaces};
use crate::calendar::check_calendar;
use crate::error::{Fault, Faults, clip, suggest};
use crate::format::{Fields, Form, Record};
use crate::rules::Report;
use crate::validate::check_job;
use crate::yaml::{self, Node};
use crate::{FileError, Invalid};

const SECTIONS: [&str; 3] = ["defaults", "calendars", "jobs"];

/// What a file defines, in its order, with its defaults merged in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobFile {
    pub jobs: Vec<JobSpec>,
    pub calendars: Vec<Calendar>,
}

/// The text of any file that people save: UTF-8 or UTF-16, less its BOM, with bare line feeds.
pub fn decode_text(file_name: &str, bytes: &[u8]) -> Result<String, FileError> {
    yaml::decode(bytes).map_err(|fault| fault.in_file(file_name))
}

/// Reads a job file, in YAML or JSON. `file_name` only labels the errors.
///
/// A file with a mistake is refused whole, with all of its mistakes, up to 100. One that holds no
/// document gives no jobs.
pub fn parse(file_name: &str, bytes: &[u8]) -> Result<JobFile, Vec<FileError>> {
    Source::read(file_name, bytes).map(|(file, _)| file)
}

/// Where the jobs of a valid file stand in it, so that a warning can give its line.
pub struct Source {
    file_name: String,
    jobs: Vec<Node>,
    warnings: Vec<FileError>,
}

impl Source {
    /// Like [`parse`], and keeps the source.
    pub fn read(file_name: &str, bytes: &[u8]) -> Result<(JobFile, Source), Vec<FileError>> {
        let text = yaml::decode(bytes).map_err(|fault| vec![fault.in_file(file_name)])?;
        let mut reader = Reader::read(&text);
        let (spaces, repaired) = spaces::repair(&text);
        if reader.faults.0.is_empty() {
            let warnings = spaces.in_file(file_name);
            let source = Source { file_name: file_name.into(), jobs: reader.nodes, warnings };
            return Ok((reader.file, source));
        }
        // YAML takes an odd space for a letter, and then blames something else.
        if let Some(repaired) = repaired.as_deref().map(Reader::read)
            && !reader.faults.0.iter().all(|fault| repaired.has(fault))
        {
            reader.faults = spaces;
            repaired.faults.0.into_iter().for_each(|fault| reader.faults.push(fault));
        }
        let mut errors = reader.faults.in_file(file_name);
        errors.iter_mut().for_each(|error| spaces::mention(&text, error));
        Err(errors)
    }

    /// The warnings about the text itself. For those about a job, see [`crate::warnings`].
    pub fn warnings(&self) -> &[FileError] {
        &self.warnings
    }

    /// Places a remark about a field of the file's job with this index.
    pub fn locate(&self, job: usize, remark: Invalid) -> FileError {
        self.jobs[job].locate(&remark.field).refuse(remark).in_file(&self.file_name)
    }
}

/// Its methods give `None` when reading has to stop.
#[derive(Default)]
struct Reader {
    file: JobFile,
    /// Each job of `file`, with its defaults merged in.
    nodes: Vec<Node>,
    faults: Faults,
    /// The line of each name so far, by kind of record.
    lines: HashMap<(&'static str, String), u32>,
    /// What the jobs take in a request.
    size: usize,
}

impl Reader {
    fn read(text: &str) -> Reader {
        let (documents, faults) = yaml::load(text);
        let mut reader = Reader { faults, ..Reader::default() };
        documents.iter().try_for_each(|document| reader.document(document));
        for fault in &mut reader.faults.0 {
            let exact = fault.up_to.as_deref().and_then(|part| fault.location.end_of(text, part));
            fault.location = exact.unwrap_or(fault.location);
        }
        reader
    }

    fn has(&self, fault: &Fault) -> bool {
        let is_same = |known: &Fault| {
            known.location == fault.location && known.invalid.cause == fault.invalid.cause
        };
        self.faults.0.iter().any(is_same)
    }

    fn refuse(&mut self, fault: Fault) -> Option<()> {
        // A mistake in the defaults, or under an anchor, shows in every job.
        let is_same = |known: &Fault| {
            known.location == fault.location
                && known.invalid.cause == fault.invalid.cause
                && known.invalid.field.ends_with(&fault.invalid.field)
        };
        if !self.faults.0.iter().any(is_same) {
            self.faults.push(fault);
        }
        (!self.faults.is_full()).then_some(())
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
            self.refuse(entry.location.fault(cause).within(&entry.key))?;
        }
        for calendar in self.section(document, "calendars")? {
            let calendar = self.record(calendar, check_calendar, |it: &Calendar| &it.name)?;
            self.file.calendars.push(calendar);
        }
        let jobs = self.section(document, "jobs")?;
        let Some(shared) = document.get("defaults") else {
            return jobs.iter().try_for_each(|job| self.job(job));
        };
        let mut faults = Faults::default();
        faults.within("defaults", |faults| check_defaults(document, shared, faults));
        faults.0.into_iter().try_for_each(|fault| self.refuse(fault))?;
        jobs.iter().try_for_each(|job| self.job(&defaults::apply(shared, job)))
    }

    fn section<'a>(&mut self, document: &'a Node, key: &str) -> Option<&'a [Node]> {
        let Some(section) = document.get(key) else { return Some(&[]) };
        if section.list().is_none() {
            self.refuse(section.expected("a list, with `- name: ...` for each").within(key))?;
        }
        Some(section.list().unwrap_or_default())
    }

    fn job(&mut self, node: &Node) -> Option<()> {
        let job = self.record(node, check_job, |it: &JobSpec| &it.name)?;
        self.nodes.push(node.clone());
        self.size += job.encoded_len();
        self.file.jobs.push(job);
        if self.size > limits::REQUEST {
            let limit = limits::REQUEST >> 20;
            let cause =
                format!("with defaults and aliases filled in, the jobs take over {limit} MiB");
            self.faults.push(node.location.fault(cause));
            return None;
        }
        Some(())
    }

    /// Gives as much of the record as could be read, and keeps all its mistakes.
    fn record<T: Record>(
        &mut self,
        node: &Node,
        check: fn(&mut Report, &T),
        name: fn(&T) -> &String,
    ) -> Option<T> {
        let mut unread = Faults::default();
        let record = match Fields::<T>::read(node, &mut unread) {
            Ok(record) => record,
            Err(fault) => return self.refuse(fault).map(|()| T::default()),
        };
        let mut broken = Report::of(|report| check(report, &record));
        broken.retain(|rule| !unread.0.iter().any(|fault| follow_on::explains(fault, rule)));
        let broken = broken.into_iter().map(|rule| place(node, rule));
        unread.0.into_iter().chain(broken).try_for_each(|fault| self.refuse(fault))?;

        let (name, location) = (name(&record), node.locate("name"));
        if !name.is_empty()
            && let Some(line) = self.lines.insert((T::NAME, name.clone()), location.line)
        {
            let cause =
                format!("the {} `{}` is already defined on line {line}", T::NAME, clip(name));
            self.refuse(location.fault(cause).within("name"))?;
        }
        Some(record)
    }
}

/// A broken rule stands at its field's name, and a mistake in an expression within the value.
fn place(record: &Node, rule: Invalid) -> Fault {
    // A pod's template may stand there without its key.
    let (field, value) = match rule.field.split_once(".pod.template") {
        Some((run, rest)) if record.find(&format!("{run}.pod")).1.get("template").is_none() => {
            record.find(&format!("{run}.pod{rest}"))
        }
        _ => record.find(&rule.field),
    };
    match duely_condition::Error::column_in(&rule.cause).zip(value.scalar()) {
        Some((column, text)) => Fault {
            up_to: Some(text.chars().take(column).collect()),
            ..value.location.refuse(rule)
        },
        None => field.refuse(rule),
    }
}

/// Finds the mistakes that no job would show, since a default that does not apply is left out.
fn check_defaults(document: &Node, defaults: &Node, faults: &mut Faults) -> Result<(), Fault> {
    defaults.map().ok_or_else(|| defaults.expected("a mapping of a job's fields"))?;
    if document.entry("jobs").is_none() {
        let cause = "defaults apply only to the `jobs` of their own document, and this has none";
        return Err(document.locate("defaults").fault(cause));
    }
    if let Some(name) = defaults.entry("name") {
        faults.push(name.location.fault("each job needs its own").within("name"));
    }
    // `shards` is read against a mode, which each job may give itself.
    let entries = defaults.map().unwrap_or_default().iter().filter(|entry| &*entry.key != "shards");
    let kind = yaml::Kind::Map(entries.cloned().collect());
    Fields::<JobSpec>::read(&Node { kind, ..*defaults }, faults).map(drop)
}
