//! What a backup holds, and how it goes on where it is restored.

use std::os::unix::fs::MetadataExt;

use duely_harness::{Cluster, PATIENCE, binary, eventually, output};
use serde_json::{Value, json};

use super::{back_up, number, server};
use crate::work::{Work, rows, text};

const ADMIN: &str = "an-admin-token-of-the-test-alone";
const JOBS: &str = r#"
- {name: greet, run: {shell: 'echo hello; echo 7 > $DUELY_RESULT_FILE'}}
- {name: fussy, run: {shell: 'echo attempt $DUELY_ATTEMPT; test -e mended'}}
- {name: nightly, schedule: {cron: "0 2 1 1 *"}, limit: database, run: {shell: "true"}}
- name: settle
  lock: ledger
  retry: {lost: 100}
  run: {shell: 'echo began; sh span spans $DUELY_TASK_KEY sh hold go'}
- name: once
  retry: {lost: 0}
  run: {shell: sh span once - sh hold go}
- name: double
  mode: map_reduce
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq 3 > $DUELY_ITEMS_FILE ;;
        map) n=$(cat $DUELY_INPUT_FILE)
             [ $n != 2 ] || sh span maps - sh hold go
             echo $((2 * n)) > $DUELY_RESULT_FILE ;;
        reduce) cp $DUELY_INPUT_FILE doubled ;;
      esac
"#;

/// What a source was given before its backup.
struct Given {
    greeted: String,
    failed: String,
    later: String,
    settling: String,
    once: String,
    doubling: String,
    viewer: String,
}

fn fill(source: &Cluster) -> Given {
    source.jobs(&JOBS.replace("echo hello", "echo first"));
    source.jobs(JOBS);
    source.duely(&["job", "pause", "nightly", "--note", "until Monday"]).ok();
    source.duely(&["queue", "pause", "video"]).ok();
    source.duely(&["limit", "set", "database", "3"]).ok();
    source.duely(&["namespace", "create", "shop", "--max-queues", "9"]).ok();
    let token = source.duely_json(&["token", "create", "reader", "--role", "viewer"]);
    let work = Given {
        greeted: source.run("greet", &["--key", "order-1"]),
        failed: source.run("fussy", &[]),
        later: source.run("greet", &["--in", "1h", "--param", "to=you"]),
        settling: source.run("settle", &[]),
        once: source.run("once", &[]),
        doubling: source.run("double", &[]),
        viewer: text(&token["secret"]).into(),
    };
    source.wait_state(&work.greeted, "succeeded");
    source.wait_state(&work.failed, "failed");
    ["spans", "once", "maps"].iter().for_each(|file| drop(source.wait_starts(file, 1)));
    eventually("two items, and the output", PATIENCE, || {
        let tasks = source.tasks(&work.doubling);
        tasks.iter().filter(|task| task.ends_with("succeeded")).count() == 3
            && [&work.settling, &work.greeted, &work.failed]
                .iter()
                .all(|run| !source.duely(&["logs", run]).ok().is_empty())
    });
    work
}

/// All that must look the same after a restore.
fn seen(cluster: &Cluster, work: &Given) -> Vec<Value> {
    let commands: [&[&str]; 8] = [
        &["job", "history", "greet"],
        &["job", "get", "nightly"],
        &["limit", "list"],
        &["namespace", "list"],
        &["token", "list"],
        &["show", &work.greeted],
        &["show", &work.failed],
        &["audit", "--action", "job"],
    ];
    let texts = [&["export"][..], &["logs", &work.greeted], &["logs", &work.failed]];
    let texts = texts.map(|args| json!(cluster.duely(args).ok()));
    commands.map(|args| cluster.duely_json(args)).into_iter().chain(texts).collect()
}

