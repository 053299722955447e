//! A job's daemon ends with its run, on a worker that is not root.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use duely_harness::{Cluster, PATIENCE, binary, eventually};

const NOBODY: u32 = 65534;

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_daemon_ends_before_its_lock_is_freed_and_when_its_worker_is_killed() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    let mut command = cluster.command(binary("duely-worker"));
    if cluster.dir().metadata().unwrap().uid() == 0 {
        // The build directory may be closed to other users.
        let copy = cluster.dir().join("duely-worker");
        let copied = cluster.command("cp").args([&binary("duely-worker"), &copy]).status();
        assert!(copied.unwrap().success());
        std::fs::set_permissions(cluster.dir(), PermissionsExt::from_mode(0o777)).unwrap();
        command = cluster.command(copy);
        command.uid(NOBODY).gid(NOBODY);
    }
    let worker = cluster.worker_from(command, "w1", &["--allow-shell"]);
    cluster.apply(
        r#"
name: spawner
lock: only-one
run:
  shell: |
    for pid in $(cat pids); do grep -s 'State:.[^Z]' /proc/$pid/status >> overlaps; done
    env -i setsid -f nohup sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 300' >/dev/null 2>&1
    sleep 300
"#,
    );
    let first = cluster.run("spawner", &[]);
    cluster.wait_lines("pids", 1);
    cluster.run("spawner", &[]);
    cluster.duely(&["cancel", &first]).ok();
    let pids = cluster.wait_lines("pids", 2);
    assert_eq!(cluster.lines("overlaps"), [""; 0]);
    assert!(!is_running(&pids[0]) && is_running(&pids[1]));

    worker.kill9();
    eventually("the second daemon to end", PATIENCE, || !is_running(&pids[1]));
}
