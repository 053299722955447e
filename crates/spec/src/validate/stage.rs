//! The fields that a job and a step both have.

use duely_proto::limits;
use duely_proto::v1::{Fanout, JobSpec, Mode, Placement, Retry};

use super::params::check_is_given;
use crate::error::clip;
use crate::rules::{Checked, Report, check, check_enum, check_line, check_span, require};
use crate::template::{Piece, pieces};
use crate::{Invalid, format_duration};

pub(super) fn mode_of(fanout: Option<Fanout>) -> Mode {
    fanout.unwrap_or_default().mode()
}

fn is_map(fanout: Option<Fanout>) -> bool {
    matches!(mode_of(fanout), Mode::Map | Mode::MapReduce)
}

pub(super) fn check_fanout(report: &mut Report, fanout: Option<Fanout>) {
    let Some(Fanout { mode, shards, batch, max_failed }) = fanout else { return };
    report.add(check_enum::<Mode>("mode", mode));
    let is_sharded = mode_of(fanout) == Mode::Sharded;
    check!(report, shards == 0 || is_sharded, "shards", "needs `mode: sharded`");
    check!(report, shards <= limits::SHARDS, "shards", "must be at most {}", limits::SHARDS);
    let is_unset = batch == 0 && max_failed == 0;
    check!(report, is_unset || is_map(fanout), "map", "needs `mode: map` or `mode: map_reduce`");
    check!(report, batch <= limits::BATCH, "map.batch", "must be at most {}", limits::BATCH);
}

pub(super) fn check_retry(report: &mut Report, retry: Option<Retry>) {
    let Some(retry) = retry else { return };
    let are_valid = report.add(check_span("retry.backoff", retry.backoff, 0))
        & report.add(check_span("retry.max_backoff", retry.max_backoff, 0));
    check!(
        report,
        !are_valid || retry.backoff.is_none() || retry.backoff_us() <= retry.max_backoff_us(),
        "retry.max_backoff",
        "is less than `backoff`, which is {}",
        format_duration(retry.backoff_us())
    );
}

/// `fanouts` are those of the stages that the placement applies to.
pub(super) fn check_placement(
    report: &mut Report,
    job: &JobSpec,
    placement: &Placement,
    fanouts: &[Option<Fanout>],
) {
    let Placement { hash, worker, labels, spread } = placement;
    let given =
        [hash.is_empty(), worker.is_empty(), labels.is_empty()].into_iter().filter(|no| !no);
    check!(report, given.count() <= 1, "placement", "takes only one of hash, worker, labels");
    let is_broadcast = |fanout: &Option<Fanout>| mode_of(*fanout) == Mode::Broadcast;
    check!(
        report,
        hash.is_empty() || fanouts.is_empty() || !fanouts.iter().all(is_broadcast),
        "placement.hash",
        "picks one worker, while `mode: broadcast` runs on each"
    );
    check!(report, !spread || !hash.is_empty(), "placement.spread", "needs `hash`");
    let is_sharded = |fanout: &Option<Fanout>| mode_of(*fanout) == Mode::Sharded;
    let has_shards = fanouts.is_empty() || fanouts.iter().any(is_sharded);
    check!(report, !spread || has_shards, "placement.spread", "needs `mode: sharded`");
    report.add(check_template(job, "placement.hash", hash, fanouts));
    report.add(check_line("placement.worker", worker, limits::NAME));
    for (name, value) in labels {
        report.add(check_label(name, value));
    }
}

fn check_label(name: &str, value: &str) -> Checked {
    let field = format!("placement.labels.{}", clip(name));
    require!(!name.is_empty() && !name.contains('='), field, "a label needs a name with no `=`");
    check_line(&field, name, limits::NAME)?;
    check_line(&field, value, limits::KEY)
}

pub(super) fn check_template(
    job: &JobSpec,
    field: &str,
    text: &str,
    fanouts: &[Option<Fanout>],
) -> Checked {
    check_line(field, text, limits::KEY)?;
    for piece in pieces(text) {
        match piece.map_err(|cause| Invalid::new(field, cause))? {
            Piece::Param(name) => check_is_given(job, field, name)?,
            Piece::Item(path) => {
                let maps = fanouts.iter().filter(|&&fanout| is_map(fanout)).flatten();
                let batch = maps.map(|fanout| fanout.batch).max();
                require!(batch.is_some(), field, "`{{{path}}}` needs `mode: map` or `map_reduce`");
                require!(batch <= Some(1), field, "`{{{path}}}` needs a `map.batch` of 1");
            }
            Piece::Text(_) => {}
        }
    }
    Ok(())
}
