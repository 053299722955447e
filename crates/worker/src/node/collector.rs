//! One request to an OTLP/HTTP collector, and what its answer means.

use std::path::PathBuf;
use std::time::Duration;

use duely_service::retry_after;
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response, Url};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::error::chain;
use crate::http::read_authorities;
use crate::{Error, Settings};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The most that is read of an answer.
const ANSWER_BYTES: usize = 64 << 10;

pub(super) enum Answer {
    /// It has the spans, but for this many, which must not be sent again.
    Taken {
        rejected: u64,
    },
    /// With the least wait that it has asked for.
    Later {
        cause: String,
        wait: Duration,
    },
    Refused {
        cause: String,
    },
}

pub(super) struct Collector {
    url: Url,
    headers: HeaderMap,
    authorities: Option<Vec<Certificate>>,
    client: OnceCell<Client>,
}

impl Collector {
    /// `variable` reads the environment.
    pub fn new(
        settings: &Settings,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Collector>, Error> {
        let Some(endpoint) = &settings.otlp_endpoint else {
            return match settings.otlp_ca.is_some() || !settings.otlp_headers.is_empty() {
                true => {
                    Err(Error::Invalid("--otlp-header and --otlp-ca need --otlp-endpoint".into()))
                }
                false => Ok(None),
            };
        };
        let mut url = endpoint.clone();
        let base = endpoint.path().trim_end_matches('/').trim_end_matches("/v1/traces");
        url.set_path(&format!("{base}/v1/traces"));

        let standard = |setting: &str| {
            let names = ["TRACES_", ""].map(|kind| format!("OTEL_EXPORTER_OTLP_{kind}{setting}"));
            let value = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
            names.into_iter().find_map(|name| Some((value(&name)?, name)))
        };
        // An application's own variables may hold the key of another collector.
        let is_ours = standard("ENDPOINT").is_none_or(|(theirs, _)| {
            Url::parse(theirs.trim()).is_ok_and(|theirs| theirs.origin() == url.origin())
        });
        let headers = match standard("HEADERS")
            .filter(|_| is_ours && settings.otlp_headers.is_empty())
        {
            Some((list, name)) => parse_headers(&name, list.split(','))?,
            None => {
                parse_headers("--otlp-header", settings.otlp_headers.iter().map(String::as_str))?
            }
        };
        let own = settings.otlp_ca.clone().map(|path| (path, "--otlp-ca".to_owned()));
        if own.is_some() && url.scheme() != "https" {
            return Err(Error::Invalid("--otlp-ca needs an --otlp-endpoint with https://".into()));
        }
        let file = standard("CERTIFICATE").filter(|_| is_ours && url.scheme() == "https");
        let file = own.or(file.map(|(path, name)| (PathBuf::from(path), name)));
        let authorities = file.map(|(path, name)| read_authorities(&name, &path)).transpose()?;
        let authorities = authorities.map(|(_, certificates)| certificates);
        Ok(Some(Collector { url, headers, authorities, client: OnceCell::new() }))
    }

    async fn client(&self) -> reqwest::Result<&Client> {
        let build = || async {
            // A redirect would take the headers to whatever host it names.
            let redirects =
                if self.headers.is_empty() { Policy::default() } else { Policy::none() };
            let client = Client::builder().no_proxy().timeout(TIMEOUT).redirect(redirects);
            match &self.authorities {
                Some(authorities) => client.tls_certs_only(authorities.clone()),
                // Plain HTTP must work on a machine that has no authorities installed.
                None if self.url.scheme() == "http" => client.tls_certs_only([]),
                None => client,
            }
            .build()
        };
        self.client.get_or_try_init(build).await
    }

    /// No cause quotes the URL, a header or the answer's body, any of which can hold a secret.
    pub async fn post(&self, json: Vec<u8>) -> Answer {
        let send = async {
            let request = self.client().await?.post(self.url.clone());
            let request = request.header(CONTENT_TYPE, "application/json");
            request.headers(self.headers.clone()).body(json).send().await
        };
        let response = match send.await {
            Ok(response) => response,
            Err(error) => {
                return Answer::Later { cause: chain(&error.without_url()), wait: Duration::ZERO };
            }
        };
        let cause = format!("the collector answered {}", response.status());
        match response.status().as_u16() {
            200..300 => Answer::Taken { rejected: rejected(response).await.unwrap_or(0) },
            429 | 502 | 503 | 504 => {
                let wait = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
                let wait = wait.and_then(|text| retry_after(text, jiff::Timestamp::now()));
                Answer::Later { cause, wait: wait.unwrap_or_default() }
            }
            401 | 403 => Answer::Refused { cause: cause + ": check --otlp-header" },
            _ => Answer::Refused { cause },
        }
    }
}

async fn rejected(mut response: Response) -> Option<u64> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.ok()?.filter(|_| body.len() < ANSWER_BYTES) {
        body.extend(chunk);
    }
    let answer: Value = serde_json::from_slice(&body).ok()?;
    // Protobuf's JSON writes a 64-bit number as text, and reads either.
    let count = &answer["partialSuccess"]["rejectedSpans"];
    count.as_u64().or_else(|| count.as_str()?.parse().ok())
}

