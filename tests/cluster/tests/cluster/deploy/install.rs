//! The programs as users get them, away from the checkout.

use std::path::Path;
use std::process::Command;

use duely_harness::{Cluster, PATIENCE, Process, eventually, free_port, http, output, repository};
use duely_harness::{shared_etcd, shared_kafka};

/// A build takes longer than the harness lets a command run.
fn build(command: &mut Command) -> String {
    // What cargo sets for a test would make build scripts that watch it run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().into()
}

fn run_the_main_job(cluster: &Cluster, bin: &Path) {
    let address = format!("127.0.0.1:{}", free_port());
    let start = |name: &str, flags: &[&str]| {
        let mut command = cluster.command(bin.join(name));
        command
            .args([
                "--etcd",
                &shared_etcd(),
                "--kafka",
                &shared_kafka(),
                "--cluster",
                cluster.name(),
            ])
            .args(flags);
        Process::spawn(name, command, cluster.dir())
    };
    let _master = start("duely-master", &["--listen", &address, "--data-dir", "data"]);
    let _worker = start("duely-worker", &["--allow-shell"]);
    cluster
        .write("job.yaml", "{name: tick, schedule: {every: 1s}, run: {shell: echo tick >> out}}");
    eventually("the job to be applied", PATIENCE, || {
        let mut apply = cluster.command(bin.join("duely"));
        apply.args(["apply", "-f", "job.yaml", "--server", &address]);
        let applied = output(apply, b"");
        if applied.code == 0 { Ok(()) } else { Err(applied) }
    });
    cluster.wait_lines("out", 2);

    let page = http::get(&format!("http://{address}/")).unwrap().body;
    let script = page
        .split("src=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next())
        .expect("the console's script");
    let script =
        http::get(&format!("http://{address}/{}", script.trim_start_matches(['.', '/']))).unwrap();
    assert!(script.status == 200 && script.body.contains("ListJobs"));
}

#[test]
#[ignore = "slow: make test-long"]
fn the_release_archive_runs_the_main_job() {
    let cluster = Cluster::new();
    let archive = build(Command::new(repository().join("scripts/release.sh")).arg(cluster.dir()));
    build(cluster.command("tar").args(["-xzf", &archive, "--strip-components=1"]));
    run_the_main_job(&cluster, &cluster.dir().join("bin"));
}

/// This installs the last commit. `--debug` only makes it quicker.
#[test]
#[ignore = "slow: make test-long"]
fn cargo_install_from_git_runs_the_main_job() {
    let (cluster, url) = (Cluster::new(), format!("file://{}", repository().display()));
    let mut install = cluster.command("cargo");
    install.args(["install", "--locked", "--debug", "--root", ".", "--git", &url, "--target-dir"]);
    build(install.arg(repository().join("target/install")).args([
        "duely",
        "duely-master",
        "duely-worker",
    ]));
    run_the_main_job(&cluster, &cluster.dir().join("bin"));
}
