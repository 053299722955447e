//! Opening streams, and giving them up.

use std::collections::BTreeSet;

use duely_ledger::{DirectConfig, DirectEffect, DirectInput, DirectLedger};
use duely_proto::direct::{ServerMessage, ToWorker, Welcome, server_message};
use duely_proto::time::MILLI;

use super::transcript::{check, check_from_start};

#[test]
fn claims_wait_for_the_welcome() {
    let transcript = "
        +0
        < open 1
        +5000 ack
        > welcome
        < beat 12
        < claim 13";
    check_from_start(transcript);
}

#[test]
fn a_welcome_brings_the_reports_and_open_claims_again() {
    let transcript = "
        > start 3; ended 3
        < start 3
        < report 5: 3 Succeeded
        < claim 6
        > frozen 1000; closed
        < open 2
        < beat 7 open=[4, 6] started=[3]
        > start 4 stream=1; closed stream=1
        > welcome
        < beat 8 open=[4, 6] started=[3]
        < report 5: 3 Succeeded
        < claim 4
        < claim 6";
    check(2, 0, transcript);
}

#[test]
fn a_silent_stream_is_replaced() {
    let transcript = "
        +1199
        +1
        < close
        < open 2";
    check(1, 0, transcript);
}

#[test]
fn a_refusal_ends_a_worker_that_was_never_welcomed() {
    let transcript = "
        +0
        < open 1
        > closed refused
        < refused
        +5000";
    check_from_start(transcript);
}

#[test]
fn a_refusal_after_a_welcome_is_only_tried_again() {
    let transcript = "
        > closed refused
        +50
        < open 2";
    check(1, 0, transcript);
}

/// The waits of a worker whose streams all fail at once.
fn waits(seed: u64, is_welcomed: bool) -> Vec<i64> {
    let mut ledger = DirectLedger::new(DirectConfig { seed, ..DirectConfig::default() });
    let mut now = 0;
    let wait = |stream| {
        assert_eq!(ledger.flush(now, now)[0], DirectEffect::Open { stream });
        if is_welcomed {
            let kind = Some(server_message::Kind::Welcome(Welcome::default()));
            let message = ToWorker { messages: vec![ServerMessage { kind }] };
            ledger.step(now, DirectInput::Received { stream, message });
        }
        ledger.step(now, DirectInput::Closed { stream, refused: false });
        let closed = std::mem::replace(&mut now, ledger.next_wake());
        now - closed
    };
    (1..=1000).map(wait).collect()
}

#[test]
fn however_many_leaders_welcome_it_and_go_it_waits_200_ms_at_most() {
    let longest = waits(1, true).into_iter().max().unwrap();
    assert!((100 * MILLI..=200 * MILLI).contains(&longest), "{longest}");
}

#[test]
fn the_waits_between_streams_are_random_below_a_limit_that_doubles() {
    let workers: Vec<Vec<i64>> = (0..100).map(|seed| waits(seed, false)).collect();
    for (turn, limit) in [(0, 50), (1, 100), (4, 800), (5, 1000), (999, 1000)] {
        let waits: BTreeSet<i64> = workers.iter().map(|waits| waits[turn]).collect();
        assert!(waits.len() > 90, "workers wait alike at turn {turn}");
        let longest = *waits.last().unwrap();
        assert!((limit * MILLI / 2..=limit * MILLI).contains(&longest), "{longest} at turn {turn}");
    }
}
