//! `alerts`, and `alert route`.

use anyhow::{Error, Result};
use duely_proto::alerts::SEVERITIES;
use duely_proto::v1::{self, AlertKind, AlertService};
use serde_json::json;

use crate::context::Context;
use crate::out::table::{Table, cells};
use crate::out::text::{clip, count, relative};
use crate::{out, values};

/// How much of a summary or a fault a table shows, in characters.
const SHOWN: usize = 160;

#[derive(clap::Subcommand)]
pub enum Alert {
    /// Manage the routes that take the namespace's alerts to Slack, PagerDuty or a webhook
    #[command(subcommand)]
    Route(Route),
}

#[derive(clap::Subcommand)]
pub enum Route {
    /// Create a route, or replace the one of this name
    Set(Set),
    /// List routes, with what keeps any from delivering
    List,
    /// Delete a route, and its undelivered notices
    Delete { name: String },
    /// Send a route a test alert and its recovery
    Test { name: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Service {
    Slack,
    Pagerduty,
    Webhook,
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    /// The service whose format its notices have
    #[arg(long, value_name = "SERVICE", ignore_case = true)]
    to: Service,
    /// The file NAMESPACE/NAME in the masters' --webhook-secrets has the URL or the routing key
    /// [default: the route's name]
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// Only alerts about jobs with this label; repeat it to ask for several
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = values::pair)]
    label: Vec<(String, String)>,
    /// Only these of run_failed, run_missed, deadline, self_paused, long_running, late, no_worker
    /// and clock_skew
    #[arg(long, value_name = "ALERT,..", value_delimiter = ',', value_parser = kind)]
    kind: Vec<AlertKind>,
    /// For PagerDuty [default: error, or warning for late, long_running and clock_skew]
    #[arg(long, value_parser = SEVERITIES, ignore_case = true)]
    severity: Option<String>,
}

fn kind(text: &str) -> Result<AlertKind> {
    AlertKind::parse(text).map_err(Error::msg)
}

impl Alert {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let Alert::Route(command) = self;
        let named = |name: &str| v1::NameRequest { name: name.into(), ..Default::default() };
        match command {
            Route::Set(set) => set.run(cx).await,
            Route::List => routes(cx).await,
            Route::Delete { name } => {
                cx.warn(&cx.api().delete_alert_route(named(&name)).await?.warnings);
                cx.done(json!({"name": name, "deleted": true}), format!("Deleted route {name}."))
            }
            Route::Test { name } => {
                cx.api().test_alert_route(named(&name)).await?;
                let sentence = format!("Route {name} took a test alert and its recovery.");
                cx.done(json!({"name": name, "delivered": true}), sentence)
            }
        }
    }
}

impl Set {
    async fn run(self, cx: &Context) -> Result<()> {
        let service = match self.to {
            Service::Slack => AlertService::Slack,
            Service::Pagerduty => AlertService::Pagerduty,
            Service::Webhook => AlertService::Webhook,
        };
        let route = v1::AlertRoute {
            name: self.name,
            service: service.into(),
            secret: self.secret.unwrap_or_default(),
            labels: values::map("--label", &self.label)?,
            kinds: self.kind.into_iter().map(i32::from).collect(),
            severity: self.severity.unwrap_or_default(),
            ..Default::default()
        };
        let (name, filter) = (route.name.clone(), route.filter());
        cx.warn(&cx.api().set_alert_route(route).await?.warnings);
        let sentence = format!("Route {name} sends {filter} to {}.", service.word());
        cx.done(json!({"name": name, "service": service.word()}), sentence)
    }
}

async fn routes(cx: &Context) -> Result<()> {
    let routes = cx.api().list_alert_routes(Default::default()).await?.routes;
    let headings = ["ROUTE", "TO", "SECRET", "TAKES", "UNDELIVERED", "FAULT"];
    cx.list(routes, "No routes. Add one with `duely alert route set`.", headings, |status| {
        let route = status.route.clone().unwrap_or_default();
        let (service, takes) = (route.service().word(), route.filter());
        cells![
            route.name,
            service,
            route.secret,
            takes,
            status.undelivered,
            clip(&status.fault, SHOWN)
        ]
    })
}

pub async fn list(cx: &Context) -> Result<()> {
    let all = cx.api().list_alerts(Default::default()).await?;
    let v1::ListAlertsResponse { alerts, undelivered, undelivered_total, watched, .. } = &all;
    cx.print(&all, || {
        let firing = alerts.iter().map(|alert| {
            let state = if alert.clear_since.is_some() { "clearing" } else { "firing" };
            let (kind, routes) = (alert.kind().word(), alert.routes.join(","));
            let summary = clip(&alert.summary, SHOWN);
            cells![kind, &alert.subject, state, relative(alert.since), routes, summary]
        });
        let waiting = undelivered.iter().map(|notice| {
            let alert = notice.alert.clone().unwrap_or_default();
            let status = if notice.resolved { "resolved" } else { "firing" };
            cells![&notice.route, status, alert.kind().word(), alert.subject, relative(notice.time)]
        });
        let firing =
            Table::new(["ALERT", "SUBJECT", "STATE", "SINCE", "ROUTES", "SUMMARY"], firing);
        let waiting =
            Table::new(["UNDELIVERED TO", "NOTICE", "ALERT", "SUBJECT", "QUEUED"], waiting);
        let tables = [
            (!alerts.is_empty()).then(|| firing.to_string()),
            (!undelivered.is_empty()).then(|| waiting.to_string()),
        ];
        Vec::from_iter(tables.into_iter().flatten()).join("\n")
    })?;
    if !watched {
        out::note("This namespace has no route, so no alert fires. See `duely alert route set`.");
    } else if alerts.is_empty() {
        out::note("No alert is firing.");
    }
    if !undelivered.is_empty() {
        let total = count(*undelivered_total, "notice");
        out::note(format_args!("Undelivered: {total}. `duely alert route list` says why."));
    }
    Ok(())
}
