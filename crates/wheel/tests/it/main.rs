//! The wheel against a sorted map, and at the edges of its slots.

use std::collections::BTreeMap;

use duely_wheel::Wheel;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const YEAR: i64 = 365 * 24 * HOUR;
const START: i64 = 500_000 * HOUR;

#[derive(Clone, Debug)]
enum Op {
    Insert(i64),
    InsertAgain,
    Cancel(usize),
    Step(i64),
    Pop(usize),
    Sleep,
}

fn distance() -> impl Strategy<Value = i64> {
    let unit = prop::sample::select(vec![1, 1000, SECOND, 17 * SECOND, MINUTE, HOUR, YEAR]);
    (unit, -10..70i64, -1..=1i64).prop_map(|(unit, count, nudge)| unit * count + nudge)
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        8 => distance().prop_map(Op::Insert),
        2 => Just(Op::InsertAgain),
        3 => any::<usize>().prop_map(Op::Cancel),
        1 => distance().prop_map(Op::Step),
        1 => distance().prop_map(|by| Op::Step(-by)),
        3 => (1..6usize).prop_map(Op::Pop),
        4 => Just(Op::Sleep),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn behaves_as_a_sorted_map(offset in distance(), ops in prop::collection::vec(op(), 0..300)) {
        let mut now = START + offset;
        let mut wheel = Wheel::new(now);
        let mut model = BTreeMap::new();
        let mut handles = Vec::new();
        let mut at = now;
        for op in ops {
            let mut pops = 0;
            match op {
                Op::Insert(_) | Op::InsertAgain => {
                    if let Op::Insert(distance) = op {
                        at = now + distance;
                    }
                    let id = handles.len();
                    handles.push((wheel.insert(at, id), at));
                    model.insert((at, id), id);
                }
                Op::Cancel(_) if handles.is_empty() => {}
                Op::Cancel(pick) => {
                    let id = pick % handles.len();
                    let (handle, at) = handles[id];
                    prop_assert_eq!(wheel.cancel(handle), model.remove(&(at, id)));
                }
                Op::Step(by) => now += by,
                Op::Pop(count) => pops = count,
                Op::Sleep => (now, pops) = (wheel.next_wake().map_or(now, |at| at.max(now)), 1),
            }
            for _ in 0..pops {
                let due = model.first_entry().filter(|first| first.key().0 <= now);
                let due = due.map(|first| first.remove_entry().0);
                prop_assert_eq!(wheel.pop_due(now), due);
                prop_assert!(due.is_some() || wheel.next_wake().is_none_or(|at| at > now));
            }
            prop_assert_eq!(wheel.len(), model.len());
            prop_assert_eq!(wheel.next_wake().is_some(), !model.is_empty());
            prop_assert!(wheel.next_wake() <= model.keys().next().map(|key| key.0));
        }
        let rest: Vec<_> = std::iter::from_fn(|| wheel.pop_due(i64::MAX)).collect();
        prop_assert_eq!(rest, model.into_keys().collect::<Vec<_>>());
    }
}

#[test]
fn fires_at_the_microsecond_around_every_boundary_with_few_wakes() {
    let seconds = [1, 2, 3, 60, 941, 942, 999, 1000, 1001, 1002, 1003, 3600, 4560, 4602];
    let hours = [2, 23, 24, 25, 26, 9000];
    let edges = seconds.map(|n| n * SECOND).into_iter().chain(hours.map(|n| n * HOUR));
    for at in edges.flat_map(|edge| [-1, 0, 1].map(|nudge| START + edge + nudge)) {
        for start in [START - 1002 * SECOND, START - 1, START, START + 1] {
            let mut wheel = Wheel::new(start);
            wheel.insert(at, ());
            let mut wakes = 0;
            while let Some(now) = wheel.next_wake() {
                wakes += 1;
                assert!(wakes <= 5, "{wakes} wakes for one entry at {at}, from {start}");
                assert_eq!(wheel.pop_due(now), (now == at).then_some((at, ())));
            }
            assert!(wheel.is_empty());
        }
    }
}

#[test]
fn a_stale_handle_leaves_the_entry_that_took_its_place() {
    let mut wheel = Wheel::new(START);
    let old = wheel.insert(START, "old");
    assert_eq!(wheel.pop_due(START), Some((START, "old")));
    let new = wheel.insert(START + HOUR, "new");
    assert_eq!(wheel.cancel(old), None);
    assert_eq!(wheel.cancel(new), Some("new"));
    assert_eq!(wheel.next_wake(), None);
}

#[test]
fn keeps_insertion_order_through_a_half_finished_cascade() {
    let due = START + 2 * HOUR;
    let mut wheel = Wheel::new(START);
    let mut count = 0;
    while count == 0 || wheel.next_wake() < Some(due) {
        for _ in 0..if count == 0 { 5000 } else { 3 } {
            wheel.insert(due, count);
            count += 1;
        }
        assert_eq!(wheel.pop_due(wheel.next_wake().unwrap()), None);
    }
    assert!(std::iter::from_fn(|| wheel.pop_due(due)).map(|(_, n)| n).eq(0..count));
}

#[test]
fn takes_the_extremes_of_time() {
    let mut wheel = Wheel::new(START);
    for at in [i64::MAX, 0, i64::MIN] {
        wheel.insert(at, ());
    }
    assert_eq!(wheel.pop_due(i64::MIN), Some((i64::MIN, ())));
    assert_eq!(wheel.pop_due(i64::MAX - 1), Some((0, ())));
    assert_eq!(wheel.pop_due(i64::MAX - 1), None);
    assert_eq!(wheel.pop_due(i64::MAX), Some((i64::MAX, ())));
}
