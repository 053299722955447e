//! The flags of webhook alerts.

use std::ffi::OsStr;
use std::fmt;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use duely_service::parse_duration;
use reqwest::Url;

use super::tracker::Kind;

/// Where alerts go, and when they fire.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Alerts", about = None, long_about = None)]
pub struct ObserveArgs {
    /// POST alerts and recovery notices to this URL, as JSON
    #[arg(long, value_name = "URL", value_parser = WebhookParser)]
    pub(super) alert_webhook: Option<Webhook>,

    /// Alerts not to send
    #[arg(long, value_name = "ALERT,..", value_delimiter = ',', ignore_case = true)]
    pub(super) alert_mute: Vec<Kind>,

    /// Alert when a task that nothing holds back starts, or still waits, this late
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_late: Duration,

    /// Alert when an attempt has run this long
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub(super) alert_long_running: Duration,

    /// Alert when a queue has had tasks that no worker can run for this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_no_worker: Duration,

    /// Send the recovery notice once an alert has stayed clear this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_resolve_after: Duration,
}

/// A webhook's URL is often its only credential, so nothing prints it.
#[derive(Clone)]
pub(super) struct Webhook(pub Url);

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Unlike a parsing function, it does not repeat the value that it refuses.
#[derive(Clone)]
struct WebhookParser;

impl TypedValueParser for WebhookParser {
    type Value = Webhook;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Webhook, clap::Error> {
        let url = value.to_str().and_then(|text| Url::parse(text.trim()).ok());
        url.filter(|url| matches!(url.scheme(), "http" | "https")).map(Webhook).ok_or_else(|| {
            let message = "--alert-webhook: expected a URL that starts with http:// or https://\n";
            clap::Error::raw(ErrorKind::InvalidValue, message)
        })
    }
}
