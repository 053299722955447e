//! Several leaders at once.

use duely_harness::{Cluster, PATIENCE, eventually};

/// Waits until the live masters, by name, lead this many partitions each.
fn wait_spread(cluster: &Cluster, wanted: &[usize]) {
    eventually(&format!("the leaders to spread as {wanted:?}"), 2 * PATIENCE, || {
        let status = cluster.duely(&["status", "-o", "json"]);
        let json: serde_json::Value = serde_json::from_str(&status.stdout).unwrap_or_default();
        let masters = json["masters"].as_array().into_iter().flatten();
        let loads: Vec<_> = masters.map(|m| m["leads"].as_array().map_or(0, Vec::len)).collect();
        if loads == wanted { Ok(()) } else { Err(status) }
    });
}

#[test]
fn four_partitions_spread_over_two_masters_and_again_when_one_dies_and_returns() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &["--partitions", "4"]);
    wait_spread(&cluster, &[4]);
    cluster.master("m2", &[]);
    wait_spread(&cluster, &[2, 2]);

    let namespaces = ["default", "a", "b", "c"];
    let file = cluster.write("job.yaml", "{name: where, run: {shell: echo $DUELY_WORKER >> out}}");
    for namespace in namespaces {
        if namespace != "default" {
            cluster.duely(&["namespace", "create", namespace]).ok();
        }
        cluster.duely(&["-n", namespace, "apply", "-f", &file]).ok();
        cluster.worker(namespace, &["--allow-shell", "--namespace", namespace]);
    }
    let mut placed = namespaces.map(|name| {
        cluster.duely(&["-n", name, "status", "-o", "json"]).json()["partition"].as_u64()
    });
    placed.sort();
    assert_eq!(placed, [0, 1, 2, 3].map(Some));
    let run_everywhere = || {
        for namespace in namespaces {
            cluster.duely(&["-n", namespace, "run", "where", "--wait"]).ok();
        }
    };
    run_everywhere();

    first.kill9();
    wait_spread(&cluster, &[4]);
    run_everywhere();
    first.restart();
    wait_spread(&cluster, &[2, 2]);
    run_everywhere();
    assert_eq!(cluster.lines("out"), namespaces.repeat(3));

    let odd = cluster.master("m3", &["--partitions", "2"]);
    assert_eq!(odd.wait().code(), Some(2));
    assert!(odd.log().contains("was created with 4"), "{}", odd.log());
}
