//! Applying, pruning, exporting and versioning job files, and importing crontabs.

use duely_harness::{Cluster, output};
use serde_json::json;

use crate::everyday::{
    assert_has, column, duely, json, master_only, piped, text, wait_runs, with_worker,
};

fn job(name: &str, script: &str) -> String {
    format!("- {{name: {name}, run: {{shell: '{script}'}}}}\n")
}

fn names(cluster: &Cluster) -> String {
    column(&json(cluster, "job list"), "name").join(" ")
}

#[test]
fn apply_is_idempotent_and_shows_what_changes() {
    let cluster = master_only();
    cluster.write("jobs/a.yaml", "defaults: {timeout: 1m}\njobs:\n".to_owned() + &job("a", "one"));
    cluster.write("jobs/team/b.JSON", r#"{"name": "b", "run": {"handler": "noop"}}"#);
    cluster.write("jobs/.hidden/a.yaml", job("a", "a copy"));
    cluster.write("jobs/README.md", "Not a job file.");
    assert_eq!(column(&json(&cluster, "apply -f jobs"), "action"), ["created", "created"]);
    assert_eq!(duely(&cluster, "apply -f jobs").ok(), "2 unchanged.\n");
    assert_eq!(json(&cluster, "job get a")["definition"]["timeout"], "1m");

    let preview = piped(&cluster, "apply -f - --dry-run", job("a", "two") + &job("c", "x")).ok();
    assert_has(&preview, &["-  shell: one", "+  shell: two", "1 created, 1 updated", "dry run"]);
    assert_eq!(
        (names(&cluster), &json(&cluster, "job get a")["version"]),
        ("a b".into(), &json!(1))
    );
}

#[test]
fn one_mistake_refuses_every_file() {
    let cluster = master_only();
    cluster.write("jobs/good.yaml", job("good", "true"));
    let refused = |content: &str, parts: &[&str]| {
        cluster.write("jobs/z.yaml", content);
        assert_has(&duely(&cluster, "apply -f jobs").fails(1), parts);
    };
    let start = "name: z\nrun: {shell: x}\n";
    refused(
        &format!("{start}timout: 1m\n"),
        &["jobs/z.yaml:3", "timout", "did you mean `timeout`"],
    );
    refused(
        &format!("{start}retry:\n  backoff: soon\n"),
        &["z.yaml:4", "retry.backoff", "duration"],
    );
    refused(&format!("{start}schedule: {{cron: 0 0 31 6 *}}"), &["z.yaml:3", "never fires"]);
    refused(&job("good", "again"), &["z.yaml", "good.yaml"]);
    refused(&format!("{start}params: {}", "[".repeat(100_000)), &["z.yaml:3"]);
    refused(&"# padding\n".repeat(3_400_000), &["z.yaml", "limit of 32 MiB"]);
    // Only the cluster can tell this one.
    refused(
        &format!("{start}schedule: {{every: 1h, calendar: nowhere}}"),
        &["calendar", "nowhere"],
    );
    assert_eq!(names(&cluster), "");
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let cluster = master_only();
    let clean = "name: settle\nrun:\n  shell: |\n    echo 结算\n    true\n";
    cluster.apply(clean);
    let windows = format!("\u{feff}---\n---\n{clean}---\n").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16] {
        assert_eq!(piped(&cluster, "apply -f -", saved).ok(), "1 unchanged.\n");
    }
    assert_has(
        &piped(&cluster, "apply -f -", b"name: caf\xe9\n").fails(1),
        &["<stdin>:1", "UTF-8"],
    );
}

#[test]
fn prune_touches_only_its_owners_jobs() {
    let cluster = master_only();
    piped(&cluster, "apply -f - --owner billing", job("a", "x") + &job("b", "x")).ok();
    piped(&cluster, "apply -f - --owner search", job("c", "x")).ok();
    piped(&cluster, "apply -f -", job("d", "x")).ok();

    let prune = "apply -f - --owner billing --prune";
    assert_has(&piped(&cluster, prune, "# the generator failed\n").fails(1), &["empty"]);
    assert_has(&piped(&cluster, prune, job("c", "mine")).fails(1), &["search"]);
    assert_has(&piped(&cluster, &format!("{prune} --dry-run"), job("a", "x")).ok(), &["b deleted"]);
    assert_eq!(names(&cluster), "a b c d");

    piped(&cluster, prune, job("a", "x")).ok();
    assert_eq!(names(&cluster), "a c d");
    piped(&cluster, "apply -f - --owner billing --force", job("c", "x")).ok();
    piped(&cluster, prune, "jobs: []").ok();
    assert_eq!(names(&cluster), "d");
}

