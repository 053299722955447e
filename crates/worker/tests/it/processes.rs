//! `shell` and `exec`.

use duely_harness::{PATIENCE, eventually};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{Exec, action};
use duely_proto::wire::{Ending, Grant, Phase, report};

use crate::rig::{Rig, grant, in_phase, is_dead, mapping, shell};

pub fn exec(argv: &[&str]) -> Grant {
    grant(action::Kind::Exec(Exec { argv: argv.iter().map(|word| word.to_string()).collect() }))
}

#[test]
fn a_process_gets_its_context_and_nothing_else() {
    let rig = Rig::new();
    let run = rig.start(Grant {
        params: [("note".into(), "$(boom) \"é\"".into())].into(),
        due_us: 1_234_999,
        shard: 2,
        shards: 5,
        lock: "key".into(),
        fencing_token: 9,
        traceparent: "00-1-2-01".into(),
        ..exec(&["env"])
    });
    let log = rig.log(run);
    let expected = [
        "DUELY_JOB=job",
        "DUELY_RUN_ID=r-1",
        "DUELY_WORKER=w",
        "DUELY_TASK_KEY=key-1",
        "DUELY_ATTEMPT=1",
        "DUELY_DUE_MS=1234",
        r#"DUELY_PARAMS={"note":"$(boom) \"é\""}"#,
        "DUELY_SHARD=2",
        "DUELY_SHARDS=5",
        "DUELY_FENCING_TOKEN=9",
        "TRACEPARENT=00-1-2-01",
    ];
    for line in expected {
        assert!(log.lines().any(|seen| seen == line), "no {line} in {log}");
    }
    for absent in ["CARGO", "DUELY_TEST", "DUELY_PHASE", "DUELY_STATE_FILE", "PIN="] {
        assert!(!log.contains(absent), "{absent} in {log}");
    }
}

#[test]
fn failures_name_their_cause() {
    let rig = Rig::new();
    let ending = |script| {
        let outcome = rig.run(shell(script));
        (outcome.error, outcome.exit_code, outcome.no_retry)
    };
    assert_eq!(ending("exit 3"), ("exit code 3".into(), Some(3), false));
    assert_eq!(ending("exit 65"), ("exit code 65, so no retry".into(), Some(65), true));
    assert_eq!(ending("kill -9 $$"), ("killed by SIGKILL".into(), None, false));
    assert_eq!(rig.error(exec(&["no-such"])), "cannot start no-such: it is not in PATH");
    let mut elsewhere = shell("true");
    elsewhere.action.as_mut().unwrap().workdir = "/no/such".into();
    assert_eq!(rig.error(elsewhere), "the workdir /no/such is no directory");
}

#[test]
fn a_long_script_a_relative_program_and_the_home_directory_work() {
    let rig = Rig::new();
    let script =
        format!("# {}\ncp /bin/echo say; echo 1 > $DUELY_RESULT_FILE", "x".repeat(200_000));
    assert_eq!(rig.result(shell(&script)), "1");
    assert_eq!(rig.log(rig.start(exec(&["./say", "a  b;c"]))), "a  b;c\n");
    let mut at_home = shell("test . -ef ~");
    at_home.action.as_mut().unwrap().workdir = "~".into();
    assert_eq!(rig.run(at_home).exit_code, Some(0));
}

#[test]
fn a_result_is_checked_and_the_attempts_files_are_removed() {
    let rig = Rig::new();
    let echo = |input: &str| Grant {
        input: input.into(),
        ..shell("cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE; dirname $DUELY_RESULT_FILE > dir")
    };
    assert_eq!(rig.result(echo("\u{feff}{\"a\": [1, 2]}\r\n")), r#"{"a":[1,2]}"#);
    assert!(!std::fs::exists(rig.wait_file("dir").trim()).unwrap());
    assert!(
        rig.error(echo("done")).starts_with("the result in DUELY_RESULT_FILE is not valid JSON")
    );
    let large = rig.run(echo(&"1".repeat((8 << 20) + 1)));
    assert!(large.no_retry && large.error.ends_with("is over the limit of 8 MiB"), "{large:?}");
    assert!(rig.error(shell("mkfifo $DUELY_RESULT_FILE")).ends_with("it is not a plain file"));
}

#[test]
fn what_a_process_leaves_behind_is_killed() {
    let rig = Rig::new();
    rig.result(shell("sleep 300 & echo $! > pid"));
    eventually("the child to die", PATIENCE, || is_dead(&rig.wait_file("pid")));
}

#[test]
fn a_stop_is_term_for_the_whole_group_and_then_kill() {
    let rig = Rig::with(|settings| settings.kill_grace = PATIENCE, |worker| worker);
    let child =
        "trap 'sleep 0.2; echo cleaned; exit' TERM; echo > ready; while :; do sleep 1; done";
    let run = rig.start(shell(&format!("trap 'exit 0' TERM; ({child}) & wait")));
    rig.wait_file("ready");
    rig.kill(run);
    assert_eq!(rig.outcome(run).ending(), Ending::Killed);
    assert!(rig.log(run).ends_with("cleaned\n"));

    let rig = Rig::new();
    let run = rig.start(shell("trap '' TERM; sleep 300 & echo $! > pid; wait"));
    let pid = rig.wait_file("pid");
    rig.kill(run);
    assert_eq!(rig.outcome(run).ending(), Ending::Killed);
    eventually("the child to die", PATIENCE, || is_dead(&pid));
}

#[test]
fn timeouts_and_stalls_say_how_long() {
    let rig = Rig::new();
    let late = rig.run(Grant { timeout_us: 200 * MILLI, ..shell("sleep 300") });
    assert_eq!((late.ending(), late.error.as_str()), (Ending::TimedOut, "timed out after 200ms"));
    assert!(late.ended_us - late.started_us >= 200 * MILLI);
    let quiet = rig.run(Grant { stall_timeout_us: SECOND, ..shell("sleep 300") });
    assert_eq!((quiet.ending(), &*quiet.error), (Ending::Stalled, "no output or progress for 1s"));
}

#[test]
fn output_progress_and_checkpoints_go_out_while_it_runs() {
    let rig = Rig::new();
    let script = "cat $DUELY_CHECKPOINT_FILE; echo ' err' >&2; echo 1/4 rows > $DUELY_PROGRESS_FILE
        printf second > $DUELY_CHECKPOINT_FILE; until [ -e go ]; do sleep 0.05; done
        printf third > $DUELY_CHECKPOINT_FILE; exit 1";
    let run = rig.start(Grant { checkpoint: "first".into(), ..shell(script) });
    eventually("live output", PATIENCE, || rig.log_so_far(run) == ("first err\n".into(), false));
    eventually("a checkpoint", PATIENCE, || {
        rig.reports(run) == [report::Kind::Checkpoint("second".into())]
    });
    let progress = eventually("progress", PATIENCE, || {
        rig.leader.script().heartbeat.progress.first()?.progress.clone()
    });
    assert_eq!((progress.fraction, progress.message.as_str()), (0.25, "rows"));
    std::fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.outcome(run).checkpoint.as_deref(), Some("third"));
}

