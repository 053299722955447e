//! The flags of alerts.

use std::ffi::OsStr;
use std::fmt;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use duely_core::AlertConfig;
use duely_proto::v1::AlertKind;
use duely_service::parse_duration;
use reqwest::Url;

/// Where alerts go, and when they fire.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Alerts", about = None, long_about = None)]
pub struct ObserveArgs {
    /// POST the alerts and recovery notices of every namespace to this URL, as JSON
    #[arg(long, value_name = "URL", value_parser = WebhookParser)]
    pub(super) alert_webhook: Option<Webhook>,

    /// Alerts not to send to --alert-webhook
    #[arg(long, value_name = "ALERT,..", value_delimiter = ',', value_parser = AlertKind::parse)]
    pub(super) alert_mute: Vec<AlertKind>,

    /// Alert when a task that nothing holds back starts, or still waits, this late
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_late: Duration,

    /// Alert when an attempt has run this long
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub(super) alert_long_running: Duration,

    /// Alert when a queue has had tasks that no worker can run for this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_no_worker: Duration,

    /// Alert when a worker's clock is this far from the leader's
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    pub(super) alert_clock_skew: Duration,

    /// Send the recovery notice once an alert has stayed clear this long
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(super) alert_resolve_after: Duration,
}

impl ObserveArgs {
    pub(crate) fn for_core(&self) -> AlertConfig {
        let micros = |span: Duration| span.as_micros() as i64;
        AlertConfig {
            has_webhook: self.alert_webhook.is_some(),
            muted: self.alert_mute.clone(),
            late: micros(self.alert_late),
            long_running: micros(self.alert_long_running),
            no_worker: micros(self.alert_no_worker),
            clock_skew: micros(self.alert_clock_skew),
            resolve_after: micros(self.alert_resolve_after),
        }
    }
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
