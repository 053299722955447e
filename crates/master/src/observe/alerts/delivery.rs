//! Delivers each route's notices, one at a time and in order. No route waits for another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use duely_backend::{Problem, ProblemKind};
use duely_core::{AlertTry, Command, Refusal, Reply};
use duely_proto::alerts::FLAG_ROUTE;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, sleep, timeout};

use super::sender::{Failure, send};
use crate::observe::{PATIENCE, leads};
use crate::{Master, Partition};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The pause between tries doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The longest `Retry-After` that is heeded in full.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// A namespace, and the name of one of its routes.
type Line = (String, String);

/// Delivers the alerts of the partitions that this master leads. It returns when the master stops.
pub async fn alerts(master: Master) {
    let work = join_all(master.partitions().iter().map(|partition| serve(&master, partition)));
    master.stopping().run_until_cancelled(work).await;
}

async fn serve(master: &Master, partition: &Partition) {
    let (mut under_way, mut busy) = (FuturesUnordered::new(), BTreeSet::<Line>::new());
    // What was sent and could not be put on record. If this master leads again, it is not sent again.
    let mut unrecorded = BTreeMap::<Line, AlertTry>::new();
    let mut looks = tokio::time::interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let look = async {
            looks.tick().await;
            waiting_lines(partition).await
        };
        tokio::select! {
            Some((line, last)) = under_way.next() => {
                busy.remove(&line);
                unrecorded.extend(Option::map(last, |last| (line, last)));
            }
            lines = look => for line in lines.into_iter().filter(|it| busy.insert(it.clone())) {
                let mut last = unrecorded.remove(&line);
                under_way.push(async move {
                    if drain(master, partition, &line, &mut last).await.is_err() && line.1 == FLAG_ROUTE {
                        // It is the next leader's to report.
                        report(master, None);
                    }
                    (line, last)
                });
            }
        }
    }
}

async fn waiting_lines(partition: &Partition) -> Vec<Line> {
    if !leads(partition) {
        return Vec::new();
    }
    let lines = partition.inspect(|leader, _| leader.routes_with_notices());
    timeout(PATIENCE, lines).await.ok().and_then(Result::ok).unwrap_or_default().0
}

/// Goes on until the route has nothing more to get, or this master no longer leads. `last` is a
/// try that has yet to be put on record.
async fn drain(
    master: &Master,
    partition: &Partition,
    (namespace, name): &Line,
    last: &mut Option<AlertTry>,
) -> Result<(), Refusal> {
    let ask = async |command| partition.command("duely".into(), command).await.map(|it| it.0);
    let (mut pause, mut next_try) = (FIRST_PAUSE, Instant::now());
    loop {
        if let Some(tried) = last.clone() {
            ask(Command::AlertTried(tried)).await?;
            *last = None;
        }
        sleep(next_try.saturating_duration_since(Instant::now())).await;
        let (namespace, route) = (namespace.clone(), name.clone());
        let next = Command::NextAlertNotice { namespace: namespace.clone(), route: route.clone() };
        let Reply::AlertNotice(next) = ask(next).await? else { return Ok(()) };
        let (notice, stored) = *next;
        let failure = send(master, stored.as_ref(), &notice).await.err();
        match &failure {
            Some(Failure { is_final: false, cause, wait }) => {
                if pause == FIRST_PAUSE {
                    tracing::warn!(
                        namespace,
                        route,
                        cause,
                        "cannot deliver an alert, and will try again"
                    );
                }
                next_try = Instant::now() + pause.max(LONGEST_WAIT.min(*wait));
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            _ => pause = FIRST_PAUSE,
        }
        let is_last = failure.as_ref().is_none_or(|failure| failure.is_final);
        let fault = failure.map(|failure| failure.cause);
        if stored.is_none() && master.settings().observe.alert_webhook.is_some() {
            report(master, fault.as_deref());
        }
        *last = Some(AlertTry { namespace, route, notice: notice.id, fault, is_last });
    }
}

/// The flag's webhook belongs to no namespace, so its fault is one of the master's problems.
fn report(master: &Master, fault: Option<&str>) {
    let (problems, kind) = (master.own_problems(), ProblemKind::AlertsUndelivered);
    let Some(cause) = fault else { return problems.resolve(kind, FLAG_ROUTE) };
    let message = format!("cannot deliver alerts to {FLAG_ROUTE}: {cause}");
    problems.report_until_resolved(Problem::warning(kind, FLAG_ROUTE, message));
}
