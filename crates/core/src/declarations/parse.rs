//! Reading the jobs that a worker's code declares.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::{Declaration, DeclarationError};
use duely_proto::v1::{JobSpec, action};
use duely_proto::{DEFAULT, limits};
use prost::Message;

/// How many jobs one worker may declare, and how many bytes they may take.
const MOST_JOBS: usize = 1_000;
const MOST_BYTES: usize = 1 << 20;

/// A declaration whose jobs are each valid.
#[derive(Default)]
pub(super) struct Declared {
    pub owner: String,
    pub take_over: bool,
    /// The names that its jobs are renamed from.
    pub renamed: BTreeSet<String>,
    pub jobs: BTreeMap<String, DeclaredJob>,
    pub warnings: Vec<String>,
}

pub(super) struct DeclaredJob {
    /// As a version stores it, without `paused`.
    pub spec: JobSpec,
    pub starts_paused: bool,
}

pub(super) fn error(job: &str, message: impl Into<String>) -> DeclarationError {
    DeclarationError { job: job.into(), message: message.into() }
}

/// A job that names no queue gets the worker's.
pub(super) fn parse(
    declaration: &Declaration,
    queue: &str,
) -> Result<Declared, Vec<DeclarationError>> {
    let Declaration { owner, jobs, take_over } = declaration;
    if jobs.len() > MOST_JOBS || declaration.encoded_len() > MOST_BYTES {
        let message = format!("jobs: a worker may declare {MOST_JOBS} at most, in at most 1 MiB");
        return Err(vec![error("", message)]);
    } else if !jobs.is_empty() && (owner.is_empty() || owner.len() > limits::KEY) {
        let message = format!("owner: the application needs a name of 1 to {} bytes", limits::KEY);
        return Err(vec![error("", message)]);
    }
    let mut declared = Declared { owner: owner.clone(), take_over: *take_over, ..<_>::default() };
    let mut errors = Vec::new();
    for text in jobs {
        let mut spec = match parse_job(text) {
            Ok(spec) => spec,
            Err(faults) => {
                errors.extend(faults);
                continue;
            }
        };
        if spec.queue.is_empty() && queue != DEFAULT {
            spec.queue = queue.into();
        }
        let (name, starts_paused) = (spec.name.clone(), spec.paused.take() == Some(true));
        let warnings = duely_spec::warnings::of_job(&spec);
        declared
            .warnings
            .extend(warnings.iter().map(|it| duely_spec::warnings::sentence(&name, it)));
        declared.renamed.extend(Some(spec.renamed_from.clone()).filter(|it| !it.is_empty()));
        if declared.jobs.insert(name.clone(), DeclaredJob { spec, starts_paused }).is_some() {
            errors.push(error(&name, "name: it is declared twice"));
        }
    }
    if errors.is_empty() { Ok(declared) } else { Err(errors) }
}

fn parse_job(text: &str) -> Result<JobSpec, Vec<DeclarationError>> {
    let object: serde_json::Map<_, _> = serde_json::from_str(text)
        .map_err(|cause| vec![error("", format!("jobs: one is not a JSON object: {cause}"))])?;
    let name = object.get("name").and_then(|name| name.as_str()).unwrap_or_default();
    let fault = |fault: duely_spec::FileError| match fault.field.as_str() {
        "" => error(name, fault.cause),
        field => error(name, format!("{field}: {}", fault.cause)),
    };
    let file = duely_spec::parse("", text.as_bytes())
        .map_err(|faults| faults.into_iter().map(fault).collect::<Vec<_>>())?;
    let (Ok([spec]), true) = (<[JobSpec; 1]>::try_from(file.jobs), file.calendars.is_empty())
    else {
        return Err(vec![error(name, "jobs: each must be one job")]);
    };
    // A worker's token must not be a way to run commands on other workers.
    let mut actions = spec.run.iter().chain(spec.steps.iter().flat_map(|step| &step.run));
    if actions.any(|action| !matches!(action.kind, Some(action::Kind::Handler(_)))) {
        return Err(vec![error(name, "run: a job in code can only run handlers")]);
    }
    Ok(spec)
}
