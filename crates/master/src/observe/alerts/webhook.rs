//! Delivers notices, one at a time and in order.

use std::time::Duration;

use duely_backend::{Problem, ProblemKind, Problems};
use reqwest::{Client, StatusCode, redirect};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::args::Webhook;
use super::rules;
use super::tracker::{Key, Notice};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds between tries: about eight minutes in all.
const PAUSES: [u64; 12] = [1, 2, 4, 8, 15, 30, 60, 60, 60, 60, 90, 90];

/// `text` alone is enough for a chat service's incoming webhook.
pub(super) fn body(cluster: &str, notice: Notice, now: i64) -> Value {
    let Notice { key, firing, detail, since } = notice;
    let Key { kind, namespace, subject } = &key;
    let sentence = if firing { detail.text } else { rules::recovery(&key) };
    let status = if firing { "firing" } else { "resolved" };
    // Chat services read these three as markup, and a reason is a handler's own text.
    let escaped = sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let time = |micros| duely_proto::time::timestamp(micros);
    json!({
        "version": 1,
        "id": format!("{cluster}/{namespace}/{}/{subject}", kind.word()),
        "status": status,
        "alert": kind.word(),
        "cluster": cluster,
        "namespace": namespace,
        "job": (!kind.is_about_a_queue()).then_some(subject),
        "queue": kind.is_about_a_queue().then_some(subject),
        "run": (!detail.run.is_empty()).then_some(detail.run),
        "since": time(since),
        "time": time(now),
        "summary": sentence,
        "text": format!("[{status}] {cluster}/{namespace}: {escaped}"),
    })
}

pub(super) async fn deliver(
    Webhook(url): &Webhook,
    mut bodies: mpsc::Receiver<Value>,
    problems: &Problems,
) {
    let (kind, subject) = (ProblemKind::AlertsUndelivered, "--alert-webhook");
    let report = |cause: &str| {
        let message = format!("cannot deliver alerts to {subject}: {cause}");
        problems.report_until_resolved(Problem::warning(kind, subject, message));
    };
    duely_service::install_crypto();
    let client = match Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).build()
    {
        Ok(client) => client,
        Err(error) => return report(&error.to_string()),
    };
    while let Some(body) = bodies.recv().await {
        let mut pauses = PAUSES.into_iter();
        loop {
            // The client's own messages can hold the URL, so only their kind is passed on.
            let (cause, passing) = match client.post(url.clone()).json(&body).send().await {
                Ok(answer) if answer.status().is_success() => {
                    break problems.resolve(kind, subject);
                }
                Ok(answer) => {
                    (format!("it answered {}", answer.status()), may_pass(answer.status()))
                }
                Err(error) if error.is_timeout() => ("it did not answer in time".into(), true),
                Err(error) if error.is_connect() => ("the connection or TLS failed".into(), true),
                Err(_) => ("the request broke off".into(), true),
            };
            report(&cause);
            let Some(pause) = pauses.next().filter(|_| passing) else {
                break tracing::error!(alert = body["id"].as_str(), cause, "gave up on an alert");
            };
            tokio::time::sleep(Duration::from_secs(pause)).await;
        }
    }
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}
