//! Processes that leave their attempt's process group.

use duely_harness::{PATIENCE, eventually};
use duely_proto::time::SECOND;
use duely_proto::wire::{Ending, Grant};

use crate::processes::exec;
use crate::rig::{Rig, is_dead, shell};

/// Ways to start `sh daemon`.
const ESCAPES: [&str; 5] = [
    "setsid sh daemon &",
    "(setsid nohup sh daemon >/dev/null 2>&1 &)",
    "env -i setsid -f sh daemon <&- >&- 2>&-",
    "ulimit -S -m unlimited; setsid -f sh daemon",
    "setsid -f sh -c 'sleep 0.7; env -i setsid -f sh daemon'",
];

/// Starts an attempt that detaches a process which ignores TERM, and gives that process's id.
fn detach(rig: &Rig, escape: &str, then: &str, grant: impl Fn(Grant) -> Grant) -> (u64, String) {
    let _ = std::fs::remove_file(rig.path("pid"));
    std::fs::write(rig.path("daemon"), "trap '' TERM; echo $$ > pid; exec sleep 300").unwrap();
    let script = format!("{escape}\nuntil [ -s pid ]; do sleep 0.02; done; {then}");
    let run = rig.start(grant(shell(&script)));
    (run, rig.wait_file("pid"))
}

#[test]
fn a_daemon_is_gone_before_an_exit_or_a_cancel_is_reported() {
    let rig = Rig::new();
    for escape in ESCAPES {
        let (run, pid) = detach(&rig, escape, "true", |grant| grant);
        assert_eq!(
            (rig.outcome(run).ending(), is_dead(&pid)),
            (Ending::Succeeded, true),
            "{escape}"
        );
        assert!(rig.log(run).contains("[duely: killed detached processes: "), "{escape}");

        let (run, pid) = detach(&rig, escape, "sleep 300", |grant| grant);
        rig.kill(run);
        assert_eq!((rig.outcome(run).ending(), is_dead(&pid)), (Ending::Killed, true), "{escape}");
    }
}

#[test]
fn a_timeout_a_stall_and_a_drain_end_a_daemon() {
    let rig = Rig::with(|settings| settings.drain_timeout = Default::default(), |worker| worker);
    let ends = |(run, pid): (u64, String), ending| {
        assert_eq!((rig.outcome(run).ending(), is_dead(&pid)), (ending, true));
    };
    let start = |limit: fn(Grant) -> Grant| detach(&rig, ESCAPES[2], "sleep 300", limit);
    ends(start(|grant| Grant { timeout_us: 3 * SECOND, ..grant }), Ending::TimedOut);
    ends(start(|grant| Grant { stall_timeout_us: 3 * SECOND, ..grant }), Ending::Stalled);
    let drained = start(|grant| grant);
    rig.stop.cancel();
    ends(drained, Ending::Interrupted);
}

#[test]
fn a_detached_process_gets_term_first_and_another_attempts_gets_nothing() {
    let rig = Rig::with(|settings| settings.kill_grace = PATIENCE, |worker| worker);
    let script = "trap 'echo cleaned; exit' TERM; echo > ready; while :; do sleep 1; done";
    let run = rig.start(exec(&["setsid", "-w", "sh", "-c", script]));
    rig.wait_file("ready");
    let (_, other) = detach(&rig, ESCAPES[2], "sleep 300", |grant| grant);
    rig.kill(run);
    assert_eq!(rig.outcome(run).ending(), Ending::Killed);
    assert!(rig.log(run).contains("cleaned\n") && !is_dead(&other));
    drop(rig);
    eventually("the worker to take it along", PATIENCE, || is_dead(&other));
}

#[test]
fn a_detached_process_counts_towards_the_memory_cap() {
    let hog =
        "setsid sh -c '(head -c 64000000 /dev/zero; sleep 300) | tail -c 64000000' & sleep 300";
    let error = Rig::new().error(Grant { memory: 16 << 20, ..shell(hog) });
    assert!(error.ends_with("of memory, over its cap of 16 MiB"), "{error}");
}
