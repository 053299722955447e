//! The admin token and the certificates change under running programs.

use std::fs;
use std::os::unix::fs::symlink;

use duely_harness::{Certificates, Cluster, PATIENCE, binary, eventually};

use crate::everyday::assert_has;

const TOKENS: [&str; 2] =
    ["the-first-admin-token-of-this-test", "the-second-admin-token-of-this-test"];

/// Replaces all the files of `live/` at once, by a link, as the kubelet does.
fn publish(cluster: &Cluster, version: &str, token: &str, [certificate, key]: [&Certificates; 2]) {
    let dir = cluster.dir().join(version);
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("token"), token).unwrap();
    for (name, from) in [("ca", certificate.ca()), ("cert", certificate.cert()), ("key", key.key())]
    {
        fs::copy(from, dir.join(name)).unwrap();
    }
    symlink(&dir, cluster.dir().join("next")).unwrap();
    fs::rename(cluster.dir().join("next"), cluster.dir().join("live")).unwrap();
}

#[test]
fn masters_and_workers_take_a_new_token_certificate_and_authority_with_no_restart() {
    let (cluster, old, new) = (Cluster::new(), Certificates::generate(), Certificates::generate());
    publish(&cluster, "v1", TOKENS[0], [&old, &old]);
    cluster.set_env("DUELY_TOKEN_FILE", "live/token");
    cluster.set_env("DUELY_TLS_CA", "live/ca");
    let flags = "--admin-token-file live/token --tls-cert live/cert --tls-key live/key";
    let flags = Vec::from_iter(flags.split(' '));
    cluster.master("m1", &flags);
    cluster
        .apply("[{name: a, run: {handler: noop}}, {name: b, queue: direct, run: {handler: noop}}]");
    let standby = cluster.master("m2", &flags);
    cluster.worker("w1", &[]);
    cluster.direct_worker_from(
        cluster.command(binary("duely-worker")),
        "w2",
        &["--queue", "direct"],
    );
    let both_work =
        || ["a", "b"].map(|job| cluster.wait_state(&cluster.run(job, &[]), "succeeded"));
    both_work();
    // The standby has to forward this.
    let status = |token: &str, authority: &Certificates| {
        let flags = ["--server", standby.address(), "--token", token, "--tls-ca", &authority.ca()];
        cluster.duely(&[&["status"], &flags[..]].concat()).to_string()
    };

    publish(&cluster, "v2", "", [&new, &old]);
    eventually("both warnings", PATIENCE, || {
        let status = status(TOKENS[0], &old).split_whitespace().collect::<Vec<_>>().join(" ");
        let causes =
            ["former --admin-token-file stays", "former --tls-cert stays", "does not suit"];
        if causes.iter().all(|it| status.contains(it)) { Ok(()) } else { Err(status) }
    });

    publish(&cluster, "v3", TOKENS[1], [&new, &new]);
    eventually("the new files to be in use", PATIENCE, || {
        let status = status(TOKENS[1], &new);
        let is_well = status.contains("m1") && !status.contains("stays in use");
        if is_well && !status.contains("may not be starting") { Ok(()) } else { Err(status) }
    });
    assert_has(&status(TOKENS[0], &new), &["was replaced in --admin-token-file at 2"]);
    both_work();
}
