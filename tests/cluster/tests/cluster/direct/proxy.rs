//! A direct worker whose one address is a load balancer.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use duely_harness::{Cluster, Nginx, PATIENCE};
use serde_json::json;

use super::sample::{Held, assert_works, joined, masters, run_with};
use crate::work::Work;

/// Waits until nginx has dropped a connection that is idle from now on.
fn wait_for_a_drop(nginx: &Nginx) {
    let mut idle = TcpStream::connect(nginx.address()).unwrap();
    idle.set_read_timeout(Some(PATIENCE)).unwrap();
    idle.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_worker_works_behind_an_nginx_that_drops_idle_connections() {
    let cluster = Cluster::new();
    let [leader, _standby] = masters(&cluster);
    let nginx = Nginx::before(&cluster.servers(), Duration::from_secs(2));
    let _worker = joined(&cluster, "w1", &[("DUELY_SERVER", nginx.address())]);
    let held = Held::of_each_kind(&cluster);
    cluster.jobs(
        "
- {name: squares, mode: map_reduce, run: {handler: squares}}
- {name: text, run: {handler: text}}",
    );
    let map_reduce = || {
        let run = run_with(&cluster, "squares", json!({"count": 4}));
        assert_eq!(cluster.wait_state(&run, "succeeded")["result"]["sum"], 14);
    };

    // A map reads its items on a connection of its own, which is idle between the two runs.
    map_reduce();
    wait_for_a_drop(&nginx);
    wait_for_a_drop(&nginx);
    map_reduce();

    nginx.restart();
    assert_works(&cluster);
    leader.kill9();
    assert_works(&cluster);

    // By default nginx ends a stream once it has carried 1 MiB from the client.
    cluster.submit("text", vec![json!({"input": {"bytes": 60_000}}); 40]);
    cluster.wait_runs("text", "succeeded", 40);
    nginx.wait_log("too large");
    held.iter().for_each(Held::finish_undisturbed);
}
