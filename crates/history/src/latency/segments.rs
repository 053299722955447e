//! Takes one attempt's time apart.

use duely_proto::time::Micros;
use duely_proto::v1::Attempt;

/// The names of an attempt's spans. The first four add up to `lateness`.
pub const SEGMENTS: [&str; 6] = ["trigger", "dispatch", "queue", "held", "lateness", "execution"];
pub(super) const LATENESS: usize = 4;

/// Microseconds, in the order of [`SEGMENTS`]. A running attempt has no execution time.
#[derive(Clone, Copy)]
pub(super) struct Spans {
    spans: [u64; 6],
    count: usize,
}

impl Spans {
    /// `None` for an attempt that never started.
    pub fn of(attempt: &Attempt) -> Option<Spans> {
        let due = attempt.due?.micros();
        // An offer can go out before its instant, and a worker's clock is corrected only roughly.
        let started = attempt.started?.micros().max(due);
        let offered = attempt.offered.micros().clamp(due, started);
        let received = attempt.received.micros().clamp(offered, started);
        let lateness = started.abs_diff(due);
        let held = (attempt.held.micros().max(0) as u64).min(lateness);
        // A hold comes before the offer as a rule, but a pause can catch a task that is queued.
        let mut owed = held;
        let mut less_held = |span: u64| {
            let part = span.min(owed);
            owed -= part;
            span - part
        };
        let trigger = less_held(offered.abs_diff(due));
        let queue = less_held(started.abs_diff(received));
        let dispatch = less_held(received.abs_diff(offered));
        let execution = attempt.ended.micros().saturating_sub(attempt.started.micros()).max(0);
        Some(Spans {
            spans: [trigger, dispatch, queue, held, lateness, execution as u64],
            count: if attempt.ended.is_some() { 6 } else { 5 },
        })
    }

    pub fn lateness(&self) -> u64 {
        self.spans[LATENESS]
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        self.spans.into_iter().take(self.count).enumerate()
    }
}
