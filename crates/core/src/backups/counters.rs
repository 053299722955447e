//! Where run ids, fencing tokens and epochs go on after a restore.
//!
//! The old server may have gone on, and the same backup may have been restored before, so no
//! number in the backup says what has been given out. The clock does: each counter restarts from
//! the time, scaled to a rate that no partition keeps up.

use duely_proto::RunId;
use duely_proto::store::RestoreFinished;

use crate::context::Context;
use crate::refusal::Refusal;
use crate::state::State;
use crate::time::{Span, Time};
use crate::words::moment;

/// The start of 2020, and that of 2100. A run's 48 bits last beyond that.
const ORIGIN: Time = Time(1_577_836_800_000_000);
const LATEST: Time = Time(4_102_444_800_000_000);
/// How much time each number stands for.
const A_RUN: Span = Span(10);
const A_FENCING_TOKEN: Span = Span::MICRO;
const AN_EPOCH: Span = Span::millis(1);

/// `epoch` is the one in which the backup was taken.
pub(super) fn restart(
    cx: &Context,
    staged: &State,
    epoch: u64,
) -> Result<RestoreFinished, Refusal> {
    let (now, target) = (cx.wall(), cx.state());
    let count = |unit: Span| ((now - ORIGIN).0.max(0) / unit.0) as u64;
    let last_run = RunId::origin(target.partition).0 + count(A_RUN);
    let (last_fencing_token, epochs) = (count(A_FENCING_TOKEN), count(AN_EPOCH));
    if now >= LATEST
        || staged.last_run >= last_run
        || staged.last_fencing_token >= last_fencing_token
        || epoch >= epochs
    {
        return Err(Refusal::precondition(format!(
            "the leader's clock says {}, which cannot be right for this backup. Run ids and fencing \
             tokens restart from the time, so set the clock and restore again",
            moment(now)
        )));
    }
    Ok(RestoreFinished {
        last_run: last_run.max(target.last_run),
        last_fencing_token: last_fencing_token.max(target.last_fencing_token),
        epochs: epochs.max(target.epoch(0)),
        pause_note: None,
    })
}
