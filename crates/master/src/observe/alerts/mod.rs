//! Webhook alerts. Only a partition's leader sends them.
//!
//! Standbys keep the same tracker of failed and missed runs, so that after a failover a job that is
//! still failing is no news, and its recovery is.

mod args;
mod rules;
mod tracker;
mod webhook;

use std::time::Duration;

use duely_proto::time::duration;
use duely_proto::v1::{Attempt, GetLatencyRequest};
use duely_service::{Outage, now_us};
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

pub use args::ObserveArgs;

use super::{leads, namespaces, queues};
use crate::{Master, Partition};
use tracker::Tracker;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How many notices wait for delivery. Further ones are only logged.
const BACKLOG: usize = 2_048;

/// Sends alerts, if `--alert-webhook` is set. It returns when the master stops.
pub async fn alerts(master: Master) {
    let work = async {
        if let Some(webhook) = &master.settings().observe.alert_webhook {
            let (outbox, bodies) = mpsc::channel(BACKLOG);
            let watchers = master.partitions().iter().map(|it| watch(&master, it, &outbox));
            tokio::join!(
                join_all(watchers),
                webhook::deliver(webhook, bodies, master.own_problems())
            );
        }
        std::future::pending::<()>().await;
    };
    master.stopping().run_until_cancelled(work).await;
}

async fn watch(master: &Master, partition: &Partition, outbox: &mpsc::Sender<Value>) {
    let (args, began) = (&master.settings().observe, now_us());
    let mut tracker =
        Tracker::new(rules::micros(args.alert_no_worker), rules::micros(args.alert_resolve_after));
    let mut finished = partition.history().subscribe();
    let mut outage = Outage::new("queue alerts as fast as they come");
    // A history that is filled, or filled again, tells of runs that are no news.
    let mut heard_until = began;
    let mut looks = tokio::time::interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            runs = finished.recv() => match runs {
                Ok(runs) => {
                    let (from, now) = (heard_until, now_us());
                    for run in runs.iter().filter(|run| run.time_us >= from) {
                        rules::run_ended(&mut tracker, run, now);
                        heard_until = heard_until.max(run.time_us - rules::RECENT);
                    }
                    continue;
                }
                Err(RecvError::Lagged(commits)) => {
                    if leads(partition) && partition.history().lag() < LOOK_EVERY {
                        tracing::warn!(commits, "runs ended too fast for alerts to look at them all");
                    }
                    continue;
                }
                Err(RecvError::Closed) => return,
            },
            _ = looks.tick() => {}
        }
        if !leads(partition) {
            tracker.stand_by();
        } else if let Some(queues) = queues(master, partition).await {
            let (attempts, now) = (attempts(master, partition).await, now_us());
            tracker.survey(rules::survey(args, &queues, &attempts, now), now);
        }
        let now = now_us();
        let wanted = |notice: &tracker::Notice| !args.alert_mute.contains(&notice.key.kind);
        for notice in tracker.news(now).into_iter().filter(wanted).filter(|_| leads(partition)) {
            let body = webhook::body(master.backend().names.cluster(), notice, now);
            let field = |name: &str| body[name].as_str();
            let (alert, status, run) = (field("id"), field("status"), field("run"));
            tracing::info!(alert, status, run, summary = field("summary"), "alert");
            match outbox.try_send(body) {
                Ok(()) => outage.succeeded(),
                Err(_) => outage.failed("the webhook is too slow, so some are only logged"),
            }
        }
    }
}

/// The partition's running attempts, and the latest of those that have just ended.
async fn attempts(master: &Master, partition: &Partition) -> Vec<Attempt> {
    let (names, mut attempts) = (namespaces(master, partition), Vec::new());
    for namespace in names.iter().cloned() {
        let window = Some(duration(rules::RECENT));
        let request = GetLatencyRequest { namespace, window, slowest: 100, ..Default::default() };
        let ended = partition.history().latency(request, Vec::new(), now_us()).await;
        attempts.extend(ended.unwrap_or_default().slowest);
    }
    let state = partition.state().await;
    let running =
        move || Vec::from_iter(names.iter().flat_map(|name| state.running_attempts(name)));
    attempts.extend(tokio::task::spawn_blocking(running).await.unwrap_or_default());
    attempts
}
