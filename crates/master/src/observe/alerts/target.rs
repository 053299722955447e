//! Where a route leads. That is a secret, so it is in a file on the masters and not in the journal.

use std::net::IpAddr;
use std::path::Path;

use duely_proto::alerts::{FLAG_ROUTE, ROUTING_KEY_LENGTH};
use duely_proto::v1::{AlertRoute, AlertRouteStatus, AlertService};
use reqwest::Url;

use crate::secret_files;

const PAGERDUTY: &str = "https://events.pagerduty.com/v2/enqueue";

/// It has no `Debug`, so that nothing prints it.
pub(super) struct Target {
    pub url: Url,
    /// Empty but for PagerDuty.
    pub routing_key: String,
}

impl Target {
    /// It blocks. An error is for any viewer of the namespace, and holds nothing of the file.
    pub fn read(dir: Option<&Path>, route: &AlertRoute) -> Result<Target, String> {
        let lines = secret_files::lines(dir, &route.namespace, &route.secret)?;
        Target::parse(route.service(), &Vec::from_iter(lines.iter().map(|line| line.trim())))
            .map_err(|cause| secret_files::fault(&route.namespace, &route.secret, cause))
    }

    fn parse(service: AlertService, lines: &[&str]) -> Result<Target, &'static str> {
        let is_key = |key: &str| {
            key.len() == ROUTING_KEY_LENGTH && key.bytes().all(|it| it.is_ascii_alphanumeric())
        };
        let (url, routing_key) = match (service, lines) {
            (AlertService::Pagerduty, [key]) if is_key(key) => (PAGERDUTY, *key),
            (AlertService::Pagerduty, [key, url] | [url, key]) if is_key(key) => (*url, *key),
            (AlertService::Pagerduty, _) => {
                return Err("must hold a routing key of 32 letters and digits, and at most a URL \
                            on a second line");
            }
            (_, [url]) => (*url, ""),
            _ => return Err("must hold one line, the URL"),
        };
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("has no URL that starts with http:// or https://")?;
        let address = url.host_str().unwrap_or_default().trim_matches(['[', ']']).parse::<IpAddr>();
        if address.is_ok_and(|address| duely_service::guarded_network(address).is_some()) {
            return Err("names a link-local or metadata address");
        }
        Ok(Target { url, routing_key: routing_key.into() })
    }
}

/// Gives a fault to each route whose next try would fail for its file. It blocks.
pub(crate) fn note_unusable_secrets(dir: Option<&Path>, routes: &mut [AlertRouteStatus]) {
    for status in routes {
        let stored = status.route.as_ref().filter(|route| route.name != FLAG_ROUTE);
        if let Some(Err(fault)) = stored.map(|route| Target::read(dir, route)) {
            status.fault = fault;
        }
    }
}

/// These only read text: nothing is looked up, and nothing is sent.
#[cfg(test)]
mod tests {
    use AlertService::{Pagerduty, Slack, Webhook};

    use super::*;

    const KEY: &str = "0123456789abcdef0123456789ABCDEF";

    #[test]
    fn a_routing_key_may_come_with_a_url() {
        let url = |lines: &[&str]| Target::parse(Pagerduty, lines).ok().unwrap().url.to_string();
        assert_eq!(url(&[KEY]), PAGERDUTY);
        assert_eq!(url(&[KEY, "https://eu.test/v2"]), "https://eu.test/v2");
        assert_eq!(url(&["https://eu.test/v2", KEY]), "https://eu.test/v2");
    }

    #[test]
    fn a_file_that_cannot_work_is_refused() {
        for (service, lines, cause) in [
            (Pagerduty, &["short"][..], "routing key"),
            (Pagerduty, &[KEY, KEY], "has no URL"),
            (Slack, &["https://a.test", "https://b.test"], "one line"),
            (Slack, &["file:///etc/passwd"], "has no URL"),
            (Webhook, &["http://169.254.7.7/"], "link-local"),
            (Webhook, &["http://0xa9.0xfe.7.7/"], "link-local"),
            (Webhook, &["http://[::ffff:169.254.7.7]/"], "link-local"),
        ] {
            assert!(Target::parse(service, lines).err().unwrap().contains(cause), "{lines:?}");
        }
    }
}