#[test]
fn export_round_trips() {
    let cluster = master_only();
    cluster.apply(
        r#"
calendars: [{name: cn, exclude_weekdays: [sat], include_dates: [2031-02-01]}]
jobs:
  - name: settle
    schedule: {quartz: "0 0 2 L * ?", timezone: Asia/Shanghai, calendar: cn, jitter: 90s}
    run: {shell: "a: b\n\t# 'c'\n", env: {ON: "yes"}}
    params: {account: "007"}
    lock: "budget/{account}"
    retry: {attempts: 3, lost: 0}
    on_failure: {job: pipeline}
  - name: pipeline
    steps:
      - {name: a, run: {exec: [ls, ""]}, mode: sharded, shards: auto}
      - {name: b, run: {handler: noop}, after: [a]}
"#,
    );
    let many: String = (0..1100).map(|number| job(&format!("job-{number}"), "x")).collect();
    cluster.apply(&many);
    for export in ["export", "export -o json"] {
        let file = duely(&cluster, export).ok();
        assert_eq!(piped(&cluster, "apply -f -", file).ok(), "1103 unchanged.\n");
    }
    let one = duely(&cluster, "job get settle").ok();
    assert_eq!(piped(&cluster, "apply -f -", one).ok(), "1 unchanged.\n");

    duely(&cluster, "namespace create copy").ok();
    let file = duely(&cluster, "export").ok();
    piped(&cluster, "-n copy apply -f -", &file).ok();
    assert_eq!(duely(&cluster, "export -n copy").ok(), file);
}

#[test]
fn every_change_is_a_version_and_concurrent_edits_conflict() {
    let cluster = with_worker();
    let apply_as = |user: &str, flags: &[&str], script: &str| {
        let mut command = cluster.duely_command(&[&["apply", "-f", "-"], flags].concat());
        command.env("USER", user);
        output(command, job("a", script).as_bytes())
    };
    apply_as("ann", &["--expect", "a=0"], "echo one").ok();
    apply_as("bob", &["--expect", "a=1"], "echo two").ok();
    assert_has(&apply_as("cy", &["--expect", "a=1"], "echo three").fails(1), &["version 2"]);
    assert_eq!(json(&cluster, "run a --wait")["version"], 2);

    let history = json(&cluster, "job history a");
    assert_eq!(column(&history, "author"), ["bob", "ann"]);
    assert_has(text(&history[0]["diff"]), &["-  shell: echo one", "+  shell: echo two"]);

    assert_has(&duely(&cluster, "job rollback a 9").fails(1), &["9"]);
    assert_has(&duely(&cluster, "job rollback a").ok(), &["version 3", "+  shell: echo one"]);
    let run = json(&cluster, "run a --wait");
    assert_eq!(run["version"], 3);
    assert_eq!(duely(&cluster, &format!("logs -f {}", text(&run["id"]))).ok(), "one\n");
}

#[test]
fn an_imported_crontab_behaves_as_it_did() {
    let cluster = with_worker();
    let out = cluster.dir().join("out");
    let crontab = format!(
        "\u{feff}MAILTO=ops\r\nCRON_TZ=Asia/Tokyo\r\nGREETING = \"a b\"\r\n@reboot root true\r\n\
         0 0 1 1 * root (echo \"$GREETING\" 5\\%; cat) >> {}%first%second\r\n",
        out.display(),
    );
    let import = piped(&cluster, "import crontab -", crontab);
    assert_has(&import.stderr, &["<stdin>:1: MAILTO", "<stdin>:4: @reboot", "`root`"]);
    cluster.apply(&import.ok());

    let job = &json(&cluster, "job list")[0];
    assert!(text(&job["next"][0]).ends_with("-12-31T15:00:00.000000Z"), "{job:#}");
    let definition = &job["definition"];
    assert_eq!((text(&definition["overlap"]), text(&definition["misfire"])), ("allow", "skip"));
    cluster.run(text(&job["name"]), &[]);
    wait_runs(&cluster, "--state succeeded", 1);
    assert_eq!(cluster.lines("out"), ["a b 5%", "first", "second"]);

    assert_has(&piped(&cluster, "import crontab -", "\n61 * * * * x\n").fails(1), &["<stdin>:2"]);
}
