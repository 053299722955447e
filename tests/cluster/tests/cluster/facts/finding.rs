//! Tags and priorities of submitted runs, and finding runs by tag, key and parameter.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use crate::everyday::{assert_has, column, duely, json, master_only};
use crate::work::Work;

/// Waits until `duely runs` with these flags lists exactly these runs, in any order.
#[track_caller]
fn wait_found(cluster: &Cluster, flags: &str, runs: &[&String]) {
    eventually(&format!("{runs:?} with {flags}"), PATIENCE, || {
        let listed = json(cluster, &format!("runs {flags}"));
        let ids = column(&listed, "id");
        let is_all = ids.len() == runs.len() && runs.iter().all(|run| ids.contains(&run.as_str()));
        is_all.then_some(()).ok_or(format!("{ids:?}"))
    });
}

#[test]
fn runs_are_found_and_changed_by_tag_key_and_parameter_before_and_after_they_end() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.jobs("- {name: mail, params: {to: nobody}, run: {shell: test -e mended}}");
    let run = |flags: &str| cluster.run("mail", &Vec::from_iter(flags.split(' ')));
    let ann = run("--tag wave=1 --tag team=shop -p to=ann");
    let bob = run("--tag wave=1 -p to=bob --key welcome");
    let cat = run("--tag wave=10 --tag query=a=b");
    let dan = cluster.submit("mail", [json!({"tags": {"wave": 2}, "key": "bye"})]).remove(0);
    let find_all = || {
        wait_found(&cluster, "--tag wave=1", &[&ann, &bob]);
        wait_found(&cluster, "--tag wave=1 --tag team=shop", &[&ann]);
        wait_found(&cluster, "--tag query=a=b", &[&cat]);
        wait_found(&cluster, "--tag wave=2", &[&dan]);
        wait_found(&cluster, "--tag wave=1 --param to=bob", &[&bob]);
        wait_found(&cluster, "--key welcome", &[&bob]);
        wait_found(&cluster, "--param to=nobody", &[]);
    };
    find_all();
    assert_has(&duely(&cluster, &format!("show {ann}")).ok(), &["team=shop wave=1"]);

    assert_has(&duely(&cluster, "cancel --tag wave=10").fails(1), &["Cancel 1 run", "--yes"]);
    assert_eq!(json(&cluster, "cancel --tag wave=10 --yes")["changed"], 1);
    assert_eq!(json(&cluster, "cancel --key bye --all --yes")["changed"], 1);
    wait_found(&cluster, "--state cancelled", &[&cat, &dan]);
    cluster.hire("w1", 2, &[]);
    cluster.wait_runs("mail", "failed", 2);
    find_all();

    cluster.release("mended");
    assert_eq!(json(&cluster, "retry --tag wave=1 --dry-run")["matched"], 2);
    assert_eq!(json(&cluster, "retry --tag wave=1 --param to=ann --yes")["changed"], 1);
    let retried = cluster.wait_state(&ann, "succeeded");
    assert_eq!(retried["tags"], json!({"team": "shop", "wave": "1"}));
    cluster.wait_state(&bob, "failed");
    assert_eq!(json(&cluster, "retry --job mail --key welcome --yes")["changed"], 1);
    cluster.wait_state(&bob, "succeeded");
}

#[test]
fn a_submissions_priority_takes_the_place_of_its_jobs() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.jobs("- {name: j, priority: 5, run: {shell: echo $DUELY_RUN_ID >> order}}");
    let with = |priority: &str| cluster.run("j", &["--priority", priority]);
    let [lowest, zero, usual, highest] = [with("-1"), with("0"), cluster.run("j", &[]), with("9")];
    let priority = |run: &str| json(&cluster, &format!("show {run}"))["priority"].clone();
    assert_eq!([priority(&zero), priority(&usual)], [json!(0), json!(null)]);
    cluster.fail_over();
    cluster.hire("w1", 1, &[]);
    assert_eq!(cluster.wait_lines("order", 4), [highest, usual, zero, lowest]);
}

#[test]
fn a_doubtful_tag_or_filter_is_refused() {
    let cluster = master_only();
    cluster.apply("{name: j, run: {handler: noop}}");
    let many: String = (0..17).map(|number| format!(" --tag t{number}=x")).collect();
    assert_has(&duely(&cluster, &format!("run j{many}")).fails(1), &["tags", "16"]);
    for (line, code, cause) in [
        ("run j --tag =x", 1, "tags"),
        ("run j --tag wave", 2, "NAME=VALUE"),
        ("run j --priority high", 2, "--priority"),
        ("runs --tag a=1 --tag a=2", 2, "twice"),
        ("retry --job j --key= --yes", 2, "--key"),
        ("cancel --job j --key k --dry-run", 2, "names one run"),
        ("cancel r-1 --tag a=1", 2, "cannot be used with"),
    ] {
        assert_has(&duely(&cluster, line).fails(code), &[cause]);
    }
    assert_eq!(json(&cluster, "runs"), json!([]));
}
