//! When a CronJob fires, and what becomes of an instant that cannot start on time.

use duely_proto::time::{SECOND, duration};
use duely_proto::v1::{JobSpec, Misfire, Overlap, Schedule, schedule::Kind};
use duely_schedule::{Cron, Dialect, Zone};

use super::expression::Expression;
use super::part::Part;
use crate::error::{Fault, clip};
use crate::{format_duration, parse_duration};

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// A schedule, with the shortest and the longest time between its instants.
type Spaced = (Schedule, (i64, i64));

/// `controller` is the zone of a CronJob that names none.
pub(super) fn read(job: &mut JobSpec, spec: &Part, controller: Option<&Zone>) -> Result<(), Fault> {
    let policy = spec.get("concurrencyPolicy");
    job.set_overlap(match policy.choice(&["Allow", "Forbid", "Replace"])? {
        "Allow" => Overlap::Allow,
        "Forbid" => Overlap::Queue,
        _ => Overlap::Replace,
    });
    let field = spec.get("startingDeadlineSeconds");
    let seconds = field.count()?;
    let Some((schedule, (shortest, longest))) = times(spec, controller)? else { return Ok(()) };
    job.schedule = Some(schedule);
    if seconds == Some(0) {
        field.warn("with 0, no run could start in time, so it is taken as 1");
    }
    // Kubernetes starts only the latest instant, so a deadline past the next one never applies.
    let deadline =
        seconds.map_or(longest, |seconds| longest.min(i64::from(seconds.max(1)) * SECOND));
    job.set_misfire(Misfire::Once);
    if job.overlap() == Overlap::Queue {
        // Each waiting run expires as the next comes, which leaves only the latest.
        job.expires = Some(duration(deadline.min(shortest)));
        if deadline > shortest {
            policy.warn(format!(
                "a run that cannot start is missed after {}, the shortest time between two \
                 instants. Kubernetes waits up to {} where the next one is further off",
                format_duration(shortest),
                format_duration(deadline)
            ));
        }
    } else if deadline < longest {
        job.set_misfire(Misfire::Skip);
        job.misfire_after = Some(duration(deadline));
        if deadline > shortest {
            field.warn("after an outage, each instant within it fires, and not only the latest");
        }
    }
    Ok(())
}

fn times(spec: &Part, controller: Option<&Zone>) -> Result<Option<Spaced>, Fault> {
    let field = spec.get("schedule");
    let (zone, written) = zone_and_rest(&field, &spec.get("timeZone"))?;
    if written.is_empty() {
        return Err(field.fault("is required"));
    }
    let lower = written.to_ascii_lowercase();
    if let Some(period) = lower.strip_prefix("@every ") {
        let period = parse_duration(period.trim()).map_err(|cause| field.fault(cause))?;
        // Kubernetes counts in whole seconds.
        let period = (period / SECOND).max(1) * SECOND;
        field.warn("the interval counts from when the job is applied, unless you add a `start`");
        let schedule =
            Schedule { kind: Some(Kind::Every(duration(period))), ..Schedule::default() };
        return Ok(Some((schedule, (period, period))));
    }
    let expansion = MACROS.iter().find(|(name, _)| *name == lower).map(|(_, text)| *text);
    let expression = Expression::read(expansion.unwrap_or(written));
    let expression = expression.map_err(|cause| field.fault(cause))?;
    let text = if expansion.is_some() { lower } else { expression.as_cron() };
    let cron = match Cron::parse(&text, Dialect::Unix) {
        Ok(cron) => cron,
        Err(duely_schedule::Error::NeverFires) => {
            field.warn(format!("`{}` never fires, so the job runs on request only", clip(written)));
            return Ok(None);
        }
        Err(error) => return Err(field.fault(error)),
    };
    let zone = zone.as_ref().or(controller);
    match zone {
        None => spec.get("timeZone").warn(
            "is not set, so the job uses UTC. If kube-controller-manager has another zone, import \
             with --timezone",
        ),
        Some(zone) if expression.differs_in(&cron, zone) => {
            let hint = match &expression.as_spring()[..] {
                [spring] => format!(". To keep that, write `spring: \"{spring}\"` for `cron`"),
                _ => String::new(),
            };
            field.warn(format!(
                "when clocks change, Duely still fires once for a time that is skipped or repeated. \
                 Kubernetes leaves out the first and fires twice for the second{hint}"
            ));
        }
        Some(_) => {}
    }
    let timezone = zone.map(|zone| zone.name().to_owned()).unwrap_or_default();
    let schedule = Schedule { kind: Some(Kind::Cron(text)), timezone, ..Schedule::default() };
    Ok(Some((schedule, expression.gaps())))
}

/// A zone before the expression wins over `timeZone`, as it does in the controller.
fn zone_and_rest<'a>(schedule: &Part<'a>, field: &Part) -> Result<(Option<Zone>, &'a str), Fault> {
    let (text, name) = (schedule.text()?, field.text()?);
    let own = (!name.is_empty()).then(|| Zone::named(name)).transpose();
    let own = own.map_err(|error| field.fault(error))?;
    let Some(rest) = text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ=")) else {
        return Ok((own, text));
    };
    let (name, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let zone = Zone::named(name).map_err(|error| schedule.fault(error))?;
    if own.is_some_and(|own| own != zone) {
        field.warn(format!("is not kept, since the schedule names {}", zone.name()));
    }
    Ok((Some(zone), rest.trim()))
}
