//! Limits by key, and turns.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::sections::blocks;
use crate::everyday::{assert_has, duely, text};
use crate::work::{Work, most_at_once, rows};

/// Writes a span to `out` under the name of the run's only parameter's value, a customer, and ends
/// once the test has released a file of that name.
const RENDER: &str = r#"customer=$(printf %s "$DUELY_PARAMS" | tr -dc 'a-z0-9:' | cut -d: -f2)
sh span out "$customer" sh hold "$customer"
"#;

fn for_customers<'a>(customers: impl IntoIterator<Item = &'a str>) -> Vec<Value> {
    customers.into_iter().map(|customer| json!({"params": {"customer": customer}})).collect()
}

/// Waits until `duely job keys` has these counts for the key.
#[track_caller]
fn wait_key(cluster: &Cluster, job: &str, key: &str, (running, waiting): (u64, u64)) {
    eventually(&format!("{running} running and {waiting} waiting for {key}"), PATIENCE, || {
        let keys = cluster.try_json(&["job", "keys", job])?;
        let is_wanted = |row: &Value| {
            row["limit"]["key"] == key && row["running"] == running && row["waiting"] == waiting
        };
        rows(&keys).iter().any(is_wanted).then_some(()).ok_or(keys.to_string())
    });
}

#[test]
fn the_manuals_recipe_keeps_one_customer_from_starving_the_others() {
    let recipe = |language| {
        blocks("flow-control.md", "Keep one customer from starving the others", language).concat()
    };
    let script = recipe("sh");
    let lines = script.lines().map(|line| line.split('#').next().unwrap_or_default());
    let commands = Vec::from_iter(lines.map(|line| line.strip_prefix("duely ").unwrap()));
    let [apply, submit, list, raise, hold, clear] = commands[..] else { panic!("{commands:?}") };

    let cluster = Cluster::new().staffed(2, 1, 8);
    cluster.write("render.yaml", recipe("yaml") + "lost_after: 10m\n");
    cluster.write("render.sh", RENDER);
    duely(&cluster, apply).ok();
    assert_has(&duely(&cluster, "run render").fails(1), &["customer"]);
    duely(&cluster, submit).ok();
    let flood = cluster.submit("render", for_customers(["acme"; 19]));
    cluster.wait_starts("out", 2);
    wait_key(&cluster, "render", "acme", (2, 18));
    assert_has(&duely(&cluster, list).ok(), &["acme", "18"]);
    assert_has(text(&cluster.wait_why(&flood[18], "concurrency")["sentence"]), &["acme"]);

    // Customers that nobody has set up pass the flood, and have the same limit.
    cluster.release("initech");
    cluster.wait_state(&cluster.run("render", &["--param", "customer=initech"]), "succeeded");
    cluster.submit("render", for_customers(["globex"; 3]));
    wait_key(&cluster, "render", "globex", (2, 1));
    cluster.wait_starts("out", 5);

    duely(&cluster, raise).ok();
    cluster.wait_starts("out", 7);
    cluster.fail_over();
    wait_key(&cluster, "render", "acme", (4, 16));
    wait_key(&cluster, "render", "globex", (2, 1));

    duely(&cluster, hold).ok();
    cluster.release("acme");
    cluster.release("globex");
    cluster.wait_runs("render", "succeeded", 8);
    wait_key(&cluster, "render", "acme", (0, 16));
    duely(&cluster, clear).ok();
    cluster.wait_runs("render", "succeeded", 24);

    let marks = cluster.marks("out");
    let acme = Vec::from_iter(marks.iter().filter(|mark| mark.label == "acme"));
    assert_eq!(most_at_once(acme[..8].iter().copied()), 4, "{acme:?}");
    assert!(most_at_once(acme[8..].iter().copied()) <= 2, "{acme:?}");
    assert_eq!(most_at_once(marks.iter().filter(|mark| mark.label == "globex")), 2);
    assert_eq!(cluster.duely_json(&["job", "keys", "render"]), json!([]));
}

#[test]
fn a_rate_holds_for_each_key_across_a_failover_until_it_is_overridden() {
    let cluster = Cluster::new().staffed(2, 1, 4);
    cluster.jobs("- {name: mail, rate: {limit: 1/h, key: '{customer}'}, run: {handler: noop}}");
    let runs = cluster.submit("mail", for_customers(["a", "a", "b", "b"]));
    cluster.wait_state(&runs[0], "succeeded");
    cluster.wait_state(&runs[2], "succeeded");
    cluster.fail_over();
    cluster.wait_why(&runs[1], "rate");

    duely(&cluster, "job limit mail a --rate 100/s").ok();
    cluster.wait_state(&runs[1], "succeeded");
    cluster.wait_why(&runs[3], "rate");
    assert_has(&duely(&cluster, "job limit mail a --concurrency 2").fails(1), &["concurrency"]);
}

#[test]
fn the_keys_of_fair_take_turns_for_a_slot() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.write("render.sh", RENDER);
    cluster.jobs("- {name: render, fair: '{customer}', run: {shell: sh render.sh}}");
    cluster.run("render", &["--param", "customer=first"]);
    cluster.wait_starts("out", 1);
    let runs = cluster.submit("render", for_customers(["a", "a", "a", "a", "b", "b", "c"]));
    cluster.wait_why(&runs[6], "slots_full");
    ["a", "b", "c", "first"].into_iter().for_each(|file| cluster.release(file));
    assert_eq!(cluster.wait_starts("out", 8), ["first", "a", "b", "c", "a", "b", "a", "a"]);
}

#[test]
fn a_shared_limit_serves_its_jobs_in_turn() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        "
- &job {name: big, limit: db, run: {shell: sh span out $DUELY_JOB true}}
- {<<: *job, name: small}
",
    );
    duely(&cluster, "limit set db 0").ok();
    cluster.submit("big", vec![json!({}); 4]);
    cluster.submit("small", vec![json!({}); 2]);
    cluster.wait_row(&["limit", "list"], json!({"name": "db", "waiting": 6}));
    duely(&cluster, "limit set db 1").ok();
    assert_eq!(cluster.wait_starts("out", 6), ["big", "small", "big", "small", "big", "big"]);
}