/// Both ask for tokens, and have a worker for shell jobs.
fn move_everything(source: &Cluster, target: &Cluster) {
    let work = fill(source);
    let before = seen(source, &work);
    let (file, summary) = back_up(source);
    let counts = ["jobs", "unfinished_runs", "running_attempts", "finished_runs", "tokens"];
    assert_eq!(counts.map(|name| summary[name].as_u64().unwrap()), [6, 4, 3, 2, 1]);
    assert_eq!(std::fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

    // The source goes on, and gives out more ids and fencing tokens.
    source.release("go");
    let last = source.submit("settle", vec![json!({}); 3]).pop().unwrap();
    source.wait_state(&last, "succeeded");
    let epoch = source.duely_json(&["status"])["epoch"].as_u64().unwrap();

    let said = target.duely(&["restore", &file]).ok();
    for part in ["Restored 6 jobs, 4 unfinished runs", " old: it was taken", "3 running attempts"] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(seen(target, &work), before);
    assert!(target.duely_json(&["status"])["epoch"].as_u64().unwrap() > epoch);
    target.duely(&["job", "list", "--token", &work.viewer]).ok();
    assert!(target.duely(&["run", "greet", "--token", &work.viewer]).fails(1).contains("viewer"));
    assert_eq!(target.duely_json(&["show", &work.later])["params"], json!({"to": "you"}));
    assert_eq!(target.run("greet", &["--key", "order-1"]), work.greeted);
    assert!(number(&target.run("greet", &[])) > number(&last));
    target.duely(&["queue", "resume", "video"]).ok();
    assert_eq!(rows(&target.duely_json(&["audit", "--action", "queue"])).len(), 2);

    // What was running is lost, and runs again under the same key with a higher fencing token.
    target.release("go");
    let settled = target.wait_state(&work.settling, "succeeded");
    // On a slow machine, a lock's holder can also be lost with its lease.
    let mut lost = rows(&settled["attempts"]).iter().filter(|attempt| attempt["state"] == "lost");
    assert!(lost.any(|it| text(&it["error"]).contains("when the backup was taken")), "{settled}");
    let (old, new) = (source.marks("spans"), target.marks("spans"));
    assert_eq!(new[0].label, old[0].label);
    assert!(old.iter().all(|mark| mark.token < new[0].token), "{old:?} {new:?}");
    assert_eq!(target.duely(&["logs", &work.settling, "--attempt", "1"]).ok(), "began\n");
    target.wait_state(&work.once, "failed");
    assert!(target.starts("once").is_empty());

    target.wait_state(&work.doubling, "succeeded");
    let result = |line: &String| serde_json::from_str::<Value>(line).unwrap()["result"].clone();
    assert_eq!(target.lines("doubled").iter().map(result).collect::<Vec<_>>(), [2, 4, 6]);
    target.release("mended");
    target.duely(&["retry", &work.failed, "--wait"]).ok();
}

fn guarded_server() -> Cluster {
    let server = Cluster::embedded();
    server.set_env("DUELY_TOKEN", ADMIN);
    server.write_scripts();
    server.serve(&["--allow-shell", "--admin-token", ADMIN]);
    server.wait_workers(1);
    server
}

fn guarded_cluster() -> Cluster {
    let cluster = Cluster::new();
    cluster.set_env("DUELY_TOKEN", ADMIN);
    cluster.set_env("DUELY_ADMIN_TOKEN", ADMIN);
    cluster.staffed(2, 1, 8)
}

#[test]
fn a_server_moves_into_a_cluster_where_it_outlasts_every_master() {
    let (source, target) = (guarded_server(), guarded_cluster());
    move_everything(&source, &target);

    let finished = || target.duely_json(&["runs", "--state", "succeeded,failed"]);
    let all = || [finished(), json!(target.duely(&["logs", "r-1"]).ok())];
    target.wait_runs("greet", "succeeded", 2);
    let before = all();
    ["m1", "m2"].iter().for_each(|name| target.node(name).kill9());
    target.master("m3", &[]);
    target.leader();
    assert_eq!(all(), before);
}

#[test]
fn a_cluster_moves_into_a_server() {
    move_everything(&guarded_cluster(), &guarded_server());
}

#[test]
fn a_paused_restore_starts_nothing_and_each_restore_has_ids_of_its_own() {
    let source = server(&["--slots", "0"]);
    source.jobs("- {name: hello, run: {shell: echo hi >> out}}");
    let waiting = source.run("hello", &[]);
    let mut piped = source.command("sh");
    piped.args(["-c", "\"$0\" backup - --server \"$1\" | cat > piped"]);
    piped.arg(binary("duely")).arg(source.servers());
    assert!(output(piped, b"").stderr.contains("Backed up 1 job, 1 unfinished run"));
    let backup = std::fs::read(source.dir().join("piped")).unwrap();

    let ids = [(); 2].map(|()| {
        let target = server(&[]);
        output(target.duely_command(&["restore", "-", "--paused"]), &backup).ok();
        target.wait_why(&waiting, "paused");
        assert!(target.lines("out").is_empty());
        target.duely(&["job", "resume", "hello"]).ok();
        target.wait_state(&waiting, "succeeded");
        target.submit("hello", vec![json!({"in": "1h"}); 1000])
    });
    assert!(number(&waiting) < number(&ids[0][0]) && number(&ids[0][999]) < number(&ids[1][0]));
}

#[test]
fn a_direct_worker_follows_a_restore_to_the_same_address_and_its_old_attempt_is_stopped() {
    let (old, new) = (server(&["--slots", "0"]), Cluster::embedded());
    let worker =
        old.direct_worker_from(old.command(binary("duely-worker")), "w1", &["--allow-shell"]);
    let script =
        "trap 'echo $DUELY_ATTEMPT >> stopped' TERM; sh span spans $DUELY_ATTEMPT sh hold go";
    old.jobs(&format!("- {}", json!({"name": "slow", "run": {"shell": script}})));
    let run = old.run("slow", &[]);
    old.wait_starts("spans", 1);
    let (file, _) = back_up(&old);

    old.node("serve").kill9();
    new.serve(&["--insecure", "--slots", "0", "--listen", old.node("serve").address()]);
    new.wait_workers(1);
    new.duely(&["restore", &file]).ok();
    assert_eq!(old.wait_starts("spans", 2), ["1", "2"]);
    assert_eq!(old.wait_lines("stopped", 1), ["1"]);
    old.release("go");
    let ended = new.wait_state(&run, "succeeded");
    let states = rows(&ended["attempts"]).iter().map(|attempt| text(&attempt["state"]));
    assert_eq!(states.collect::<Vec<_>>(), ["lost", "succeeded"]);
    assert!(worker.is_running());
}
