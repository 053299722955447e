//! Limits that adapt.

use duely_core::{Command, Refusal, Reply};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{LimitRange, SetLimitRequest};
use duely_proto::wire::{Ending, Grant, Outcome};

use crate::rig::{Rig, assert_has, set_limit};

fn adapt(rig: &mut Rig, value: Option<u32>, min: u32, max: u32) -> Result<Reply, Refusal> {
    let adaptive = Some(LimitRange { min, max });
    let request = SetLimitRequest { name: "api".into(), value, adaptive, ..<_>::default() };
    rig.ask(Command::SetLimit(request))
}

/// A backlog of a job with this action, under a limit that adapts from 2 to 20.
fn backlog(action: &str, value: u32) -> Rig {
    let mut rig = Rig::with(&format!("{{name: a, limit: api, run: {action}}}"));
    rig.join_as(1, 100, |worker| worker.handlers.push("shell".into()));
    rig.list_masters(&[]);
    adapt(&mut rig, Some(value), 2, 20).unwrap();
    rig.submit_many("a", 200);
    rig
}

fn round(rig: &mut Rig, most: usize) -> Vec<Grant> {
    rig.wait(10 * MILLI);
    rig.claim_up_to(1, most)
}

fn throttle(rig: &mut Rig, grant: &Grant) {
    rig.end_with(grant, Ending::Failed, Outcome { retry_after_us: SECOND, ..<_>::default() });
}

#[test]
fn it_falls_once_for_a_round_of_failures_across_a_failover_and_stops_at_its_min() {
    let mut rig = backlog("{handler: noop}", 16);
    let grants = round(&mut rig, 100);
    assert_eq!(grants.len(), 16);
    grants[..8].iter().for_each(|grant| throttle(&mut rig, grant));
    rig.fail_over(SECOND);
    grants[8..].iter().for_each(|grant| throttle(&mut rig, grant));
    let mut sizes = Vec::new();
    for _ in 0..7 {
        let grants = round(&mut rig, 100);
        sizes.push(grants.len());
        grants.iter().for_each(|grant| throttle(&mut rig, grant));
    }
    assert_eq!(sizes, [12, 9, 6, 4, 3, 2, 2]);
    round(&mut rig, 100);
    assert_has(&rig.explain("a").sentence, &["adapts from 2 to 20, is now 2"]);
}

#[test]
fn it_rises_by_one_a_round_to_its_max_but_only_while_it_is_in_use() {
    let mut rig = backlog("{handler: noop}", 17);
    let mut after_round = |running| {
        let grants = round(&mut rig, running);
        grants.iter().for_each(|grant| rig.end(grant, Ending::Succeeded));
        rig.limit_value("api").unwrap()
    };
    // As if the workers had only five slots.
    assert_eq!([5; 8].map(&mut after_round), [17; 8]);
    assert_eq!([100; 5].map(&mut after_round), [18, 19, 20, 20, 20]);
}

#[test]
fn only_throttling_and_timeouts_lower_it() {
    let (http, shell) = ("{http: {url: 'http://s/'}}", "{shell: x}");
    for (action, ending, error, exit_code, expected) in [
        (http, Ending::Failed, "HTTP 429 Too Many Requests", None, 6),
        (http, Ending::Failed, "HTTP 503 Service Unavailable: busy", None, 6),
        (http, Ending::Failed, "HTTP 500 Internal Server Error", None, 8),
        (shell, Ending::Failed, "", Some(75), 6),
        (shell, Ending::Failed, "HTTP 429", Some(1), 8),
        (shell, Ending::TimedOut, "", None, 6),
        (shell, Ending::Lost, "", None, 8),
    ] {
        let mut rig = backlog(action, 8);
        let grant = rig.claim(1).unwrap();
        rig.end_with(&grant, ending, Outcome { error: error.into(), exit_code, ..<_>::default() });
        assert_eq!(rig.limit_value("api"), Some(expected), "{action} {ending:?} {error}");
    }
}

#[test]
fn an_operator_changes_its_range_or_fixes_it() {
    let mut rig = backlog("{handler: noop}", 8);
    for (value, min, max, field) in
        [(None, 0, 5, "adaptive.min"), (None, 6, 5, "adaptive.max"), (Some(9), 1, 5, "value")]
    {
        assert_has(&adapt(&mut rig, value, min, max).unwrap_err().message, &[field]);
    }
    for (max, expected) in [(50, 8), (5, 5)] {
        adapt(&mut rig, None, 1, max).unwrap();
        assert_eq!(rig.limit_value("api"), Some(expected));
    }
    rig.ask(set_limit("api", 4)).unwrap();
    let grant = rig.claim(1).unwrap();
    throttle(&mut rig, &grant);
    assert_eq!(rig.limit_value("api"), Some(4));

    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    assert_has(&adapt(&mut rig, None, 1, 5).unwrap_err().message, &["old must be upgraded"]);
}
