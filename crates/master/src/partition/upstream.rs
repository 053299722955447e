//! Looks in history for the runs that others need, away from the scheduling thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use duely_core::{Input, Probe, Want};
use duely_history::{History, Result};
use duely_proto::v1::Run;
use tokio::sync::mpsc;

use super::Shared;
use crate::supervisor::Supervisor;

/// More than the core has open at once. One that finds no room is asked again.
const BACKLOG: usize = 1_024;
/// By this age the core has asked a question anew, and would ignore the answer to the old one.
const STALE_AFTER: Duration = Duration::from_secs(5);

struct Question {
    probe: Probe,
    offset: i64,
    want: Want,
    asked: Instant,
}

/// Answers one question at a time, which leaves history's other readers to the API.
pub(super) struct UpstreamFinder(mpsc::Sender<Question>);

impl UpstreamFinder {
    pub fn start(shared: &Arc<Shared>, tasks: &Supervisor) -> Self {
        let (sender, questions) = mpsc::channel(BACKLOG);
        tasks.task("the search for upstream runs", answer(shared.clone(), questions));
        Self(sender)
    }

    pub fn ask(&self, probe: Probe, offset: i64, want: Want) {
        let _ = self.0.try_send(Question { probe, offset, want, asked: Instant::now() });
    }
}

async fn answer(shared: Arc<Shared>, mut questions: mpsc::Receiver<Question>) {
    let number = shared.number;
    let mut trouble = (shared.host).trouble(format!(
        "look in partition {number}'s history for the runs that `needs` waits for"
    ));
    while let Some(Question { probe, offset, want, asked }) = questions.recv().await {
        if asked.elapsed() >= STALE_AFTER {
            continue;
        }
        match find(&shared.history, offset, want).await {
            Ok(found) => {
                match asked.elapsed() < STALE_AFTER {
                    true => trouble.succeeded(),
                    false => trouble.failed("history answers too slowly"),
                }
                let run =
                    found.map(|run| Run { input: String::new(), result: String::new(), ..run });
                let input = Input::UpstreamFound { probe, run: run.map(Box::new) };
                shared.inbox.control.send(input).await;
            }
            Err(error) => trouble.failed(error),
        }
    }
}

async fn find(history: &History, offset: i64, want: Want) -> Result<Option<Run>> {
    history.reached(offset).await?;
    if let Some(id) = want.run() {
        let ended = history.run(id).await?;
        return Ok(ended.and_then(|ended| ended.run).filter(|run| want.is_about(run)));
    }
    let (namespace, filter, newer_than) =
        (want.namespace().to_owned(), want.filter(), want.newer_than());
    history.best_run(&namespace, filter, newer_than, move |run: &Run| want.is_about(run)).await
}
