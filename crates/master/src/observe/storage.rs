//! The metrics of history's reach, and of the topic of finished runs.

use std::sync::atomic::Ordering::Relaxed;

use super::exposition::Scrape;
use crate::Partition;

pub(super) fn collect(scrape: &mut Scrape, partition: &Partition) {
    let (number, reach) = (partition.number().to_string(), partition.history().reach());
    let labels = [("partition", &number[..])];
    let help = "How far back history reaches: the retention, unless bytes are the bound.";
    scrape.gauge("duely_history_reach_seconds", help, &labels, reach.span.as_secs_f64());
    let help = "Whether history must keep more than --history-max-bytes.";
    scrape.gauge("duely_history_oversized", help, &labels, reach.excess.is_some().into());

    let Some(finished) = partition.finished() else { return };
    let (help, lag) =
        ("How far the topic of finished runs is behind.", finished.lag(partition.position()));
    scrape.gauge("duely_finished_lag_seconds", help, &labels, lag.as_secs_f64());
    let help = "Whether that topic can be used.";
    scrape.gauge("duely_finished_up", help, &labels, (!finished.is_failing()).into());
    for (name, help, count) in [
        ("duely_finished_messages", "Finished runs that were published.", &finished.messages),
        ("duely_finished_gaps", "How often the journal had lost unpublished runs.", &finished.gaps),
    ] {
        scrape.counter(name, help, &labels, count.load(Relaxed) as f64);
    }
}
