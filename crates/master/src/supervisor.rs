//! Runs a master's tasks and threads, so that none of them can die unnoticed.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Owns a group of tasks and threads. A panic in any of them fails the master.
#[derive(Clone)]
pub(crate) struct Supervisor {
    runtime: Handle,
    ended: CancellationToken,
    failure: Arc<(OnceLock<String>, CancellationToken)>,
}

impl Supervisor {
    /// The group lasts until the guard is dropped.
    pub fn new() -> (Self, DropGuard) {
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        (Self { runtime: Handle::current(), ended, failure: Arc::default() }, guard)
    }

    /// A group that ends with this one, or when its own guard is dropped.
    pub fn group(&self) -> (Self, DropGuard) {
        let ended = self.ended.child_token();
        (Self { ended: ended.clone(), ..self.clone() }, ended.drop_guard())
    }

    /// The task is dropped when the group ends.
    pub fn task(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let this = self.clone();
        self.runtime.spawn(async move {
            let task = AssertUnwindSafe(task).catch_unwind();
            if let Some(Err(panic)) = this.ended.run_until_cancelled(task).await {
                this.panicked(name, &*panic);
            }
        });
    }

    /// The thread must return soon after [`has_ended`](Self::has_ended).
    pub fn thread(&self, name: String, body: impl FnOnce() + Send + 'static) {
        let this = self.clone();
        let spawned = std::thread::Builder::new().name(name.clone()).spawn(move || {
            let _runtime = this.runtime.enter();
            if let Err(panic) = catch_unwind(AssertUnwindSafe(body)) {
                this.panicked(std::thread::current().name().unwrap_or_default(), &*panic);
            }
        });
        if let Err(error) = spawned {
            self.fail(format!("cannot start the thread {name}: {error}"));
        }
    }

    /// Waits on one of the group's threads. Gives `None` if the group ends first.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async {
            tokio::select! {
                // The runtime is shut down after the end, and a timer that is polled then panics.
                biased;
                () = self.ended.cancelled() => None,
                output = future => Some(output),
            }
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Makes the master exit with this message, unless it is failing already.
    pub fn fail(&self, message: String) {
        self.failure.0.get_or_init(|| message);
        self.failure.1.cancel();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.0.get().map(String::as_str)
    }

    pub async fn failed(&self) {
        self.failure.1.cancelled().await;
    }

    fn panicked(&self, name: &str, panic: &(dyn Any + Send)) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        self.fail(format!("{name} stopped on a bug in Duely: {text}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_wakes_after_the_runtime_has_gone_does_not_panic() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (supervisor, guard) = runtime.block_on(async { Supervisor::new() });
        let waited = supervisor.block_on(async {
            let mut timer = std::pin::pin!(tokio::time::sleep(std::time::Duration::from_secs(60)));
            assert!(futures::poll!(&mut timer).is_pending());
            std::thread::spawn(|| drop((guard, runtime))).join().unwrap();
            tokio::task::yield_now().await;
            timer.await;
        });
        assert_eq!(waited, None);
    }

    #[tokio::test]
    async fn a_panic_in_a_thread_or_a_task_fails_the_master() {
        let (threads, _guard) = Supervisor::new();
        threads.group().0.thread("schedule-0".into(), || panic!("broken"));
        threads.failed().await;
        assert_eq!(threads.failure(), Some("schedule-0 stopped on a bug in Duely: broken"));

        let (tasks, _guard) = Supervisor::new();
        tasks.task("the election", async { panic!("broken") });
        tasks.failed().await;
        assert_eq!(tasks.failure(), Some("the election stopped on a bug in Duely: broken"));
    }
}
