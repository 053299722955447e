//! The test kit, and through it, each kind of step.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_worker::testing::{TestKit, TestRun};
use duely_worker::{Approval, Child, Context, Failure, FailureKind, First, Retry, Winner};
use serde::Serialize;

const HOUR: Duration = Duration::from_secs(3600);

/// Starts the handler, replaying after every step. It can call the jobs `double` and `patient`.
async fn start<O, F>(handler: impl Fn(Context) -> F + Send + Sync + 'static) -> TestRun
where
    O: Serialize,
    F: Future<Output = Result<O, Failure>> + Send + 'static,
{
    let kit = TestKit::new(|worker| {
        worker
            .handler("main", move |context, ()| handler(context))
            .blocking_handler("double", |context, n: u32| {
                context.run_blocking_step("double", || n.checked_mul(2).ok_or(Failure::new("big")))
            })
            .handler(
                "patient",
                |it: Context, ()| async move { it.wait_for::<u32>("go", None).await },
            )
    });
    kit.replay_after_every_step().start("main", &()).await
}

fn kind<T>(result: Result<T, Failure>) -> String {
    format!("{:?}", result.err().map(|failure| failure.kind()))
}

#[tokio::test]
async fn a_side_effect_outside_a_step_repeats_and_one_inside_does_not() {
    static COUNTS: [AtomicU32; 2] = [AtomicU32::new(0), AtomicU32::new(0)];
    let run = start(|context| async move {
        COUNTS[0].fetch_add(1, Relaxed);
        for _ in 0..2 {
            context.run_step("count", || async { Ok(COUNTS[1].fetch_add(1, Relaxed)) }).await?;
        }
        Ok(())
    });
    assert_eq!(run.await.steps(), ["count", "count#2"]);
    assert_eq!(COUNTS.each_ref().map(|count| count.load(Relaxed)), [4, 2]);
}

#[tokio::test]
#[should_panic(expected = "a replay did not reach step \"try-1\"")]
async fn a_name_that_changes_between_replays_is_found() {
    start(|context| async move {
        context.run_step(&format!("try-{}", context.attempt_number()), || async { Ok(()) }).await
    })
    .await;
}

#[tokio::test]
#[should_panic(expected = "it returned `2`, but its replay gave `3`")]
async fn a_result_that_changes_between_replays_is_found() {
    start(|context| async move {
        context.run_step("a", || async { Ok(()) }).await?;
        Ok(context.attempt_number())
    })
    .await;
}

#[tokio::test]
async fn time_is_skipped_and_a_late_signal_stays_for_the_next_wait() {
    let run = start(|context| async move {
        let timed_out = kind(context.wait_for::<u32>("paid", HOUR).await);
        context.sleep("nap", 2 * HOUR).await?;
        Ok((timed_out, context.wait_for::<u32>("paid", None).await?))
    });
    let run = run.await;
    run.skip(HOUR - Duration::from_secs(1)).await;
    assert_eq!(run.waits_for(), ["paid"]);
    run.skip(HOUR).await;
    run.signal("paid", &5).await;
    assert_eq!(run.waits_for(), ["nap"]);
    assert_eq!(run.result::<(String, u32)>().await.unwrap(), ("Some(TimedOut)".into(), 5));
    assert_eq!(run.elapsed(), 3 * HOUR);
}

#[tokio::test]
async fn a_step_has_its_own_retries_and_the_runs_retry_repeats_only_the_uncaught_step() {
    let tries = Arc::new(AtomicU32::new(0));
    let run = start(move |context| {
        let tries = tries.clone();
        async move {
            let flaky = || async {
                match tries.fetch_add(1, Relaxed) {
                    0..4 => Err(Failure::new("no answer")),
                    tries => Ok(tries),
                }
            };
            let first =
                context.run_step("first", || async { Ok(context.attempt_number()) }).await?;
            let retry = Retry::attempts(3).backoff(HOUR).max_backoff(2 * HOUR);
            Ok([first, context.run_step_with("flaky", retry, flaky).await?])
        }
    });
    let run = run.await;
    let failure = run.result::<[u32; 2]>().await.unwrap_err();
    assert!(failure.to_string().contains("no answer") && run.log().contains("no answer"));
    assert_eq!(run.elapsed(), 3 * HOUR);
    run.retry().await;
    assert_eq!(run.result::<[u32; 2]>().await.unwrap(), [1, 4]);
}

#[tokio::test]
async fn approvers_are_counted_once_each_and_one_rejection_is_final() {
    let run = start(|context| async move {
        let approvers = context.approval("release", Approval::new().count(2), None).await?;
        let names: Vec<String> = approvers.into_iter().map(|approver| approver.by).collect();
        Ok((names.join(" "), kind(context.approval("refund", Approval::new(), HOUR).await)))
    });
    let run = run.await;
    for by in ["ops", "ops", "finance"] {
        run.approve("release", by, "").await;
    }
    run.reject("refund", "finance", "too much").await;
    assert_eq!(run.result::<[String; 2]>().await.unwrap(), ["ops finance", "Some(Rejected)"]);
}

#[tokio::test]
async fn children_give_their_results_or_their_errors() {
    let run = start(|context| async move {
        let one: u32 = context.call("one", "double", 1).await?;
        let many: Vec<u32> = context.call_many("many", "double", [2, 3]).await?;
        let slow = Child::of("patient").timeout(HOUR);
        let errors = [
            kind(context.call_many::<u32>("big", "double", [1, u32::MAX]).await),
            kind(context.start_with("lost", Child::of("unknown").detached()).await),
            kind(context.call_with::<u32>("slow", slow).await),
        ];
        Ok(format!("{one} {many:?} {}", errors.join(" ")))
    });
    let run = run.await;
    let result = run.result::<String>().await.unwrap();
    assert_eq!(result, "2 [4, 6] Some(Child) Some(Child) Some(TimedOut)");
    assert_eq!(run.child("slow").result::<u32>().await.unwrap_err().kind(), FailureKind::Cancelled);
}

#[tokio::test]
async fn the_first_of_several_waits_wins_and_a_child_that_loses_goes_on() {
    let run = start(|context| async move {
        let (child, mut seen) = (context.start("work", "patient", ()).await?, Vec::new());
        loop {
            match context.first("next", First::new().signal("poke").child(&child), None).await? {
                Winner::Signal { name, data } => seen.push((name, data.read::<u32>()?)),
                Winner::Child { step, result } => {
                    seen.push((step, result.read()?));
                    return Ok(seen);
                }
                other => panic!("{other:?}"),
            }
        }
    });
    let run = run.await;
    run.signal("poke", &1).await;
    run.child("work").signal("go", &2).await;
    let seen: Vec<(String, u32)> = run.result().await.unwrap();
    assert_eq!(seen, [("poke".into(), 1), ("work".into(), 2)]);
}

#[tokio::test]
async fn a_cancelled_handler_undoes_its_work_and_no_branch_goes_on() {
    let run = start(|context| async move {
        let context = &context;
        let branch = |name: &'static str| async move {
            context.sleep(name, HOUR).await?;
            context.run_step(&format!("after-{name}"), || async { Ok(()) }).await
        };
        let work = context.all(Vec::from(["a", "b"].map(branch))).await;
        if work.as_ref().is_err_and(|failure| failure.kind() == FailureKind::Cancelled) {
            context.sleep("cool-off", HOUR).await?;
            context.run_step("refund", || async { Ok(()) }).await?;
        }
        work
    });
    let run = run.await;
    run.cancel().await;
    assert!(!run.has_ended());
    assert_eq!(run.result::<()>().await.unwrap_err().kind(), FailureKind::Cancelled);
    assert_eq!(run.steps(), ["a", "b", "cool-off", "refund"]);
}

#[tokio::test]
async fn a_nested_step_and_a_panic_fail_their_step() {
    let run = start(|context| async move {
        let nested = context.run_step("outer", || context.sleep("inner", HOUR)).await;
        let panicked =
            context.run_step("panics", || async { Ok("x".parse::<u32>().unwrap()) }).await;
        Ok([nested.unwrap_err().to_string(), panicked.unwrap_err().to_string()])
    });
    let [nested, panicked] = run.await.result::<[String; 2]>().await.unwrap();
    assert!(
        nested.contains("\"inner\" was begun inside the function of step \"outer\""),
        "{nested}"
    );
    assert!(panicked.contains("panicked"), "{panicked}");
}

#[tokio::test]
#[should_panic(expected = "the run would wait for ever, for [\"never\"]")]
async fn a_wait_with_no_end_is_named() {
    let run = start(|context| async move { context.wait_for::<()>("never", None).await }).await;
    let _ = run.result::<()>().await;
}
