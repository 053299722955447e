//! One try at sending a notice.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use duely_proto::time::timestamp;
use duely_proto::v1::{Alert, AlertKind, AlertNotice, AlertRoute, AlertService};
use duely_service::{guarded_network, now_us, retry_after};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, ClientBuilder, Response, redirect};

use super::bodies::Message;
use super::target::Target;
use crate::Master;

const TIMEOUT: Duration = Duration::from_secs(10);

static FOR_THE_FLAG: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| builder().build());
static FOR_ROUTES: LazyLock<reqwest::Result<Client>> =
    LazyLock::new(|| builder().dns_resolver(Arc::new(Guard)).build());

fn builder() -> ClientBuilder {
    duely_service::install_crypto();
    Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none())
}

#[derive(Debug, thiserror::Error)]
#[error("its host has a link-local or metadata address")]
struct Guarded;

/// Gives the client only addresses that have passed, so a name cannot change after its check.
struct Guard;

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let found = Vec::from_iter(found.filter(|at| guarded_network(at.ip()).is_none()));
            if found.is_empty() {
                Err(Guarded.into())
            } else {
                Ok(Box::new(found.into_iter()) as Addrs)
            }
        })
    }
}

pub(super) struct Failure {
    /// Any viewer of the namespace sees it.
    pub cause: String,
    /// Sending the same again is no use.
    pub is_final: bool,
    /// How long the service has asked to be left alone.
    pub wait: Duration,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Failure {
        Failure { cause: cause.into(), is_final: false, wait: Duration::ZERO }
    }
}

/// With no route, it goes to `--alert-webhook`.
pub(super) async fn send(
    master: &Master,
    route: Option<&AlertRoute>,
    notice: &AlertNotice,
) -> Result<(), Failure> {
    let settings = master.settings();
    let Target { url, routing_key } = match (route.cloned(), &settings.observe.alert_webhook) {
        (Some(route), _) => {
            let dir = settings.api.webhook_secrets.clone();
            let read = tokio::task::spawn_blocking(move || Target::read(dir.as_deref(), &route));
            read.await.map_err(|_| "its secret could not be read")??
        }
        (None, Some(webhook)) => Target { url: webhook.0.clone(), routing_key: String::new() },
        (None, None) => {
            return Err(Failure { is_final: true, .."the leader was started without it".into() });
        }
    };
    let public_url = settings.api.public_url.as_deref();
    let message = Message::new(master.backend().names.cluster(), public_url, notice);
    let body = match route.map(|route| (route.service(), &route.severity)) {
        Some((AlertService::Slack, _)) => message.for_slack(),
        Some((AlertService::Pagerduty, severity)) => message.for_pagerduty(&routing_key, severity),
        _ => message.for_webhook(),
    };
    let client = if route.is_some() { &FOR_ROUTES } else { &FOR_THE_FLAG };
    let client = client.as_ref().map_err(ToString::to_string)?;
    // The client's own messages can hold the URL, so only their kind is passed on.
    match client.post(url).header("Idempotency-Key", &notice.id).json(&body).send().await {
        Ok(answer) if answer.status().is_success() => Ok(()),
        Ok(answer) => Err(refusal(route.map(AlertRoute::service), answer).await),
        Err(error) if is_guarded(&error) => Err(Guarded.to_string().into()),
        Err(error) if error.is_timeout() => Err("it did not answer in time".into()),
        Err(error) if error.is_connect() => Err("the connection or TLS failed".into()),
        Err(_) => Err("the request broke off".into()),
    }
}

fn is_guarded(error: &(dyn Error + 'static)) -> bool {
    error.is::<Guarded>() || error.source().is_some_and(is_guarded)
}

async fn refusal(service: Option<AlertService>, mut answer: Response) -> Failure {
    let status = answer.status();
    let wait = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let wait = wait.and_then(|text| retry_after(text, jiff::Timestamp::now())).unwrap_or_default();
    let is_final = match service {
        None => !status.is_server_error() && !matches!(status.as_u16(), 408 | 429),
        // Any other refusal may end when someone mends the secret, or the service.
        Some(AlertService::Webhook) => matches!(status.as_u16(), 400 | 413 | 422),
        Some(_) => false,
    };
    let mut cause = format!("it answered {status}");
    // Slack answers with a word such as `channel_is_archived`. Any other body could echo a secret.
    if service == Some(AlertService::Slack)
        && let Ok(Some(word)) = answer.chunk().await
        && (1..=40).contains(&word.len())
        && word.iter().all(|letter| letter.is_ascii_lowercase() || *letter == b'_')
    {
        cause += &format!(" ({})", String::from_utf8_lossy(&word));
    }
    Failure { cause, is_final, wait }
}

/// Sends an alert about nothing, and then its recovery. An error says why one did not arrive.
pub(crate) async fn send_test(master: &Master, route: &AlertRoute) -> Result<(), String> {
    let (namespace, name, now) = (&route.namespace, &route.name, Some(timestamp(now_us())));
    for (resolved, summary) in [
        (false, format!("This is a test of the alert route {name}")),
        (true, format!("The test of the alert route {name} is over")),
    ] {
        let alert = Some(Alert {
            namespace: namespace.clone(),
            id: format!("{namespace}/test/{name}"),
            kind: AlertKind::Test.into(),
            subject: name.clone(),
            summary,
            since: now,
            ..Alert::default()
        });
        let id = format!("{:032x}", rand::random::<u128>());
        let notice = AlertNotice { id, route: name.clone(), resolved, alert, time: now };
        send(master, Some(route), &notice).await.map_err(|failure| failure.cause)?;
    }
    Ok(())
}
