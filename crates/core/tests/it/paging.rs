//! Pages give each run once, whatever happens between them.

use std::collections::BTreeSet;

use duely_core::{Command, RunCursor, list_steps};
use duely_proto::v1::{ListStepsRequest, RunFilter, RunState};
use duely_proto::{DEFAULT, RunId};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::rig::steps::returned;
use crate::rig::{Rig, sorted};

/// One page and the name of the next, by the steps that a master takes.
fn page(rig: &mut Rig, filter: &RunFilter, page: &str, limit: usize) -> (Vec<RunId>, String) {
    let ends = rig.ends();
    let state = rig.stored();
    let mut cursor = match page {
        "" => RunCursor::start(state, filter),
        page => RunCursor::parse(page).unwrap(),
    };
    let mut ids = Vec::new();
    loop {
        let (room, below) = (limit - ids.len(), cursor.history_below(filter).unwrap_or(RunId::MIN));
        let mut older = ends.iter().rev().filter(|it| {
            it.id < below.0 && state.finished_run_matches(filter, it.run.as_ref().unwrap())
        });
        let rows = Vec::from_iter(older.by_ref().take(room).cloned());
        let floor = older.next().map(|_| rows.last().map_or(below, |last| RunId(last.id)));
        let chosen = cursor.choose(state, (DEFAULT, filter), (rows, floor), room, rig.wall());
        for run in &chosen.runs {
            cursor.pass(run.id(), true);
            ids.push(run.id());
        }
        match cursor.then(chosen.rest) {
            Some(next) if chosen.rest.is_none() => cursor = next,
            next => return (ids, next.map(|next| next.to_string()).unwrap_or_default()),
        }
    }
}

/// Ends a run that is unfinished, and retries one that is not.
fn flip(rig: &mut Rig, run: RunId) {
    match rig.stored().has_run(run) {
        true => rig.cancel(run),
        false => drop(rig.retry(run).unwrap()),
    }
}

#[test]
fn every_run_comes_once_though_runs_end_and_are_retried_and_leaders_change() {
    for seed in 0..40 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut rig = Rig::with("[{name: a, run: {handler: x}}, {name: b, run: {handler: x}}]");
        let all =
            Vec::from_iter((0..24).map(|_| rig.submit(["a", "b"][rng.random_range(0..2)], &[])));
        all.iter().filter(|_| rng.random_bool(0.5)).for_each(|run| rig.cancel(*run));
        let filter = RunFilter { job: ["", "a"][seed as usize % 2].into(), ..<_>::default() };
        let wanted =
            all.iter().copied().filter(|id| filter.job.is_empty() || rig.run(*id).job == "a");
        let (wanted, mut seen, mut next) = (sorted(wanted), Vec::new(), String::new());
        loop {
            let (ids, rest) = page(&mut rig, &filter, &next, rng.random_range(1..6));
            seen.extend(ids);
            next = rest;
            if next.is_empty() {
                break;
            }
            for _ in 0..rng.random_range(0..6) {
                flip(&mut rig, all[rng.random_range(0..all.len())]);
            }
            rig.submit("a", &[]);
            if rng.random_bool(0.15) {
                rig.fail_over(0);
            }
        }
        assert_eq!(sorted(seen), wanted, "seed {seed}");
    }
}

#[test]
fn unfinished_runs_come_first_while_the_name_of_a_page_stays_short() {
    let mut rig = Rig::with("{name: a, run: {handler: x}}");
    let all = rig.submit_many("a", 2_400);
    let (finished, unfinished): (Vec<RunId>, Vec<RunId>) =
        all.iter().rev().partition(|id| id.0 % 2 == 0);
    let (namespace, runs) = (DEFAULT.into(), finished.clone());
    rig.ask(Command::CancelMany { namespace, runs, filter: String::new() }).unwrap();
    let (mut seen, mut next) = page(&mut rig, &<_>::default(), "", 700);
    while !next.is_empty() {
        assert!(next.len() < 2_100, "{}", next.len());
        let (ids, rest) = page(&mut rig, &<_>::default(), &next, 700);
        seen.extend(ids);
        next = rest;
    }
    assert_eq!((&seen[..1_000], seen[1_000]), (&unfinished[..1_000], finished[0]));
    assert_eq!(sorted(seen), all);

    let queued = RunFilter { states: vec![RunState::Queued.into()], ..<_>::default() };
    let (ids, next) = page(&mut rig, &queued, "", 1_100);
    assert_eq!([ids, page(&mut rig, &queued, &next, 1_100).0].concat(), unfinished);
    for bad in ["u5", "p", "p5", "p5.9.a", "p9.9.3", "p5..1-9", "pz."] {
        assert_eq!(RunCursor::parse(bad), None, "{bad}");
    }
}

#[test]
fn a_new_step_of_an_earlier_stage_does_not_bring_a_step_again() {
    let mut rig = Rig::for_steps(
        "{name: j, steps: [{name: x, run: {handler: flow}}, {name: y, run: {handler: flow}},
                           {name: z, run: {handler: flow}}]}",
    );
    let id = rig.submit("j", &[]).to_string();
    let first = rig.claim(1).unwrap();
    let mut request = ListStepsRequest { id, limit: 2, ..<_>::default() };
    let mut names = BTreeSet::new();
    for step in ["one", "two"] {
        let page = list_steps(rig.stored(), &request).unwrap();
        assert!(page.steps.into_iter().all(|step| names.insert(step.name)));
        request.page = page.next_page;
        rig.begin(&first, step, returned("1"));
    }
    assert_eq!(Vec::from_iter(names), ["x", "y", "z"]);
}
