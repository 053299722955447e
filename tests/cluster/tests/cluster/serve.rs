//! `duely serve`: its tokens, its own worker, and what it keeps through a power cut.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use duely_harness::{Cluster, binary, output};
use serde_json::json;

use crate::api::caller::Caller;
use crate::history::files;
use crate::work::{Work, rows, text, words};

#[test]
fn it_asks_for_a_token_that_it_makes_once_and_runs_shell_jobs_only_when_told() {
    let server = Cluster::embedded();
    let node = server.serve(&[]);
    node.wait_ready();
    assert!(server.duely(&["job", "list"]).fails(1).contains("needs a token"));
    let file = server.data_dir("serve").join("admin-token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    assert!(node.log().contains(&file.display().to_string()) && !node.log().contains(token.trim()));

    server.set_env("DUELY_TOKEN", token.trim());
    server.jobs(
        "- {name: idle, run: {handler: noop}}\n- {name: hello, run: {shell: echo hi >> out}}",
    );
    server.duely(&["run", "idle", "--wait"]).ok();
    let hello = server.run("hello", &[]);
    server.wait_why(&hello, "no_handler");
    let data_dir = server.data_dir("serve").display().to_string();
    let second = server.duely(&["serve", "--data-dir", &data_dir, "--listen", "127.0.0.1:0"]);
    assert!(second.fails(1).contains("another process is using this directory"));
    node.term();
    assert!(node.wait().success());

    server.write("serve.toml", "allow-shell = true\nslots = 3\n");
    server.serve(&["--config", "serve.toml"]);
    server.wait_state(&hello, "succeeded");
    assert_eq!(server.lines("out"), ["hi"]);
    server.wait_row(&["workers"], json!({"name": "serve", "slots": 3}));
}

#[test]
fn it_takes_the_operators_token_or_none_and_needs_a_directory() {
    const TOKEN: &str = "an-admin-token-of-the-test-alone";
    let server = Cluster::embedded();
    assert!(server.duely(&["serve"]).fails(2).contains("--data-dir"));
    assert!(server.duely(&["serve", "--help"]).ok().contains("DUELY_ALLOW_SHELL"));

    server.serve(&["--admin-token-file", &server.write("token", TOKEN)]).wait_ready();
    server.duely(&["job", "list"]).fails(1);
    server.duely(&["job", "list", "--token", TOKEN]).ok();
    server.serve(&["--insecure"]).wait_ready();
    server.duely(&["job", "list"]).ok();
    assert!(!server.data_dir("serve").join("admin-token").exists());
}

#[test]
fn a_direct_workers_attempt_outlives_a_crash_of_the_server() {
    let server = Cluster::embedded();
    server.write_scripts();
    let node = server.serve(&["--slots", "0"]);
    let admin = std::fs::read_to_string(server.data_dir("serve").join("admin-token")).unwrap();
    server.set_env("DUELY_TOKEN", admin.trim());
    server.jobs("- {name: slow, run: {shell: sh span spans - sh hold go}}");
    let token = server.duely_json(&["token", "create", "app", "--role", "worker"]);
    let flags = ["--allow-shell", "--token", text(&token["secret"])];
    server.direct_worker_from(server.command(binary("duely-worker")), "w1", &flags);
    let run = server.run("slow", &[]);
    server.wait_starts("spans", 1);

    node.restart();
    server.leader();
    server.release("go");
    assert_eq!(server.wait_state(&run, "succeeded")["attempt_count"], 1);
    assert_eq!(server.starts("spans").len(), 1);
}

#[test]
fn a_power_cut_takes_nothing_that_was_acknowledged() {
    let server = Cluster::embedded();
    let mut cc = server.command("cc");
    cc.args("-Wall -Wextra -Werror -shared -fPIC -o synced_sizes.so -x c -".split(' '));
    output(cc, include_bytes!("synced_sizes.c")).ok();
    let mut acknowledged = BTreeSet::new();
    for _ in 0..3 {
        let mut command = server.command(binary("duely"));
        command.env("LD_PRELOAD", server.dir().join("synced_sizes.so"));
        command.env("SYNCED_SIZES", server.dir().join("synced"));
        let node = server.serve_from(command, &["--insecure", "--slots", "0"]);
        server.jobs("- {name: idle, run: {handler: noop}}");
        let caller = Caller::of(&node);
        for _ in 0..10 {
            assert!(acknowledged.insert(caller.submit("", "idle")), "an id was given out twice");
        }
        node.kill9();
        cut_what_was_not_synced(&server);
    }
    server.serve(&["--insecure", "--slots", "0"]);
    server.leader();
    let runs = server.duely_json(&["runs", "--limit", "0"]);
    let kept = rows(&runs).iter().map(|run| text(&run["id"]).to_owned());
    assert_eq!(kept.collect::<BTreeSet<_>>(), acknowledged);
    assert_eq!(server.duely_json(&["workers"]), json!([]));
}

fn cut_what_was_not_synced(server: &Cluster) {
    let note = |line: &String| words(line).map(|word| word.parse::<u64>().unwrap()).into();
    let synced: HashMap<u64, u64> = server.lines("synced").iter().map(note).collect();
    for path in files(&server.data_dir("serve").join("topics")) {
        let file = File::options().write(true).open(path).unwrap();
        let inode = file.metadata().unwrap().ino();
        file.set_len(synced.get(&inode).copied().unwrap_or(0)).unwrap();
    }
    // After a power cut, a master throws its index away.
    std::fs::remove_dir_all(server.data_dir("serve").join("index")).unwrap();
}
