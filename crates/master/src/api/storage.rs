//! The findings about how much history is kept, and about the topic of finished runs.

use std::time::Duration;

use duely_history::Excess;
use duely_proto::time::SECOND;
use duely_proto::v1::{Finding, Level};

use crate::{Master, Partition};

/// A standby knows of the topic only by bookmarks, which are up to five seconds apart.
const FINISHED_LAG: Duration = Duration::from_secs(30);

fn words(span: Duration) -> String {
    duely_spec::format_duration(span.as_secs().max(1) as i64 * SECOND)
}

pub(super) fn findings(master: &Master, partition: &Partition) -> Vec<Finding> {
    let (name, reach) = (&master.me().name, partition.history().reach());
    let cut = reach.cut_at.map(|time| {
        format!(
            "History on master {name} reaches back {}, to {}: --history-max-bytes has removed the \
             older runs, events and audit entries.",
            words(reach.span),
            duely_spec::format_time((time + SECOND - 1) / SECOND * SECOND)
        )
    });
    let excess = reach.excess.map(|excess| {
        let floor = partition.history_floor();
        let cause = match excess {
            Excess::Needed if floor.span.is_zero() => "it grows faster than it is cut".into(),
            Excess::Needed => format!("it keeps {}, since {}", words(floor.span), floor.cause),
            Excess::Unpublished => "it keeps the runs that the finished topic lacks".into(),
            Excess::Unfinished => {
                "it keeps trends, and unfinished runs' attempts, items and large values".into()
            }
        };
        format!("History on master {name} is larger than --history-max-bytes: {cause}.")
    });
    let lag = partition.finished().map(|progress| progress.lag(partition.position()));
    let behind = lag.filter(|lag| *lag >= FINISHED_LAG).map(|lag| {
        format!(
            "Topic {} is {} behind, so history and the journal are kept from there. Only a leader \
             with --finished-topic writes to it.",
            master.backend().names.finished(partition.number()),
            words(lag)
        )
    });
    [
        (Level::Ok, "history_cut", cut),
        (Level::Warning, "history_size", excess),
        (Level::Warning, "finished_lag", behind),
    ]
    .into_iter()
    .filter_map(|(level, cause, sentence)| {
        let (level, cause) = (level.into(), cause.into());
        Some(Finding { level, cause, sentence: sentence?, ..Finding::default() })
    })
    .collect()
}
