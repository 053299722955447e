//! The checks that several kinds of request share.

use std::collections::BTreeMap;

use duely_proto::v1::{Namespace, StepKind, Trigger, follow_up};
use duely_proto::{RunId, Same, formats, limits, or_default};
use duely_spec::template;

use crate::refusal::Refusal;
use crate::state::{Definition, JobId, State};
use crate::time::Span;

/// How far from now a run may be due, and a wait may end.
pub(crate) const HORIZON: Span = Span::secs(100 * 366 * 24 * 3600);
/// Stands for the submitter of a run from the `submit` topic, or of one that a schedule led to. No
/// token can have this name.
pub(crate) const NO_SUBMITTER: &str = "no person";

/// The namespace that a request names, if this partition holds it.
pub(crate) fn find_namespace(state: &State, name: &str) -> Result<Namespace, Refusal> {
    let name = or_default(name);
    let known = state.directory.namespace(name);
    known.filter(|known| known.partition == state.partition).ok_or_else(|| {
        Refusal::not_found(format!(
            "there is no namespace {name:?}: create it with `duely namespace create`"
        ))
    })
}

pub(crate) fn find_job(state: &State, namespace: &str, name: &str) -> Result<JobId, Refusal> {
    let job = state.job_named(namespace, name).map(|(id, _)| id);
    job.ok_or_else(|| {
        Refusal::not_found(format!("there is no job {name:?} in namespace {namespace}"))
    })
}

/// For what concerns a run: a name that no job has also finds the job that is `renamed_from` it.
pub(crate) fn find_called(state: &State, namespace: &str, name: &str) -> Result<JobId, Refusal> {
    state
        .job_called(namespace, name)
        .map_or_else(|| find_job(state, namespace, name), |it| Ok(it.0))
}

pub(crate) fn check_name(kind: &str, name: &str) -> Result<(), Refusal> {
    duely_spec::validate_name(kind, name).map_err(|cause| Refusal::invalid(cause.to_string()))
}

/// Checks the name of a handler's step, or of a signal.
pub(crate) fn check_step_name(field: &str, name: &str) -> Result<(), Refusal> {
    duely_spec::validate_signal_name(field, name).map_err(|it| Refusal::invalid(it.to_string()))
}

/// What a run keeps of who asked for it: nothing, unless it could lead to an approval.
pub(crate) fn submitter(state: &State, definition: &Definition, actor: &str) -> String {
    let could_ask = |stage| {
        let plan = definition.plan(stage);
        plan.kind == StepKind::Approval || plan.runs_code()
    };
    let mut follow_ups = definition.spec.follow_ups().filter_map(|(_, it)| it.kind.as_ref());
    let is_needed = state.format() >= formats::STEPS
        && ((0..definition.stages()).any(could_ask)
            || follow_ups.any(|kind| matches!(kind, follow_up::Kind::Job(_))));
    if is_needed { actor.into() } else { String::new() }
}

/// The submitter of a child or a follow-up of a run that has this trigger and submitter. It is empty
/// only where it is unknown, as for a run from before the format had submitters.
pub(crate) fn inherited_submitter(state: &State, trigger: Trigger, own: &str) -> String {
    let is_scheduled = trigger == Trigger::Schedule && state.format() >= formats::STEPS;
    if is_scheduled { NO_SUBMITTER } else { own }.into()
}

