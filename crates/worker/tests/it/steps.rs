//! Steps on a worker that consumes from Kafka, as its leader sees them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_harness::{PATIENCE, eventually};
use duely_proto::direct::{StepCode, step_report};
use duely_proto::wire::{Ending, Grant};
use duely_worker::{Context, Failure, FailureKind};

use crate::leader::Leader;
use crate::rig::{Rig, handler};

const HOUR: Duration = Duration::from_secs(3600);

/// The names of the steps that the leader has had.
fn reported(rig: &Rig) -> Vec<String> {
    rig.leader.script().steps.iter().map(|step| step.name.clone()).collect()
}

fn first_code(rig: &Rig) -> StepCode {
    match rig.leader.script().steps[0].kind.clone() {
        Some(step_report::Kind::Code(code)) => code,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_async_handler_never_sees_its_suspension() {
    let went_on = Arc::new(AtomicBool::new(false));
    let flag = went_on.clone();
    let swallow = move |context: Context, ()| {
        let flag = flag.clone();
        async move {
            let _ = context.sleep("nap", HOUR).await;
            flag.store(true, Relaxed);
            Ok(())
        }
    };
    let outcome = Rig::with(|_| {}, |it| it.handler("swallow", swallow)).run(handler("swallow"));
    assert_eq!(outcome.ending(), Ending::Suspended);
    assert_eq!(outcome.steps.unwrap().awaited, ["nap"]);
    assert!(!went_on.load(Relaxed));
}

#[test]
fn a_blocking_handler_that_swallows_its_suspension_runs_no_further_step() {
    fn swallow(context: Context, (): ()) -> Result<u32, Failure> {
        // A step's function may wait for futures of its own.
        let sum = context.run_blocking_step("add", || Ok(context.block_on(async { 1 + 2 })))?;
        let nap = context.block_on(context.sleep("nap", HOUR));
        let refund = context.run_blocking_step("refund", || Ok(()));
        context.log(format_args!("{:?}", [nap, refund].map(|it| it.map_err(|it| it.kind()))));
        Ok(sum)
    }
    let set = |settings: &mut duely_worker::Settings| settings.kill_grace = PATIENCE;
    let rig = Rig::with(set, |worker| worker.blocking_handler("swallow", swallow));
    assert_eq!(rig.run(handler("swallow")).ending(), Ending::Suspended);
    assert_eq!(rig.log(1), format!("{:?}\n", [Err::<(), _>(FailureKind::Stopped); 2]));
    assert_eq!(reported(&rig), ["add", "nap"]);
    assert_eq!(first_code(&rig).result, "3");
}

#[test]
fn a_joined_branch_is_not_suspended_between_its_steps() {
    async fn joined(context: Context, (): ()) -> Result<(), Failure> {
        let work = async {
            context.run_step("a", || async { Ok(()) }).await?;
            std::thread::sleep(Duration::from_millis(50));
            context.run_step("b", || async { Ok(()) }).await
        };
        tokio::try_join!(context.sleep("nap", HOUR), work).map(drop)
    }
    let blocking = |context: Context, ()| context.block_on(joined(context.clone(), ()));
    let rig =
        Rig::with(|_| {}, |it| it.handler("async", joined).blocking_handler("sync", blocking));
    for name in ["async", "sync"] {
        assert_eq!(rig.run(handler(name)).ending(), Ending::Suspended);
    }
    assert_eq!(reported(&rig), ["nap", "a", "b", "nap", "a", "b"]);
}

#[test]
fn a_result_that_comes_after_a_cancel_is_still_reported_and_masked() {
    async fn slow(context: Context, (): ()) -> Result<String, Failure> {
        let work = || async {
            context.log("working");
            context.cancelled().await;
            Ok(format!("{} {}", context.step_key().unwrap(), context.secret("PIN").unwrap()))
        };
        context.run_step("slow", work).await
    }
    let rig = Rig::with(|it| it.kill_grace = PATIENCE, |worker| worker.handler("slow", slow));
    let run = rig.start(Grant { secrets: vec!["PIN".into()], ..handler("slow") });
    eventually("the step to run", PATIENCE, || rig.log_so_far(run).0 == "working\n");
    rig.kill(run);
    let outcome = rig.outcome(run);
    assert_eq!((outcome.ending(), outcome.steps.is_some()), (Ending::Killed, true));
    assert_eq!(first_code(&rig).result, r#""key-1:slow ***""#);
}

#[test]
fn a_step_does_not_run_under_an_older_leader_or_with_its_records_unread() {
    async fn charge(context: Context, (): ()) -> Result<(), Failure> {
        // Neither is an error of the step, which a handler could catch.
        let _ = context.run_step("charge", || async { Ok(()) }).await;
        Ok(())
    }
    let mut rig = Rig::with(|_| {}, |worker| worker.handler("charge", charge));
    let unread = rig.error(Grant { has_steps: true, ..handler("charge") });
    assert_eq!(unread, "cannot read the task's steps: the attempt has ended");
    assert!(reported(&rig).is_empty());

    let old = Leader::default();
    old.script().is_old = true;
    rig.elect(old);
    assert!(rig.error(handler("charge")).ends_with("upgrade the masters"));
    assert!(reported(&rig).is_empty());
}
