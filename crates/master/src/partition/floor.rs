//! What `--history-max-bytes` must leave, whatever its size.

use std::time::Duration;

use duely_core::State;

use crate::Settings;

/// The longest day, which a need of the same day looks back over.
const NEEDS_REACH: Duration = Duration::from_secs(26 * 3600);

/// How far back history must reach, and for what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Floor {
    pub span: Duration,
    /// Completes "because".
    pub cause: &'static str,
}

impl Floor {
    pub(super) fn of(state: &State, settings: &Settings) -> Floor {
        // A repeated submission gets the first one's run, and may then ask for its result.
        let keys = Floor {
            span: settings.key_window,
            cause: "a run must outlast its idempotency key, which --key-window sets",
        };
        let needs = Floor { span: NEEDS_REACH, cause: "a job with `needs` looks for earlier runs" };
        let floors = [(state.has_expiring_keys(), keys), (state.has_needs(), needs)];
        floors.into_iter().filter_map(|(holds, it)| holds.then_some(it)).max().unwrap_or_default()
    }
}
