//! One attempt's timeout, stall and grace.

use duely_ledger::{AttemptTimers, Config, Input, Ledger};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, Grant};

/// Plays inputs, each at its millisecond, and tells all that follows. The worker was last heard at
/// 0, the job's `lost_after` is 60 s, and the grace is 3 s. The handler never ends by itself.
fn transcript(timeout_ms: i64, stall_ms: i64, inputs: &[(i64, &str)]) -> String {
    let mut ledger = Ledger::new(Config::default());
    ledger.step(0, Input::LeaseAlive { sent: 0 });
    let grant = Grant {
        timeout_us: timeout_ms * MILLI,
        stall_timeout_us: stall_ms * MILLI,
        lost_after_us: 60 * SECOND,
        ..Grant::default()
    };
    let (mut timers, mut active, mut told) = (AttemptTimers::new(&grant, 3 * SECOND), 0, vec![]);
    for &(ms, input) in inputs.iter().chain(&[(1_000_000, "end")]) {
        let now = ms * MILLI;
        while let Some(wake) = timers.next_wake(active).filter(|wake| *wake <= now) {
            assert_eq!(timers.poll(wake - 1, active), None);
            told.push(format!("{} {:?}", wake / MILLI, timers.poll(wake, active).unwrap()));
        }
        match input {
            "start" if timers.start(now, ledger.liveness()) => {}
            "start" => told.push(format!("{ms} refused")),
            "output" => active = now,
            "idle" => timers.set_idle(now, Some(80 * MILLI)),
            "busy" => timers.set_idle(now, None),
            "returned" => timers.lift_limits(),
            "end" => told.extend(timers.ending().map(|ending| format!("ends {ending:?}"))),
            stop => timers.stop(now, Ending::from_str_name(&format!("ENDING_{stop}")).unwrap()),
        }
    }
    told.join("; ")
}

#[test]
fn an_attempt_with_no_limit_runs_on() {
    assert_eq!(transcript(0, 0, &[(0, "start")]), "");
}

#[test]
fn a_timeout_counts_from_the_start_whatever_the_output() {
    assert_eq!(
        transcript(1000, 0, &[(500, "start"), (1400, "output")]),
        "1500 Stop; 4500 Kill; 6500 Abandon; ends TimedOut"
    );
}

#[test]
fn idle_time_does_not_count_towards_the_timeout() {
    let inputs = [(0, "start"), (400, "idle"), (900, "idle"), (5400, "busy"), (5500, "busy")];
    assert_eq!(transcript(1000, 0, &inputs), "6000 Stop; 9000 Kill; 11000 Abandon; ends TimedOut");
}

#[test]
fn a_suspension_is_due_a_linger_after_the_handler_became_idle_unless_it_was_stopped() {
    let mut timers = AttemptTimers::new(&Grant::default(), SECOND);
    assert_eq!(timers.suspend_at(), None);
    timers.set_idle(100, Some(10));
    timers.set_idle(105, Some(80));
    assert_eq!(timers.suspend_at(), Some(180));
    timers.stop(110, Ending::Killed);
    assert_eq!(timers.suspend_at(), None);
}

#[test]
fn a_handler_that_has_returned_neither_times_out_nor_stalls() {
    assert_eq!(transcript(1000, 500, &[(0, "start"), (400, "returned")]), "");
}

#[test]
fn output_puts_a_stall_off_and_a_timeout_wins_a_tie() {
    let inputs = [(100, "start"), (900, "output")];
    assert_eq!(transcript(0, 1000, &inputs), "1900 Stop; 4900 Kill; 6900 Abandon; ends Stalled");
    assert!(transcript(1800, 1000, &inputs).ends_with("6900 Abandon; ends TimedOut"));
}

#[test]
fn the_first_stop_names_the_ending_and_a_later_one_only_shortens_the_grace() {
    let after_cancel =
        |second| transcript(500, 0, &[(0, "start"), (100, "KILLED"), (1000, second)]);
    assert_eq!(after_cancel("INTERRUPTED"), "3100 Kill; 5100 Abandon; ends Killed");
    assert_eq!(after_cancel("LOST"), "1100 Kill; 3100 Abandon; ends Killed");
}

#[test]
fn a_broken_limit_leaves_almost_no_grace() {
    let inputs = [(0, "start"), (50, "FAILED")];
    assert_eq!(transcript(0, 0, &inputs), "150 Kill; 2150 Abandon; ends Failed");
}

#[test]
fn an_attempt_that_never_started_is_handed_back_unless_it_was_cancelled() {
    let stopped = |why| transcript(0, 0, &[(0, why), (1, "start")]);
    assert_eq!(stopped("INTERRUPTED"), "1 refused; 3000 Kill; 5000 Abandon; ends HandedBack");
    assert!(stopped("KILLED").ends_with("ends Killed"));
    assert_eq!(transcript(0, 0, &[(57_999, "start")]), "");
    let frozen = transcript(0, 0, &[(58_000, "start")]);
    assert_eq!(frozen, "58000 refused; 58100 Kill; 60100 Abandon; ends HandedBack");
}
