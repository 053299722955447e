//! Parameters that every run must have. A submission is refused without one, but a schedule or a
//! trigger could only fail each time, so the job is refused instead.

use duely_proto::limits;
use duely_proto::v1::JobSpec;
use duely_proto::v1::job_trigger::Source;

use crate::Invalid;
use crate::error::clip;
use crate::rules::{Checked, check_line, require};
use crate::template::{Piece, pieces};

/// Checks that the runs of each schedule and of the trigger have the parameter.
pub(super) fn check_is_given(job: &JobSpec, field: &str, name: &str) -> Checked {
    if job.params.contains_key(name) {
        return Ok(());
    }
    let mut schedules = job.all_schedules().iter().take(limits::LIST);
    let Some(index) = schedules.position(|it| !it.params.contains_key(name)) else {
        return check_trigger_gives(job, field, name);
    };
    let name = clip(name);
    let lack = match &job.schedule {
        Some(only) if only.params.is_empty() => "a schedule gives no parameters".to_owned(),
        Some(_) => format!("`schedule.params` has no `{name}`"),
        None => format!("`schedules[{index}].params` has no `{name}`"),
    };
    Err(Invalid::new(field, format!("{lack}, so `{name}` needs a default under `params`")))
}

/// Checks that the runs of the trigger have the parameter.
pub(super) fn check_trigger_gives(job: &JobSpec, field: &str, name: &str) -> Checked {
    let Some(trigger) = job.trigger.as_deref() else { return Ok(()) };
    // The run of another job hands on its own parameters, which cannot be told from here.
    let inherits = matches!(trigger.source, Some(Source::Job(_)));
    require!(
        inherits || trigger.params.contains_key(name) || job.params.contains_key(name),
        field,
        "the trigger gives no parameter `{}`; add it to `trigger.params`, or give it a default \
         under `params`",
        clip(name)
    );
    Ok(())
}

/// Checks a template that is filled in once for a whole run. `check_param` takes the field, and
/// the name of each parameter in it.
pub(super) fn check_run_key(
    field: &str,
    text: &str,
    check_param: impl Fn(&str, &str) -> Checked,
) -> Checked {
    check_line(field, text, limits::KEY)?;
    for piece in pieces(text) {
        match piece.map_err(|cause| Invalid::new(field, cause))? {
            Piece::Param(name) => check_param(field, name)?,
            Piece::Item(path) => {
                let cause = format!("`{{{path}}}` cannot stand here; only parameters can");
                return Err(Invalid::new(field, cause));
            }
            Piece::Text(_) => {}
        }
    }
    Ok(())
}
