//! Runs the program again with a network, mounts and process ids of its own, so that no fault
//! reaches the machine and no process outlives the trial.

use std::process::{Command, ExitCode};

const INSIDE: &str = "CHAOS_SANDBOX";

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

pub fn enter() -> ExitCode {
    let dir = tempfile::Builder::new().prefix("duely-chaos-").tempdir().expect("a directory");
    let mut command = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]);
    // The shell stays as process 1, which reaps orphans and which no signal ends.
    command.args(["sh", "-c", r#"PATH=$PATH:/usr/sbin:/sbin; "$@"; exit $?"#, "sh"]);
    command.arg(std::env::current_exe().expect("its own path")).args(std::env::args_os().skip(1));
    let status = command.env(INSIDE, "1").env("TMPDIR", dir.path()).status();
    if status.expect("`unshare`, from util-linux").success() {
        return ExitCode::SUCCESS;
    }
    if std::fs::read_dir(&dir).is_ok_and(|mut files| files.next().is_some()) {
        eprintln!("error: the trial failed; its logs are in {}", dir.keep().display());
    } else {
        eprintln!("error: the trial did not begin; it needs Linux, and root or user namespaces");
    }
    ExitCode::FAILURE
}

/// Runs a command of words without spaces, which must succeed.
#[track_caller]
pub fn run(line: &str) {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words);
    duely_harness::output(command, b"").ok();
}
