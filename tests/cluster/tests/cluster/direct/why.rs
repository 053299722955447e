//! What operators are told about direct workers.

use duely_harness::Cluster;
use serde_json::json;

use super::sample::{Held, Lock, joined, masters, run_with};
use crate::everyday::assert_has;
use crate::work::{Work, text};

#[test]
fn why_names_a_handler_that_no_live_worker_has() {
    let cluster = Cluster::new();
    masters::<1>(&cluster);
    cluster.jobs("- {name: sum, run: {handler: add}}\n- {name: mail, run: {handler: send_mail}}");
    let worker = joined(&cluster, "w1", &[]);
    cluster.wait_row(&["workers"], json!({"name": "w1", "direct": true}));
    let why = cluster.wait_why(&cluster.run("mail", &[]), "no_handler");
    assert_has(text(&why["sentence"]), &["send_mail"]);

    // The only worker that has the handler leaves, and one without it stays.
    cluster.worker("w2", &[]);
    cluster.wait_workers(2);
    worker.term();
    worker.wait();
    let run = run_with(&cluster, "sum", json!({"a": 1, "b": 2}));
    assert_has(text(&cluster.wait_why(&run, "no_handler")["sentence"]), &["add"]);
    worker.restart();
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], 3);
}

#[test]
fn why_and_locks_name_the_holder_of_a_named_lock() {
    let cluster = Cluster::new();
    masters::<1>(&cluster);
    let _worker = joined(&cluster, "w1", &[]);
    let holder = Held::start(&cluster, "ledger", Lock::Named);
    cluster.jobs("- {name: rival, lock: ledger, run: {handler: noop}}");
    let why = cluster.wait_why(&cluster.run("rival", &[]), "lock");
    assert_has(text(&why["sentence"]), &["ledger", &holder.run]);
    let row = json!({"key": "ledger", "run": holder.run, "worker": "w1", "waiting": 1});
    cluster.wait_row(&["locks"], row);
}
