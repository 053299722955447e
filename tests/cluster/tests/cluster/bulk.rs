//! Bulk actions and backfills do exactly what their dry runs said.

use duely_harness::Cluster;
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::everyday::{assert_has, duely, json};
use crate::work::{Work, rows};

#[test]
fn a_bulk_action_changes_only_the_runs_that_were_counted() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.jobs(
        "
- {name: j, run: {shell: test -e mended}}
- {name: gone, run: {shell: exit 1}}
- {name: later, queue: empty, run: {handler: noop}}
",
    );
    let caller = Caller::of(&cluster.leader());
    cluster.submit("j", vec![json!({}); 2]);
    cluster.wait_state(&cluster.run("gone", &[]), "failed");
    cluster.wait_runs("j", "failed", 2);
    duely(&cluster, "job delete gone").ok();
    let counted = caller.ok("RetryMany", json!({"dry_run": true}));
    assert_eq!(counted["left_out"], json!([{"reason": "its job has been deleted", "count": "1"}]));
    cluster.submit("j", vec![json!({}); 3]);
    cluster.wait_runs("j", "failed", 5);
    cluster.release("mended");
    assert_eq!(caller.ok("RetryMany", json!({"ids": counted["ids"]}))["changed"], "2");
    cluster.wait_runs("j", "succeeded", 2);
    cluster.wait_runs("j", "failed", 3);
    let output = duely(&cluster, "retry --all --yes");
    assert_has(&output.stderr, &["1 run left out: its job has been deleted"]);
    assert_has(&output.ok(), &["3 runs retried"]);

    let filter = json!({"job": "later"});
    cluster.submit("later", vec![json!({}); 2]);
    let counted = caller.ok("CancelMany", json!({"filter": filter, "dry_run": true}));
    cluster.submit("later", vec![json!({}); 3]);
    let done = caller.ok("CancelMany", json!({"filter": filter, "ids": counted["ids"]}));
    assert_eq!(done["changed"], "2");
    cluster.wait_runs("later", "queued", 3);
    let audit = json(&cluster, "audit");
    assert_eq!(rows(&audit)[0]["detail"], "--job later --state scheduled,queued,running,waiting");
}

#[test]
fn a_backfill_takes_whole_days_in_the_jobs_zone_and_says_what_ran_before() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(
        "- {name: j, run: {handler: noop}, schedule: {cron: '0 2 * * *', timezone: Asia/Shanghai}}",
    );
    let in_utc = duely(&cluster, "job backfill j --from 2025-12-01 --to 2025-12-03 --wait").ok();
    assert_has(&in_utc, &["2 runs", "2025-12-01T00:00:00Z to", "2025-12-01T08:00:00+08:00 to"]);

    let planned = json(&cluster, "job backfill j --days 2025-12-01..2025-12-03 --dry-run");
    let line = |it: &Value| format!("{} {}", &it["due"].to_string()[1..17], it["earlier"]["state"]);
    assert_eq!(
        rows(&planned["instants"]).iter().map(line).collect::<Vec<_>>(),
        [
            "2025-11-30T18:00 null",
            r#"2025-12-01T18:00 "succeeded""#,
            r#"2025-12-02T18:00 "succeeded""#
        ]
    );
    assert_has(
        &duely(&cluster, "job backfill j --days 2025-12-02 --dry-run").ok(),
        &["r-1 succeeded"],
    );
    assert_has(&duely(&cluster, "job backfill j --days 2025-12-01").ok(), &["Created 1 run,"]);
    assert_has(&duely(&cluster, "job backfill j --days 12/01/2025").fails(1), &["is not a day"]);
}
