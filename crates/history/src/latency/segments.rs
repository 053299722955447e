//! Takes one attempt's time apart.

use duely_proto::time::Micros;
use duely_proto::v1::Attempt;

/// The names of an attempt's spans. The first four add up to `lateness`, and `cpu` is part of `queue`.
pub const SEGMENTS: [&str; 7] =
    ["trigger", "dispatch", "queue", "held", "lateness", "execution", "cpu"];
pub(super) const QUEUE: usize = 2;
pub(super) const LATENESS: usize = 4;
pub(super) const CPU: usize = 6;

/// Microseconds, in the order of [`SEGMENTS`]. A running attempt has only the first five.
#[derive(Clone, Copy)]
pub(crate) struct Spans {
    spans: [u64; SEGMENTS.len()],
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
        let cpu = (attempt.cpu_wait.micros().max(0) as u64).min(queue);
        Some(Spans {
            spans: [trigger, dispatch, queue, held, lateness, execution as u64, cpu],
            count: if attempt.ended.is_some() { SEGMENTS.len() } else { 5 },
        })
    }

    pub fn lateness(&self) -> u64 {
        self.spans[LATENESS]
    }

    /// The four parts of lateness, and then the wait for a CPU.
    pub fn parts(&self) -> [u64; 5] {
        let [trigger, dispatch, queue, held, .., cpu] = self.spans;
        [trigger, dispatch, queue, held, cpu]
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        self.spans.into_iter().take(self.count).enumerate()
    }
}
