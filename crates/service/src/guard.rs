//! Keeps web pages of other sites away from a listener.
//!
//! A page can send requests to loopback outright, which shows in `Origin`, or first point its own
//! name there (DNS rebinding), which shows in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, Version, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};

/// Refuses, with 403, a request from another origin or for an unknown host.
///
/// IP addresses and `localhost` are always known. An allowed host is a name (any port is ignored),
/// `*.` and a domain, or `*`. gRPC calls, which no page can make without an `Origin`, may name any.
pub fn guard(router: Router, allowed_hosts: &[String]) -> Router {
    let allowed: Arc<[String]> = allowed_hosts.iter().map(|host| name_of(host)).collect();
    router.layer(middleware::from_fn_with_state(allowed, enforce))
}

async fn enforce(State(allowed): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    match check(&allowed, &request) {
        Ok(()) => next.run(request).await,
        Err(message) => {
            let body = format!(r#"{{"code":"permission_denied","message":"{message}"}}"#);
            (StatusCode::FORBIDDEN, [(header::CONTENT_TYPE, "application/json")], body)
                .into_response()
        }
    }
}

fn check(allowed: &[String], request: &Request) -> Result<(), &'static str> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let origin = text(header::ORIGIN);
    let host = request.uri().authority().map(Authority::as_str).or(text(header::HOST));
    let grpc = request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && text(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/grpc"));
    // Browsers always name a host; load balancers' HTTP/1.0 checks do not.
    if origin.is_none() && (grpc || host.is_none()) {
        return Ok(());
    }
    let host = host.unwrap_or_default();
    if !is_known(allowed, &name_of(host)) {
        return Err("the Host header is not a name of this server: add it to --allowed-host");
    }
    match origin {
        Some(origin) if !same_origin(origin, host) => {
            Err("the Origin header names another site, and requests from other sites are refused")
        }
        _ => Ok(()),
    }
}

/// A host without its port, brackets and final dot, in lower case.
fn name_of(host: &str) -> String {
    let host = host.trim();
    let name = match host.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => host.split(':').next(),
    };
    name.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}

fn is_known(allowed: &[String], name: &str) -> bool {
    let matches = |pattern: &str| match pattern.strip_prefix('*') {
        Some(suffix) => suffix.is_empty() || suffix.starts_with('.') && name.ends_with(suffix),
        None => pattern == name,
    };
    name.parse::<IpAddr>().is_ok()
        || ["localhost", "*.localhost"].into_iter().any(matches)
        || allowed.iter().map(String::as_str).any(matches)
}

/// The scheme cannot be compared, because a proxy in front may have ended TLS.
fn same_origin(origin: &str, host: &str) -> bool {
    let (site, usual_port) = match origin.split_once("://") {
        Some(("http", site)) => (site, ":80"),
        Some(("https", site)) => (site, ":443"),
        _ => return false,
    };
    site.trim_end_matches(usual_port).eq_ignore_ascii_case(host.trim_end_matches(usual_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let mut request = Request::builder().header(header::HOST, host);
        if let Some(origin) = origin {
            request = request.header(header::ORIGIN, origin);
        }
        let allowed = ["Jobs.example:7420", "*.svc.example"].map(name_of);
        check(&allowed, &request.body(Default::default()).unwrap()).is_ok()
    }

    #[test]
    fn only_addresses_localhost_and_allowed_names_pass() {
        for host in ["127.0.0.1:1", "[::1]:1", "LocalHost", "jobs.example.", "a.svc.example:9"] {
            assert!(passes(host, None), "{host}");
        }
        for host in ["other.example", "localhost.other.example", "127.0.0.1.x", "asvc.example", ""]
        {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn only_the_same_origin_passes() {
        assert!(passes("localhost:7420", Some("http://localhost:7420")));
        assert!(passes("jobs.example:443", Some("https://jobs.example")));
        for origin in ["http://localhost:8080", "http://other.example", "null", ""] {
            assert!(!passes("localhost:7420", Some(origin)), "{origin}");
        }
    }
}
