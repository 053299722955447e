//! Signals to a job file's `wait_for`, by every way in.

use duely_client::v1::{self, submit_message::Kind};
use duely_harness::{Cluster, PATIENCE, eventually};
use prost::Message;
use serde_json::json;

use crate::everyday::{assert_has, duely, json, master_only, piped, text};
use crate::work::Work;

const PARCEL: &str = "- {name: parcel, steps: [{name: pack, wait_for: packed}]}";

#[test]
fn a_signal_counts_once_whether_it_comes_early_twice_or_late() {
    let cluster = master_only();
    cluster.jobs(
        "
- name: two
  steps:
    - {name: gate, wait_for: open}
    - {name: first, after: gate, wait_for: box}
    - {name: second, after: first, wait_for: box}
- name: hasty
  steps:
    - {name: pack, wait_for: packed, timeout: 200ms}
    - {name: rest, after: pack, sleep: 0s}
",
    );
    let run = cluster.run("two", &[]);
    let send = |words: &str| json(&cluster, &format!("signal {run} {words}"));
    assert_eq!(send("box --data -1 --id a"), json!({"run": run, "duplicate": false}));
    assert_eq!(send("box --data 2 --id a")["duplicate"], true);
    assert_has(&duely(&cluster, &format!("show {run}")).ok(), &["Unread signals  box\n"]);
    send("open");
    cluster.wait_row(&["steps", &run], json!({"name": "second", "state": "waiting"}));
    send("box --data 3");
    let ended = cluster.wait_state(&run, "succeeded");
    let results = [0, 1, 2].map(|step| ended["steps"][step]["result"].clone());
    assert_eq!(results, [json!(null), json!(-1), json!(3)]);

    assert_eq!(send("box --id a")["duplicate"], true);
    assert_has(&duely(&cluster, &format!("signal {run} box")).fails(1), &[&run]);

    let hasty = cluster.run("hasty", &[]);
    let steps = cluster.wait_state(&hasty, "failed")["steps"].clone();
    assert_eq!([&steps[0]["state"], &steps[1]["state"]], ["timed_out", "skipped"]);
    assert_has(text(&steps[0]["error"]), &["packed"]);
}

#[test]
fn a_signal_finds_its_run_by_key_over_http_and_from_the_submit_topic() {
    let cluster = master_only();
    let standby = cluster.master("m2", &[]);
    standby.wait_ready();
    cluster.jobs(PARCEL);
    let ways = ["command", "http", "topic"];
    let runs = ways.map(|key| cluster.run("parcel", &["--key", key]));

    let sent = duely(&cluster, r#"signal --job parcel --key command packed --data "command""#).ok();
    assert_eq!(sent, format!("Signal packed is sent to run {}.\n", runs[0]));
    let request = json!({"signal": {"run": runs[1], "name": "packed", "data": "\"http\""}});
    assert_eq!(standby.post("/v1/rpc/SendSignal", &request.to_string()).json()["run"], runs[1]);
    let on_topic = |key: &str| {
        let signal = v1::Signal {
            job: "parcel".into(),
            key: key.into(),
            name: "packed".into(),
            data: json!(key).to_string(),
            ..Default::default()
        };
        v1::SubmitMessage { kind: Some(Kind::Signal(signal)), ..Default::default() }.encode_to_vec()
    };
    let (unknown, known) = (on_topic("unknown"), on_topic("topic"));
    cluster.kafka().produce(&cluster.topic("submit.0"), 0, &[&unknown, &known]);

    for (run, way) in runs.iter().zip(ways) {
        assert_eq!(cluster.wait_state(run, "succeeded")["steps"][0]["result"], way);
    }
    let reject = eventually("a reject", PATIENCE, || {
        cluster.kafka().consume(&cluster.topic("rejects.0"), 0).pop()
    });
    assert_eq!(v1::Reject::decode(&reject[..]).unwrap().message, unknown);
    cluster.wait_row(&["audit", "--action", "run.signal"], json!({"subject": runs[0]}));
}

#[test]
fn a_bad_signal_is_refused_by_its_cause_and_changes_nothing() {
    let cluster = master_only();
    cluster.jobs(PARCEL);
    let run = cluster.run("parcel", &[]);
    let long = "n".repeat(129);
    for (words, code, cause) in [
        (vec![&run[..]], 2, "<NAME>"),
        (vec!["--job", "parcel", "packed"], 2, "--key"),
        (vec![&run[..], "packed", "--job", "parcel", "--key", "k"], 2, "cannot be used with"),
        (vec![&run[..], "packed", "--data", "yes"], 2, "not JSON"),
        (vec![&run[..], "packed", "--data-file", "nowhere"], 1, "nowhere"),
        (vec![&run[..], &long], 1, "128"),
        (vec![&run[..], "a\x1b[2Jb"], 1, "control character"),
        (vec!["r-999", "packed"], 1, "r-999"),
        (vec!["--job", "parcel", "--key", "unknown", "packed"], 1, "unknown"),
    ] {
        let error = cluster.duely(&[&["signal"], &words[..]].concat()).fails(code);
        assert!(error.contains(cause) && !error.contains('\x1b'), "{words:?}: {error}");
    }
    assert_eq!(cluster.wait_state(&run, "waiting")["unread_signals"], json!([]));
}

#[test]
fn the_command_carries_8_mib_in_and_out_and_keeps_its_tables_small() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    let echo = "- {name: echo, run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}";
    cluster.jobs(&format!("{PARCEL}\n{echo}"));
    let large = json!("x".repeat((8 << 20) - 2));
    let run = cluster.run("parcel", &[]);
    let send = format!("signal {run} packed --data-file -");
    assert_has(&piped(&cluster, &send, format!("[{large}]")).fails(1), &["8 MiB"]);
    piped(&cluster, &send, large.to_string()).ok();
    assert_eq!(cluster.wait_state(&run, "succeeded")["steps"][0]["result_size"], 8 << 20);
    assert!(json(&cluster, &format!("steps {run} pack"))["result"] == large);

    let echoed = piped(&cluster, "run echo --input - --wait -o json", large.to_string()).json();
    assert!(echoed["result"] == large, "it is {}: {}", echoed["state"], echoed["reason"]);
    for run in [&run[..], text(&echoed["id"])] {
        let shown = cluster.duely(&["show", run]).ok();
        assert!(shown.len() < 5000 && shown.contains("(8.0 MiB"), "{shown:.6000}");
    }
    let listed = cluster.wait_row(&["runs"], json!({"job": "echo", "state": "succeeded"}));
    assert_eq!([&listed["input_size"], &listed["result_size"]], [8 << 20; 2]);
}
