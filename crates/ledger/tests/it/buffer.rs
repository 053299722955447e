//! The bounds on what a ledger holds.

use duely_ledger::{Config, Effect, Input, Ledger};
use duely_proto::limits;
use duely_proto::wire::{Answers, Grant, Offer, Outcome, Ticket, ToWorker, Welcome, to_worker};

fn link(kind: to_worker::Kind) -> Input {
    Input::Link(ToWorker { kind: Some(kind) })
}

fn linked() -> Ledger {
    let mut ledger = Ledger::new(Config { slots: 1, buffer: 3, ..Config::default() });
    ledger.step(0, Input::LeaseAlive { sent: 0 });
    ledger.step(0, link(to_worker::Kind::Welcome(Welcome::default())));
    ledger.flush(0);
    ledger
}

#[test]
fn room_comes_back_as_events_are_claimed() {
    let mut ledger = linked();
    for offset in 0..3 {
        let ticket = Some(Ticket { epoch: 1, number: offset });
        ledger.step(0, Input::Dispatch { partition: 0, offset, ticket, transit_us: 0 });
    }
    assert_eq!(ledger.room(), 0);
    ledger.flush(0);
    assert_eq!((ledger.room(), ledger.load().asked), (1, 1));
}

#[test]
fn claiming_stops_before_unconfirmed_results_fill_the_memory() {
    let mut ledger = linked();
    let ran = (1..2000).take_while(|&claim| {
        ledger.step(0, link(to_worker::Kind::Offer(Offer { count: 1, fast: 0 })));
        let grants = vec![Grant { claim, ..Grant::default() }];
        ledger.step(0, link(to_worker::Kind::Answers(Answers { grants, ..Answers::default() })));
        let outcome = Outcome { result: "1".repeat(limits::VALUE), ..Outcome::default() };
        ledger.step(0, Input::Ended { claim, outcome });
        ledger.flush(0).iter().any(|effect| matches!(effect, Effect::Start(_)))
    });
    assert!((1000..=1024).contains(&ran.count()));
}
