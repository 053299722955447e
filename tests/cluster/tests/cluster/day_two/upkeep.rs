//! What will fire, maintenance, labels, marks in bulk, and paging.

use duely_harness::{Cluster, PATIENCE, eventually, now_ms};
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::everyday::{assert_has, column, duely, json, millis, runs, wait_runs};
use crate::work::{Work, rows, text};

#[test]
fn maintenance_starts_nothing_and_outlasts_its_leader() {
    let cluster = Cluster::new().staffed(2, 1, 4);
    cluster.jobs(
        "
- {name: tick, schedule: {every: 200ms}, overlap: allow, run: {handler: noop}}
- {name: long, run: {shell: sh hold go}}
- {name: own, paused: true, schedule: {every: 1s}, run: {handler: noop}}
",
    );
    let long = cluster.run("long", &[]);
    cluster.wait_state(&long, "running");
    assert_has(&duely(&cluster, "maintenance").ok(), &["Maintenance is off"]);
    assert_has(&duely(&cluster, "maintenance on --note disks").ok(), &["(disks)", "still running"]);
    let on = now_ms();
    let waiting = cluster.run("long", &[]);
    cluster.release("go");
    cluster.wait_state(&long, "succeeded");
    let leader = cluster.leader();
    leader.term();
    leader.wait();
    cluster.wait_workers(1);

    assert_has(text(&cluster.wait_why(&waiting, "maintenance")["sentence"]), &["(disks)"]);
    let skipped = wait_runs(&cluster, "--job tick --state skipped", 1);
    assert_eq!(skipped[0]["reason"], "the namespace was in maintenance (disks)");
    assert_eq!(json(&cluster, "status")["maintenance"]["note"], "disks");
    assert_has(&duely(&cluster, "status").ok(), &["warning", "in maintenance (disks)"]);
    assert_has(&duely(&cluster, "upcoming --limit 1").stderr, &["none of this starts"]);
    let leader = cluster.leader();
    let health = leader.get("/v1/health");
    assert_eq!(
        (health.status, &health.json()["reasons"][0]["cause"]),
        (200, &json!("maintenance"))
    );
    assert_eq!(leader.metric(r#"duely_maintenance{namespace="default"}"#), Some(1.));
    eventually("no demand", PATIENCE, || {
        leader.metric(r#"duely_queue_demand{namespace="default",queue="default"}"#) == Some(0.)
    });

    let off = now_ms();
    assert_eq!(json(&cluster, "maintenance off")["on"], false);
    cluster.wait_state(&waiting, "succeeded");
    for run in runs(&cluster, "").iter().filter(|run| !run["started"].is_null()) {
        assert!(millis(&run["due"]) <= on || millis(&run["started"]) >= off, "{run}");
    }
    assert_eq!(json(&cluster, "job get own")["paused"], true);
    let audit = json(&cluster, "audit");
    assert_has(&column(&audit, "action").join(" "), &["maintenance.on", "maintenance.off"]);
}

#[test]
fn labels_choose_what_is_listed_counted_and_changed() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        "
- {name: pay, labels: {team: pay, tier: '1'}, schedule: {every: 20m}, run: {shell: exit 1}}
- {name: idle, labels: {team: pay}, queue: empty, run: {handler: noop}}
- {name: web, labels: {team: web, tier: '1'}, schedule: {every: 45m}, run: {shell: exit 1}}
",
    );
    let later = cluster.run("idle", &["--in", "30m"]);
    let upcoming = json(&cluster, "upcoming");
    assert_eq!(column(&upcoming, "job"), ["pay", "idle", "pay", "web", "pay"]);
    assert_eq!(upcoming[1]["run"], later);
    assert!(millis(&upcoming[0]["due"]) > now_ms());
    assert_eq!(
        column(&json(&cluster, "upcoming --within 35m -l team=pay"), "job"),
        ["pay", "idle"]
    );
    assert_has(&duely(&cluster, "upcoming --limit 2").stderr, &["These are the first 2"]);
    let listed = cluster.leader().get("/v1/upcoming?within=2h&label=team=web").json();
    assert_eq!(column(&listed["upcoming"], "job"), ["web", "web"]);

    for job in ["pay", "web", "idle"] {
        cluster.submit(job, vec![json!({}); 2]);
    }
    wait_runs(&cluster, "--state failed", 4);
    assert_eq!(column(&json(&cluster, "job list -l team=pay -l tier=1"), "name"), ["pay"]);
    let found = json(&cluster, "runs --label team=pay");
    assert_eq!(column(&found, "job"), ["idle", "idle", "idle", "pay", "pay"]);
    assert_eq!(json(&cluster, "runs --label team=none"), json!([]));
    assert_has(&duely(&cluster, "runs --label a*=b").fails(1), &["labels", "ASCII"]);
    let groups = json(&cluster, "status --by-label team");
    let counts = |it: &Value| json!([it["value"], it["jobs"], it["scheduled"], it["queued"]]);
    assert_eq!(
        json!(Vec::from_iter(rows(&groups).iter().map(counts))),
        json!([["pay", 2, 1, 2], ["web", 1, 0, 0]])
    );

    assert_has(&duely(&cluster, "mark succeeded").fails(2), &["--all"]);
    assert_has(&duely(&cluster, "mark succeeded -l team=pay --dry-run").ok(), &["2 runs would be"]);
    assert_eq!(json(&cluster, "mark succeeded -l team=pay --yes")["changed"], 2);
    let again = duely(&cluster, "mark failed -l tier=1 --state failed,succeeded --yes");
    assert_has(&again.stderr, &["2 runs left out: it has failed already"]);
    assert_has(&again.ok(), &["2 runs marked failed"]);
    assert_eq!(
        json(&cluster, "audit")[0]["detail"],
        "failed --state failed,succeeded --label tier=1"
    );
    assert_eq!(json(&cluster, "mark failed --job idle --state queued --yes")["changed"], 2);
    assert_eq!(json(&cluster, "cancel -l team=web --yes")["changed"], 0);
    assert_eq!(json(&cluster, "cancel -l team=pay --yes")["changed"], 1);
    assert_eq!(json(&cluster, "retry -l team=web --yes")["changed"], 2);
    assert_has(&duely(&cluster, &format!("mark {later} -n default failed")).ok(), &["is marked"]);
    assert_has(
        &duely(&cluster, &format!("mark {later} failed --dry-run")).fails(2),
        &["cannot be"],
    );
    assert_has(&duely(&cluster, &format!("mark {later}")).fails(2), &["give the outcome"]);

    duely(&cluster, "job pause idle --note mine").ok();
    assert_eq!(json(&cluster, "job pause -l team=pay --dry-run")["changed"], 0);
    let paused = duely(&cluster, "job pause -l team=pay --note all --yes");
    assert_has(&paused.stderr, &["1 job left out: it is paused already"]);
    assert_eq!(column(&json(&cluster, "job list"), "pause_note"), ["mine", "all", ""]);
    assert_eq!(column(&json(&cluster, "upcoming"), "job"), ["web"]);
    assert_eq!(json(&cluster, "job resume -l team=pay --yes")["changed"], 2);
}

#[test]
fn pages_give_each_run_once_though_runs_end_and_are_retried_and_the_leader_changes() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.jobs("- {name: j, run: {handler: noop}}");
    let mut all = cluster.submit("j", vec![json!({}); 12]);
    let mut caller = Caller::of(&cluster.leader());
    let mut is_finished = [false; 12];
    let mut flip = |caller: &Caller, at: usize| {
        let method = if is_finished[at] { "RetryRun" } else { "Cancel" };
        caller.ok(method, json!({"id": all[at]}));
        is_finished[at] ^= true;
    };
    (0..12).step_by(2).for_each(|at| flip(&caller, at));
    let (mut seen, mut page) = (Vec::new(), String::new());
    for turn in 0.. {
        let answer = caller.ok("ListRuns", json!({"limit": 2, "page": page}));
        seen.extend(column(&answer["runs"], "id").into_iter().map(String::from));
        page = answer["next_page"].as_str().unwrap_or_default().into();
        if page.is_empty() {
            break;
        }
        (0..12).filter(|at| (at + turn) % 3 != 0).for_each(|at| flip(&caller, at));
        if turn == 1 {
            let leader = cluster.leader();
            leader.term();
            leader.wait();
            caller = Caller::of(&cluster.leader());
        }
    }
    assert_eq!(seen[..2], [all[11].clone(), all[9].clone()]);
    seen.sort();
    all.sort();
    assert_eq!(seen, all);
}
