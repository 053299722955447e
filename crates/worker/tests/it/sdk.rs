//! Rust handlers.

use std::sync::mpsc;
use std::time::Duration;

use duely_harness::{PATIENCE, eventually};
use duely_proto::time::MILLI;
use duely_proto::wire::{Ending, Grant, Phase};
use duely_worker::{Context, Failure, Worker};
use serde::Deserialize;

use crate::leader::Leader;
use crate::rig::{Rig, handler, in_phase, mapping};

#[derive(Deserialize)]
struct Sum {
    terms: Vec<u32>,
}

fn with_input(name: &str, input: &str) -> Grant {
    Grant { input: input.into(), ..handler(name) }
}

#[test]
fn input_and_result_are_typed() {
    let rig = Rig::with(
        |_| {},
        |worker| {
            worker
                .handler("sum", |_, sum: Sum| async move { Ok(sum.terms.iter().sum::<u32>()) })
                .blocking_handler("shout", |_, text: String| Ok(text.to_uppercase()))
        },
    );
    assert_eq!(rig.result(with_input("sum", r#"{"terms": [1, 2]}"#)), "3");
    assert_eq!(rig.result(with_input("shout", "not json")), r#""NOT JSON""#);
    assert_eq!(rig.result(with_input("noop", "anything")), "");
    let wrong = rig.run(with_input("sum", "{}"));
    assert!(wrong.no_retry && wrong.error.contains("missing field `terms`"), "{wrong:?}");
    let handlers = rig.leader.script().hellos[0].worker.clone().unwrap().handlers;
    assert_eq!(handlers, ["shell", "exec", "http", "handler:shout", "handler:sum", "handler:noop"]);
}

#[test]
fn the_context_carries_state_checkpoints_secrets_and_logs() {
    async fn count(context: Context, fail: bool) -> Result<u32, Failure> {
        let next = context.state()?.unwrap_or(0) + context.checkpoint()?.unwrap_or(0);
        context.set_state(&next)?;
        context.save_checkpoint(&next)?;
        let secret = context.secret("PIN").unwrap_or_default();
        context.log(format_args!("{} {} {secret}", context.run_id(), context.task_key()));
        match fail {
            true => Err(Failure::new(format!("bad {secret}")).retry_after(Duration::from_secs(2))),
            false => Ok(next),
        }
    }
    let rig = Rig::with(|_| {}, |worker| worker.handler("count", count));
    let grant = |fail| Grant {
        state: Some("10".into()),
        checkpoint: "5".into(),
        secrets: vec!["PIN".into()],
        ..with_input("count", fail)
    };
    let good = rig.run(grant("false"));
    assert_eq!((good.state.unwrap(), rig.log(1)), ("15".into(), "r-1 key-1 ***\n".into()));
    let bad = rig.run(grant("true"));
    assert_eq!((&*bad.error, bad.retry_after_us, bad.no_retry), ("bad ***", 2_000_000, false));
    assert_eq!((bad.state, bad.checkpoint), (None, Some("15".into())));
}

#[test]
fn a_panic_or_a_hang_harms_only_its_attempt() {
    let (_keep, never) = mpsc::sync_channel::<()>(0);
    let never = std::sync::Mutex::new(never);
    let hang = std::sync::Arc::new(move || Ok(never.lock().unwrap().recv().is_ok()));
    let (blocking, hogging) = (hang.clone(), hang);
    let rig = Rig::with(
        |settings| settings.slots = 1,
        |worker| {
            worker
                .handler("panics", |_, n: usize| async move { Ok([0][n]) })
                .blocking_handler("panics-blocking", |_, n: usize| Ok([0][n]))
                .handler("waits", |_, ()| std::future::pending::<Result<(), Failure>>())
                .blocking_handler("blocks", move |_, ()| blocking())
                .handler("hogs", move |_, ()| std::future::ready(hogging()))
                .handler("sleeps", |_, ()| async {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    Ok("awake")
                })
        },
    );
    for name in ["panics", "panics-blocking"] {
        assert!(rig.error(with_input(name, "1")).starts_with("the handler panicked: index out of"));
    }
    for name in ["waits", "blocks", "hogs"] {
        let outcome = rig.run(Grant { timeout_us: 50 * MILLI, ..handler(name) });
        assert_eq!(outcome.ending(), Ending::TimedOut, "{name}");
    }
    assert_eq!(rig.result(handler("sleeps")), r#""awake""#);
}

#[test]
fn a_cancelled_handler_can_clean_up_but_not_succeed() {
    let rig = Rig::with(
        |settings| settings.kill_grace = PATIENCE,
        |worker| {
            worker.handler("patient", |context: Context, ()| async move {
                context.log("waiting");
                context.cancelled().await;
                context.log(context.is_cancelled());
                Ok(())
            })
        },
    );
    let run = rig.start(handler("patient"));
    eventually("the start", PATIENCE, || !rig.log_so_far(run).0.is_empty());
    rig.kill(run);
    assert_eq!((rig.outcome(run).ending(), &*rig.log(run)), (Ending::Killed, "waiting\ntrue\n"));
}

fn squares(worker: Worker) -> Worker {
    worker
        .split("squares", |context, count: u32| async move {
            for n in 0..count {
                context.emit(n).await?;
            }
            Ok(())
        })
        .handler("squares", |_, batch: Vec<u32>| async move {
            Ok(batch.iter().map(|n| n * n).collect::<Vec<_>>())
        })
        .reduce("squares", |context| async move {
            let (mut outcomes, mut results) = (context.outcomes(), Vec::new());
            while let Some(outcome) = outcomes.next::<u32, u32>().await? {
                results.push((outcome.item, outcome.succeeded(), outcome.result));
                context.log("read one");
            }
            Ok(results)
        })
}

#[test]
fn a_split_emits_items_from_either_kind_of_handler() {
    let rig = Rig::with(
        |_| {},
        |worker| {
            squares(worker)
                .blocking_handler("one", |context, ()| context.block_on(context.emit("a")))
        },
    );
    assert_eq!(rig.run(in_phase(Phase::Split, with_input("squares", "2001"))).items, 2001);
    assert_eq!(rig.items(1)[1].items, ["2000"]);
    assert_eq!(rig.run(in_phase(Phase::Split, handler("one"))).items, 1);
    assert_eq!(rig.error(handler("one")), "only the split of a map job emits items");
}

#[test]
fn a_map_and_a_reduce_resume_their_reads_from_the_next_leader() {
    let outcomes = concat!(
        "{\"item\":1,\"state\":\"succeeded\",\"result\":1}\n",
        "{\"item\":2,\"state\":\"failed\",\"result\":null}\n",
        "{\"item\":3,\"state\":\"succeeded\",\"result\":9}\n",
    );
    let load = |leader: &Leader, reads_hang| {
        let mut script = leader.script();
        script.items = (0..10).map(|n| n.to_string()).collect();
        (script.outcomes, script.reads_hang) = (outcomes.into(), reads_hang);
    };
    let mut rig = Rig::with(|_| {}, squares);
    load(&rig.leader, true);
    let map = rig.start(mapping(2, 4, handler("squares")));
    let reduce = rig.start(in_phase(Phase::Reduce, handler("squares")));
    eventually("both reads to begin", PATIENCE, || {
        !rig.log_so_far(reduce).0.is_empty() && rig.leader.script().reads >= 2
    });
    let next = Leader::default();
    load(&next, false);
    rig.elect(next);
    assert_eq!(rig.outcome(map).result, "[4,9,16,25]");
    assert_eq!(rig.outcome(reduce).result, "[[1,true,1],[2,false,null],[3,true,9]]");
}

#[test]
fn a_name_given_twice_stops_the_worker_from_starting() {
    let mut rig = Rig::with(|_| {}, |worker| worker.handler("noop", |_, ()| async { Ok(()) }));
    assert_eq!(rig.exit().unwrap_err().to_string(), "there already is a handler called \"noop\"");
}