#[test]
fn state_is_reported_only_when_changed_by_a_success() {
    let rig = Rig::new();
    let state = |script| rig.run(Grant { state: Some("1".into()), ..shell(script) }).state;
    assert_eq!(state("echo $(( $(cat $DUELY_STATE_FILE) + 1 )) > $DUELY_STATE_FILE").unwrap(), "2");
    assert_eq!(state("true"), None);
    assert_eq!(state("echo 5 > $DUELY_STATE_FILE; exit 1"), None);
}

#[test]
fn a_secret_is_given_masked_and_read_anew() {
    let rig = Rig::new();
    let with = |name: &str, script| Grant { secrets: vec![name.into()], ..shell(script) };
    let script = r#"echo "$PIN" > seen; printf 'a open '; sleep 0.3; echo sesame z
        echo "\"is $PIN\"" > $DUELY_RESULT_FILE"#;
    let run = rig.start(with("PIN", script));
    assert_eq!((rig.outcome(run).result, rig.log(run)), (r#""is ***""#.into(), "a *** z\n".into()));
    assert_eq!(rig.wait_file("seen"), "open sesame\n");

    std::fs::write(rig.path("secrets/PIN"), "rotated").unwrap();
    rig.result(with("PIN", r#"test "$PIN" = rotated"#));
    for name in ["HOME", "../seen"] {
        assert_eq!(
            rig.error(with(name, "true")),
            format!("this worker does not offer the secret {name}")
        );
    }
}

#[test]
fn a_split_sends_its_items_in_bounded_chunks() {
    let rig = Rig::new();
    let split = |script| in_phase(Phase::Split, shell(script));
    let run = rig.start(split(r"(printf '\357\273\277{ }\r\n\r\n'; seq 4500) > $DUELY_ITEMS_FILE"));
    assert_eq!(rig.outcome(run).items, 4501);
    let chunks = rig.items(run);
    let shape: Vec<_> = chunks.iter().map(|chunk| (chunk.first, chunk.items.len())).collect();
    assert_eq!((shape, &*chunks[0].items[0]), (vec![(0, 2000), (2000, 2000), (4000, 501)], "{}"));

    let error = rig.error(split(r"printf '1\nphoto.jpg\n' > $DUELY_ITEMS_FILE"));
    assert!(error.starts_with("line 2 of DUELY_ITEMS_FILE is not valid JSON"), "{error}");
}

#[test]
fn a_map_reads_items_singly_or_by_the_line_and_neighbours_share_a_chunk() {
    let rig = Rig::new();
    rig.leader.script().items = (0..10).map(|n| n.to_string()).collect();
    let double =
        "while read -r n; do echo $((n * 2)); done < $DUELY_INPUT_FILE > $DUELY_RESULT_FILE";
    assert_eq!(rig.result(mapping(3, 4, shell(double))), "[6,8,10,12]");
    assert_eq!(rig.result(mapping(7, 1, shell(double))), "14");
    assert_eq!(rig.leader.script().reads, 1);
    let short = mapping(7, 3, shell("echo 1 > $DUELY_RESULT_FILE"));
    assert_eq!(rig.error(short), "the batch has 3 items, but 1 results");
}

#[test]
fn the_workers_memory_cap_binds_a_job_that_asks_for_more() {
    let rig = Rig::with(|settings| settings.max_memory = Some(16 << 20), |worker| worker);
    let hog = shell("(head -c 64000000 /dev/zero; sleep 300) | tail -c 64000000");
    let error = rig.error(Grant { memory: 1 << 30, ..hog });
    assert!(error.ends_with("of memory, over its cap of 16 MiB"), "{error}");
}
