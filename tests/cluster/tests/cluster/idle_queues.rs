//! A queue with no worker and no task costs little.

use duely_harness::Cluster;

#[test]
fn an_idle_queue_has_no_topic_and_adds_under_a_kilobyte_to_the_metrics() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--dispatch-partitions", "1"]);
    cluster.leader();
    let before = master.get("/metrics").body.len();
    let job = |n| format!("- {{name: j{n}, queue: q{n}, run: {{shell: 'true'}}}}\n");
    cluster.apply(&String::from_iter((0..20).map(job)));
    let growth = master.get("/metrics").body.len() - before;
    assert!(growth < 20 * 1_000, "{growth}");

    // Topics are made in the order asked for, so this one shows that no other is on its way.
    cluster.run("j7", &[]);
    let (kafka, used) = (cluster.kafka(), cluster.topic("dispatch.default.q7"));
    kafka.offsets(&used, 0);
    assert_eq!(kafka.topics(&cluster.topic("dispatch.default.q")), [used]);
}
