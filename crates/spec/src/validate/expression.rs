//! CEL expressions: each must be valid, and read only what is there where it stands.

use duely_condition::{Error, Expression, Reference};
use duely_proto::v1::{JobSpec, Step};

use crate::Invalid;
use crate::error::{clip, suggest};
use crate::rules::Checked;

const OF_TRIGGER: &[&str] = &["event"];
const OF_STEP: &[&str] = &["steps", "input", "params"];

pub(super) fn check_trigger_condition(text: &str) -> Checked {
    check_condition(text, |it| check_variable(it, OF_TRIGGER))
}

pub(super) fn check_trigger_param(field: &str, text: &str) -> Checked {
    let check = |it: &Reference| match check_variable(it, OF_TRIGGER) {
        Err(cause) if text.trim() == it.variable => {
            Err(format!("{cause} (for the text itself, write \"'{}'\")", clip(&it.variable)))
        }
        other => other,
    };
    read(text, check).map(drop).map_err(|error| Invalid::new(field, error))
}

/// `before` are the steps that have ended when this one is decided. Reading any other would make
/// the outcome depend on which is quicker.
pub(super) fn check_step_condition(job: &JobSpec, step: &Step, before: &[&str]) -> Checked {
    check_condition(&step.condition, |it| match (it.variable.as_str(), &it.field) {
        ("steps", Some(name)) => check_is_before(job, name, before),
        ("steps", None) => Err("name the step, as in `steps.load` or `steps['load-all']`".into()),
        _ => check_variable(it, OF_STEP),
    })
}

fn check_is_before(job: &JobSpec, name: &str, before: &[&str]) -> Result<(), String> {
    let shown = clip(name);
    // CEL reads `steps.load-all` as a subtraction.
    let is_cut =
        |whole: &&&str| whole.strip_prefix(name).is_some_and(|it| it.starts_with(['-', '.']));
    if before.contains(&name) {
        Ok(())
    } else if let Some(whole) = before.iter().find(is_cut) {
        Err(format!("no step before this one is named `{shown}`; write `steps['{}']`", clip(whole)))
    } else if job.steps.iter().any(|step| step.name == name) {
        Err(format!("this step does not come after `{shown}`; add that to `after`"))
    } else if before.is_empty() {
        Err(format!("no step is named `{shown}`, and this one has no `after`"))
    } else {
        Err(format!("no step is named `{shown}`; {}", suggest(name, before.iter().copied())))
    }
}

fn check_variable(reference: &Reference, known: &[&str]) -> Result<(), String> {
    let name = reference.variable.as_str();
    if known.contains(&name) {
        return Ok(());
    }
    Err(format!("there is no variable `{}`; {}", clip(name), suggest(name, known.iter().copied())))
}

fn check_condition(text: &str, check: impl Fn(&Reference) -> Result<(), String>) -> Checked {
    let error = match read(text, check) {
        Ok(expression) if expression.can_be_bool() => return Ok(()),
        Ok(_) => Error::new(1, "a condition must give true or false, which this never does"),
        Err(error) => error,
    };
    Err(Invalid::new("if", error))
}

fn read(text: &str, check: impl Fn(&Reference) -> Result<(), String>) -> Result<Expression, Error> {
    let expression = Expression::parse(text)?;
    for reference in expression.references() {
        check(reference).map_err(|cause| Error::new(reference.column, cause))?;
    }
    Ok(expression)
}