/// Reads `NAME=VALUE` pairs with percent-encoded values, as OpenTelemetry's variables have them.
/// A mistake is named by its place, since any part of it may be the secret.
fn parse_headers<'a>(
    source: &str,
    pairs: impl Iterator<Item = &'a str>,
) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    for (pair, place) in pairs.zip(1..).filter(|(pair, _)| !pair.trim().is_empty()) {
        let invalid = |cause| Error::Invalid(format!("{source}, header {place}: {cause}"));
        let named = pair.split_once('=').and_then(|(name, value)| {
            Some((HeaderName::try_from(name.trim()).ok()?, value.trim()))
        });
        let (name, value) = named.ok_or_else(|| invalid("write NAME=VALUE, and a comma as %2C"))?;
        let mut value = HeaderValue::from_bytes(&Vec::from_iter(percent_decode_str(value)))
            .map_err(|_| invalid("its value has a control character"))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(flags: &[&str], variables: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let settings = Settings {
            otlp_endpoint: "https://collector.test:4318".parse().ok(),
            otlp_headers: flags.iter().map(|flag| flag.to_string()).collect(),
            ..Settings::default()
        };
        let variable = |name: &str| {
            let name = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
            variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned())
        };
        let collector = Collector::new(&settings, variable).map_err(|error| error.to_string())?;
        let line =
            |(name, value): (_, &HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
        Ok(collector.unwrap().headers.iter().map(line).collect())
    }

    #[test]
    fn the_flag_comes_before_the_variables_which_count_only_for_their_own_collector() {
        let general = ("HEADERS", " A = Basic%20eA== , b=1%2C2,");
        assert_eq!(headers(&[], &[general]).unwrap(), ["a: Basic eA==", "b: 1,2"]);
        assert_eq!(headers(&[], &[general, ("TRACES_HEADERS", "c=3")]).unwrap(), ["c: 3"]);
        assert_eq!(headers(&["d=4"], &[general]).unwrap(), ["d: 4"]);
        let count = |endpoint| headers(&[], &[general, ("ENDPOINT", endpoint)]).unwrap().len();
        assert_eq!([count("https://collector.test:4318/"), count("https://other.test")], [2, 0]);
    }

    #[test]
    fn a_mistake_in_a_header_is_named_without_its_text() {
        for wrong in ["hunter2", "Authorization: Basic hunter2==", "a=hunter2%0A"] {
            let error = headers(&["fine=1", wrong], &[]).unwrap_err();
            assert!(error.contains("--otlp-header, header 2: ") && !error.contains("hunter2"));
        }
    }
}
