//! The metrics of a namespace's alerts.

use duely_proto::v1::AlertRouteStatus;

use crate::observe::exposition::Scrape;

/// They are sums, since `duely status` names the route and its cause.
pub(in crate::observe) fn collect(
    scrape: &mut Scrape,
    namespace: &str,
    firing: usize,
    routes: &[AlertRouteStatus],
) {
    let waiting = routes.iter().map(|route| route.undelivered as usize).sum();
    let failing = routes.iter().filter(|route| !route.fault.is_empty()).count();
    for (name, help, value) in [
        ("duely_alerts_firing", "Alerts whose recovery has not been announced.", firing),
        ("duely_alert_notices_undelivered", "Notices that wait for their routes.", waiting),
        ("duely_alert_routes_failing", "Routes whose last try failed.", failing),
    ] {
        scrape.gauge(name, help, &[("namespace", namespace)], value as f64);
    }
}
