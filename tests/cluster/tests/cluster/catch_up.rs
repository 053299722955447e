//! Instants that came while no master ran.

use duely_harness::now_ms;

use crate::everyday::{duely, millis, rfc3339, runs, wait_runs, with_worker};
use crate::ticks::wait_past;

#[test]
fn with_misfire_all_the_late_instants_run_in_turn_and_none_is_skipped_for_overlap() {
    let cluster = with_worker();
    cluster.apply(
        "{name: j, schedule: {cron: '* * * * * *'}, misfire: all, lost_after: 10m, \
         run: {shell: 'echo start >> out; sleep 0.1; echo end >> out'}}",
    );
    cluster.wait_lines("out", 2);
    let master = cluster.leader();
    master.kill9();
    // The first of these may have been decided ahead of its time.
    let first = (now_ms() / 1000 + 2) * 1000;
    let last = first + 4_000;
    wait_past(last);
    master.restart();
    cluster.leader();

    let outage = format!("--job j --since {} --until {}", rfc3339(first), rfc3339(last + 1));
    let late = wait_runs(&cluster, &format!("{outage} --state succeeded"), 5);
    duely(&cluster, "job pause j").ok();
    assert_eq!(runs(&cluster, &outage).len(), 5);
    assert!(late.iter().map(|run| millis(&run["started"])).is_sorted());
    let lines = cluster.lines("out");
    assert!(lines.chunks_exact(2).all(|pair| pair == ["start", "end"]), "{lines:?}");
}
