//! Limits by key, and turns.

use duely_core::Command;
use duely_proto::time::SECOND;
use duely_proto::v1;
use duely_proto::wire::Grant;

use crate::rig::{Rig, jobs_of, sorted};

fn with_runs(fields: &str, slots: u32, customers: &str) -> Rig {
    let job = format!("{{name: j, run: {{handler: noop}}, required_params: [c], {fields}}}");
    let mut rig = Rig::for_facts(&job, slots);
    for customer in customers.chars() {
        rig.submit("j", &[("c", &customer.to_string())]);
    }
    rig
}

fn customers(grants: &[Grant]) -> String {
    grants.iter().map(|grant| grant.params["c"].as_str()).collect()
}

fn started(rig: &mut Rig) -> String {
    sorted(customers(&rig.claim_all(1)).chars()).into_iter().collect()
}

#[test]
fn each_key_has_its_own_concurrency_and_an_override_outlives_a_failover() {
    let mut rig = with_runs("concurrency: {limit: 1, key: '{c}'}", 9, "aaaabb");
    assert_eq!(started(&mut rig), "ab");
    let limit = Some(v1::KeyLimit { key: "a".into(), concurrency: Some(3), rate: None });
    let request = v1::SetKeyLimitRequest { job: "j".into(), limit, ..<_>::default() };
    rig.ask(Command::SetKeyLimit(request)).unwrap();
    rig.fail_over(SECOND);
    assert_eq!(started(&mut rig), "aa");
}

#[test]
fn each_key_has_its_own_rate_which_a_failover_does_not_refill() {
    let mut rig = with_runs("rate: {limit: 6/m, key: '{c}'}", 9, "aab");
    assert_eq!(started(&mut rig), "ab");
    rig.fail_over(SECOND);
    assert_eq!(started(&mut rig), "");
    rig.wait(10 * SECOND);
    assert_eq!(started(&mut rig), "a");
}

#[test]
fn a_key_is_forgotten_when_its_last_task_starts_after_the_rate_was_removed() {
    let mut rig = with_runs("rate: {limit: 6/m, key: '{c}'}", 9, "a");
    rig.apply("{name: j, run: {handler: noop}, required_params: [c]}");
    assert_eq!(customers(&rig.run_all(1)), "a");
    rig.wait(20 * SECOND);
    assert_eq!(rig.keys("j"), []);
}

#[test]
fn fair_keys_take_turns_for_one_slot() {
    let mut rig = with_runs("fair: '{c}'", 1, "aaaabbcc");
    let order = customers(&rig.run_all(1));
    let rounds = [&order[..3], &order[3..6]].map(|round| sorted(round.chars()));
    assert_eq!(rounds, [['a', 'b', 'c']; 2], "{order}");
}

#[test]
fn a_shared_limit_serves_jobs_in_turn() {
    let mut rig = Rig::for_facts("{name: other, run: {handler: noop}}", 9);
    rig.ask(crate::rig::set_limit("db", 1)).unwrap();
    rig.apply(
        "jobs: [{name: a, run: {handler: noop}, limit: db}, {name: b, run: {handler: noop}, limit: db}]",
    );
    rig.submit_many("a", 6);
    rig.submit_many("b", 2);
    let grants = rig.run_all(1);
    assert_eq!(jobs_of(&grants)[5..], ["a"; 3], "{:?}", jobs_of(&grants));
}
