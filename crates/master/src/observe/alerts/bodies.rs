//! A notice as each service wants it.

use duely_proto::v1::{Alert, AlertKind, AlertNotice};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The services' limits, in characters.
const SLACK_SECTION: usize = 3_000;
const PAGERDUTY_SUMMARY: usize = 1_024;
const PAGERDUTY_KEY: usize = 255;

pub(super) struct Message<'a> {
    cluster: &'a str,
    /// With no slash at its end.
    public_url: Option<&'a str>,
    notice: &'a AlertNotice,
    alert: Alert,
}

/// Chat services read these three as markup, and a reason is a handler's own text.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The text in at most `limit` characters. One that had to be cut ends in an ellipsis.
fn fit(text: &str, limit: usize) -> String {
    match text.chars().count() <= limit {
        true => text.into(),
        false => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}

impl<'a> Message<'a> {
    pub fn new(cluster: &'a str, public_url: Option<&'a str>, notice: &'a AlertNotice) -> Self {
        Message { cluster, public_url, notice, alert: notice.alert.clone().unwrap_or_default() }
    }

    /// An alert and its recovery share it.
    fn id(&self) -> String {
        format!("{}/{}", self.cluster, self.alert.id)
    }

    fn status(&self) -> &'static str {
        if self.notice.resolved { "resolved" } else { "firing" }
    }

    fn text(&self) -> String {
        let Alert { namespace, summary, .. } = &self.alert;
        format!("[{}] {}/{namespace}: {}", self.status(), self.cluster, escape(summary))
    }

    /// The console's page that says most, and what to call it. No name here needs encoding.
    fn link(&self) -> Option<(String, String)> {
        let Alert { namespace, run, subject, .. } = &self.alert;
        let is_a_job = !subject.contains([':', '(']);
        let (page, name) = match self.alert.kind().subject() {
            _ if !run.is_empty() => (format!("runs/{run}"), format!("Run {run}")),
            "job" if is_a_job => (format!("jobs/{subject}"), format!("Job {subject}")),
            "queue" => ("queues".into(), "Queues".into()),
            "worker" => ("workers".into(), "Workers".into()),
            _ => ("alerts".into(), "Alerts".into()),
        };
        Some((format!("{}/#/{page}?ns={namespace}", self.public_url?), format!("{name} in Duely")))
    }

    /// `text` alone is enough for a chat service's incoming webhook.
    pub fn for_webhook(&self) -> Value {
        let Alert { namespace, subject, run, summary, since, .. } = &self.alert;
        let about = |what: &str| (self.alert.kind().subject() == what).then_some(subject);
        json!({
            "version": 1,
            "id": self.id(),
            "notice": self.notice.id,
            "status": self.status(),
            "alert": self.alert.kind().word(),
            "cluster": self.cluster,
            "namespace": namespace,
            "job": about("job"),
            "queue": about("queue"),
            "worker": about("worker"),
            "run": (!run.is_empty()).then_some(run),
            "url": self.link().map(|(url, _)| url),
            "since": since,
            "time": self.notice.time,
            "summary": summary,
            "text": self.text(),
        })
    }

    /// Only the link is markup.
    pub fn for_slack(&self) -> Value {
        let text = fit(&self.text(), SLACK_SECTION);
        let plain = json!({"type": "plain_text", "text": text, "emoji": false});
        let link = self.link().map(|(url, name)| {
            let text = format!("<{}|{name}>", escape(&url));
            json!({"type": "context", "elements": [{"type": "mrkdwn", "text": text, "verbatim": true}]})
        });
        let blocks = [json!({"type": "section", "text": plain})].into_iter().chain(link);
        json!({"text": text, "mrkdwn": false, "blocks": Vec::from_iter(blocks)})
    }

    /// For the Events API v2. `severity` is the route's, if it has one.
    pub fn for_pagerduty(&self, routing_key: &str, severity: &str) -> Value {
        let dedup_key = match self.id() {
            id if id.chars().count() <= PAGERDUTY_KEY => id,
            id => Sha256::digest(id).iter().map(|byte| format!("{byte:02x}")).collect(),
        };
        let action = if self.notice.resolved { "resolve" } else { "trigger" };
        let mut event =
            json!({"routing_key": routing_key, "event_action": action, "dedup_key": dedup_key});
        if self.notice.resolved {
            return event;
        }
        let (Alert { namespace, subject, run, summary, since, .. }, kind) =
            (&self.alert, self.alert.kind());
        let severity = match kind {
            AlertKind::Test => "info",
            _ if !severity.is_empty() => severity,
            AlertKind::Late | AlertKind::LongRunning | AlertKind::ClockSkew => "warning",
            _ => "error",
        };
        event["client"] = "Duely".into();
        event["payload"] = json!({
            "summary": fit(&format!("{namespace}: {summary}"), PAGERDUTY_SUMMARY),
            "source": self.cluster,
            "severity": severity,
            "timestamp": since,
            "component": subject,
            "group": namespace,
            "class": kind.word(),
            "custom_details": {"run": (!run.is_empty()).then_some(run), "notice": self.notice.id},
        });
        if let Some((url, name)) = self.link() {
            event["links"] = json!([{"href": url, "text": name}]);
            event["client_url"] = url.into();
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_are_kept_within_each_services_limits() {
        let notice = |id: String| {
            let alert = Alert { id, summary: "é&".repeat(2_000), ..Alert::default() };
            AlertNotice { alert: Some(alert), ..AlertNotice::default() }
        };
        let [first, second] = ["a", "b"].map(|end| notice("x".repeat(300) + end));
        let [first, second] = [&first, &second].map(|it| Message::new("duely", None, it));
        let length = |value: &Value| value.as_str().unwrap().chars().count();
        assert_eq!(length(&first.for_slack()["blocks"][0]["text"]["text"]), SLACK_SECTION);
        let event = first.for_pagerduty("key", "");
        assert_eq!(length(&event["payload"]["summary"]), PAGERDUTY_SUMMARY);
        assert!(length(&event["dedup_key"]) <= PAGERDUTY_KEY);
        assert_ne!(event["dedup_key"], second.for_pagerduty("key", "")["dedup_key"]);
    }
}
