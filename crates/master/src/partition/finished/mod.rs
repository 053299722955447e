//! The topic of finished runs, for `--finished-topic`.
//!
//! The leader follows the journal a second time, on a thread of its own, and publishes each run
//! that a committed batch ends. Once Kafka has acknowledged them it writes a bookmark, where the
//! next leader goes on. Every master reads the bookmarks, and keeps its history from there.

mod bookmarks;
mod message;
mod progress;
mod publisher;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use duely_backend::{Problem, ProblemKind, Retention, TopicSpec};

use self::bookmarks::{Bookmark, Bookmarks};
pub(crate) use self::progress::Progress;
use self::publisher::Publisher;
use self::waiting::Wait;
use super::{POLL, Shared};

const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) fn start(shared: &Arc<Shared>) {
    if shared.host.settings.finished_topic {
        let (name, own) = (format!("finished-{}", shared.number), shared.clone());
        shared.supervisor.thread(name, move || run(&own));
    }
}

fn run(shared: &Shared) {
    duely_service::give_way();
    let topic = shared.backend().names.finished(shared.number);
    // What this master has published, so that a failure repeats little.
    let mut delivered = None;
    while let Err(cause) = serve(shared, &mut delivered)
        && !shared.supervisor.has_ended()
    {
        shared.finished.set_failing(true);
        // An outage has a finding of its own.
        if shared.backend().health().kafka.is_none() {
            let message = format!(
                "finished runs do not reach {topic}, and are kept until they do: {cause:#}"
            );
            let problem = Problem::warning(ProblemKind::FinishedTopic, &topic, message);
            shared.host.problems.report_until_resolved(problem);
        }
        std::thread::sleep(AFTER_FAILURE);
    }
}

/// Returns `Ok` only when the master stops.
fn serve(shared: &Shared, delivered: &mut Option<Bookmark>) -> Result<()> {
    let (backend, number) = (shared.backend(), shared.number);
    let retention = Retention::For(shared.host.settings.finished_retention);
    for spec in [
        TopicSpec::log(backend.names.finished(number), retention),
        TopicSpec::log(backend.names.finished_bookmarks(number), Retention::UntilUsed),
    ] {
        shared.wait(backend.topics.ensure(&spec))?;
    }
    let (mut bookmarks, mut publisher) = (Bookmarks::open(shared)?, None::<Publisher>);
    let offset = |bookmark: Option<Bookmark>| bookmark.map_or(0, |it| it.offset);
    let failed_at = offset(*delivered);
    while !shared.supervisor.has_ended() {
        if !shared.leadership.borrow().leading {
            (publisher, *delivered) = (None, None);
            bookmarks.poll(POLL)?;
        } else if let Some(publisher) = &mut publisher {
            publisher.step(&mut bookmarks, delivered)?;
        } else {
            bookmarks.read_to_end()?;
            publisher = Some(Publisher::open(shared, &mut bookmarks, delivered)?);
            continue;
        }
        shared.finished.note(delivered.or(bookmarks.latest()), shared.position());
        let has_passed = offset(*delivered) > failed_at.max(offset(bookmarks.latest()))
            || offset(*delivered) >= shared.position();
        if (publisher.is_none() || has_passed) && shared.finished.set_failing(false) {
            let topic = backend.names.finished(number);
            shared.host.problems.resolve(ProblemKind::FinishedTopic, &topic);
        }
    }
    Ok(())
}
