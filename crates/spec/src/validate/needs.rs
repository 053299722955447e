//! A job's `needs`. A cycle through other jobs is for the cluster to find.

use duely_proto::v1::{JobSpec, Need};
use duely_proto::{Same, limits};

use super::params::{check_is_given, check_run_key};
use crate::error::clip;
use crate::rules::{Checked, Report, check, check_count, check_long_name, require};
use crate::template::pieces;

pub(super) fn check_needs(report: &mut Report, job: &JobSpec) {
    let needs = &job.needs;
    let is_used = job.needs_timeout.is_none() || !needs.is_empty();
    check!(report, is_used, "needs_timeout", "the job has no `needs`");
    if !report.add(check_count("needs", needs.len(), limits::LIST)) {
        return;
    }
    for (index, need) in needs.iter().enumerate() {
        report.within(format_args!("needs[{index}]"), |report| {
            if report.add(check_long_name("job", &need.job)) {
                check!(report, need.job != job.name, "job", "a job cannot need itself");
                let is_same = |it: &Need| it.job == need.job && it.sameness() == need.sameness();
                let is_new = !needs[..index].iter().any(is_same);
                check!(report, is_new, "job", "`{}` is listed twice", need.job);
            }
            report.add(check_same(job, need));
        });
    }
}

fn check_same(job: &JobSpec, need: &Need) -> Checked {
    let is_known = match need.sameness() {
        Some(Same::Param(_)) => {
            check_run_key("same", &need.same, |field, name| check_is_given(job, field, name))?;
            pieces(&need.same).count() == 1
        }
        Some(Same::Instant | Same::Hour | Same::Day) => true,
        None => false,
    };
    require!(
        is_known,
        "same",
        "unknown value `{}`; expected instant, hour, day, or one parameter as in \"{{date}}\"",
        clip(&need.same)
    );
    Ok(())
}