/// Checks a run's own parameters against the limits, and against what its job needs.
pub(crate) fn check_params(
    definition: &Definition,
    own: &BTreeMap<String, String>,
) -> Result<(), Refusal> {
    let size: usize = own.iter().map(|(name, value)| name.len() + value.len()).sum();
    if own.len() > limits::PARAMS {
        return Err(Refusal::invalid(format!(
            "params: {} of them is over the limit of {}",
            own.len(),
            limits::PARAMS
        )));
    } else if size > limits::PARAMS_SIZE {
        return Err(Refusal::invalid(format!(
            "params: {size} bytes is over the limit of {}",
            limits::PARAMS_SIZE
        )));
    } else if own.keys().any(|name| name.is_empty() || name.len() > limits::NAME) {
        return Err(Refusal::invalid(format!(
            "params: a name must have 1 to {} bytes",
            limits::NAME
        )));
    }
    let spec = &definition.spec;
    let is_missing = |name: &&String| !own.contains_key(*name) && !spec.params.contains_key(*name);
    if let Some(name) = spec.required_params.iter().find(is_missing) {
        return Err(Refusal::invalid(format!("params: job {:?} requires {name:?}", spec.name)));
    }
    let keys = [
        ("concurrency.key", &spec.concurrency_key),
        ("rate.key", &spec.rate_key),
        ("fair", &spec.fair),
    ];
    let needs = spec.needs.iter().filter(|need| matches!(need.sameness(), Some(Same::Param(_))));
    let keys = keys.into_iter().chain(needs.map(|need| ("needs", &need.same)));
    let templates = (0..definition.stages())
        .flat_map(|stage| definition.plan(stage).templates())
        .chain(keys.map(|(field, text)| (field, text.as_str())));
    for (field, text) in
        templates.filter(|(_, text)| !text.is_empty() && !template::uses_item(text))
    {
        let mut params = spec.params.clone();
        params.extend(own.clone());
        fill_key(field, text, &params, None)
            .map_err(|cause| Refusal::invalid(format!("params: {cause}")))?;
    }
    Ok(())
}

pub(crate) fn check_tags(tags: &BTreeMap<String, String>) -> Result<(), Refusal> {
    if tags.len() > limits::TAGS {
        return Err(Refusal::invalid(format!("tags: a run may have {} at most", limits::TAGS)));
    }
    tags.iter().try_for_each(|(name, value)| {
        if name.is_empty() || name.len() > limits::NAME || name.contains('=') {
            let most = limits::NAME;
            return Err(Refusal::invalid(format!(
                "tags: a name must have 1 to {most} bytes, and no \"=\""
            )));
        }
        Refusal::check_size(&format!("tags.{name}"), value, limits::KEY)
    })
}

/// A lock's, limit's or placement's key, filled in.
pub(crate) fn fill_key(
    field: &str,
    text: &str,
    params: &BTreeMap<String, String>,
    item: Option<&serde_json::value::RawValue>,
) -> Result<String, String> {
    match template::render(text, params, item) {
        Err(cause) => Err(format!("the job's {field} cannot be filled in: {cause}")),
        Ok(key) if key.is_empty() || key.len() > limits::KEY => {
            Err(format!("the job's {field} must come to between 1 and {} bytes", limits::KEY))
        }
        Ok(key) => Ok(key),
    }
}

pub(crate) fn parse_run_id(text: &str) -> Result<RunId, Refusal> {
    RunId::parse(text)
        .ok_or_else(|| Refusal::invalid(format!("id: {text:?} is not a run's id, such as r-42")))
}

pub(crate) fn no_unfinished_run(id: RunId) -> Refusal {
    Refusal::not_found(format!("there is no unfinished run {id}"))
}

/// What a request to pause or to resume comes to.
pub(crate) enum PauseChange {
    /// So a pause without a note leaves the first note.
    Nothing,
    Change {
        warning: Option<String>,
    },
}

impl PauseChange {
    /// `earlier` is the note of the pause that stands, if one does.
    pub fn of(earlier: Option<&str>, pause: bool, note: &str) -> PauseChange {
        match (earlier, pause) {
            (None, false) => PauseChange::Nothing,
            (Some(earlier), true) if note.is_empty() || note == earlier => PauseChange::Nothing,
            (Some(earlier), true) if !earlier.is_empty() => {
                let warning =
                    format!("it was paused already, and this replaces the note {earlier:?}");
                PauseChange::Change { warning: Some(warning) }
            }
            _ => PauseChange::Change { warning: None },
        }
    }
}
