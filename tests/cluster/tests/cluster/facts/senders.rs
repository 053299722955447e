//! What the tests of events' sources share: sending across a failover, and reading what came of it.

use std::ops::Range;

use duely_harness::http::Response;
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use serde_json::Value;

use crate::api::caller::{Caller, column};

/// Two masters with these flags, the leader first.
pub fn two_masters(cluster: &Cluster, flags: &[&str]) -> [Node; 2] {
    let mut masters = ["m1", "m2"].map(|name| cluster.master(name, flags));
    masters[0].wait_ready();
    let leader = Caller::of(masters[1].wait_ready()).leader();
    masters.sort_by_key(|master| master.name() != leader);
    masters
}

/// Sends each number, as a sender does that repeats a call until it is taken, while the leader
/// dies. Then it sends each again, which must be known as a duplicate.
pub fn send_across_failover(
    leader: &Node,
    numbers: Range<u32>,
    send: impl Fn(u32) -> Response + Sync,
) {
    let until_taken = |number: u32| {
        eventually("a call to be taken", PATIENCE, || {
            let answer = send(number);
            assert!([200, 201, 502, 503].contains(&answer.status), "{answer:?}");
            if answer.status < 300 { Ok(answer) } else { Err(answer.body) }
        })
    };
    std::thread::scope(|scope| {
        for number in numbers.clone() {
            if number == numbers.end / 2 {
                scope.spawn(|| leader.kill9());
            }
            until_taken(number);
        }
    });
    for number in numbers {
        let again = until_taken(number);
        assert_eq!((again.status, &again.json()["duplicate"]), (200, &Value::Bool(true)));
    }
}

/// The inputs of the runs that a query of `/v1/runs` gives, which must be numbers, in order.
#[track_caller]
pub fn numbers(api: &Caller, query: &str) -> Vec<u32> {
    let runs = eventually("a list of runs", PATIENCE, || {
        let answer = api.get(&format!("/v1/runs?limit=10000&{query}"));
        if answer.status == 200 { Ok(answer.json()["runs"].clone()) } else { Err(answer.body) }
    });
    let inputs = column(&runs, "input");
    let mut numbers = Vec::from_iter(inputs.iter().map(|input| input.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// Waits until those runs have each of these numbers, and checks that none has come twice.
#[track_caller]
pub fn wait_once_each(api: &Caller, query: &str, expected: Range<u32>) {
    let found = eventually(&format!("{expected:?} with {query}"), PATIENCE, || {
        let found = numbers(api, query);
        let has_all = expected.clone().all(|number| found.binary_search(&number).is_ok());
        if has_all { Ok(found) } else { Err(format!("{found:?}")) }
    });
    assert_eq!(found, Vec::from_iter(expected));
}

/// The events that a query of `/v1/events` gives, the newest first.
#[track_caller]
pub fn events(api: &Caller, query: &str) -> Vec<Value> {
    let answer = api.get(&format!("/v1/events?limit=10000&{query}"));
    answer.json()["events"].as_array().cloned().unwrap_or_else(|| panic!("{answer:?}"))
}

/// The sentence of a namespace's finding with this cause, if its status has one.
pub fn finding(api: &Caller, namespace: &str, cause: &str) -> Option<String> {
    let health = api.get(&format!("/v1/health?namespace={namespace}")).json();
    let found = health["reasons"].as_array()?.iter().find(|reason| reason["cause"] == cause)?;
    found["message"].as_str().map(String::from)
}
