//! The `http` handler.

mod egress;
mod request;
mod response;
mod template;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use duely_proto::v1::action::Kind;
use percent_encoding::{CONTROLS, percent_encode};
use reqwest::header::LOCATION;
use reqwest::{Certificate, Client, Proxy, Response};

pub use egress::HostRule;
pub(crate) use template::URL_UNSAFE;

use self::egress::{Egress, Refused};
use self::request::Call;
use crate::attempt::{Attempt, HandlerResult};
use crate::error::chain;
use crate::{Error, Failure, Settings};

const REDIRECTS: usize = 5;

/// Reads a PEM file of authorities.
pub(crate) fn read_authorities(
    flag: &str,
    path: &Path,
) -> Result<(Vec<u8>, Vec<Certificate>), Error> {
    let invalid = |cause: String| Error::Invalid(format!("{flag} {}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| invalid(cause.to_string()))?;
    let pem = crate::attempt::values::without_bom(&bytes);
    match Certificate::from_pem_bundle(pem) {
        Ok(found) if !found.is_empty() => Ok((pem.to_vec(), found)),
        _ => Err(invalid("it holds no certificate in PEM".into())),
    }
}

pub(crate) struct Http {
    egress: Arc<Egress>,
    proxy: Option<Proxy>,
    authorities: Vec<Certificate>,
    /// Built at the first use, since loading the system's authorities takes time and memory.
    client: OnceLock<Result<Client, String>>,
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Http, Error> {
        // The URL can hold a password, so the message leaves it out.
        let proxy = settings.http_proxy.as_ref().map(Proxy::all).transpose();
        let proxy =
            proxy.map_err(|_| Error::Invalid("--http-proxy is not a proxy's URL".into()))?;
        let authorities = settings.http_ca.as_ref().map(|path| read_authorities("--http-ca", path));
        Ok(Http {
            egress: Arc::new(Egress {
                allow: settings.http_allow.clone(),
                deny: settings.http_deny.clone(),
                proxied: proxy.is_some(),
            }),
            proxy,
            authorities: authorities.transpose()?.unwrap_or_default().1,
            client: OnceLock::new(),
        })
    }

    fn client(&self) -> Result<&Client, Failure> {
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("duely/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(10))
                .tcp_keepalive(Duration::from_secs(30))
                // Below the five seconds after which many servers close an idle connection.
                .pool_idle_timeout(Duration::from_secs(4))
                .no_proxy();
            match &self.proxy {
                Some(proxy) => builder.proxy(proxy.clone()),
                None => builder.dns_resolver(egress::Resolver(self.egress.clone())),
            }
        };
        let client = self.client.get_or_init(|| {
            let built = builder().tls_certs_merge(self.authorities.clone()).build();
            // A machine with no authorities of its own can still call plain HTTP, and --http-ca.
            let built =
                built.or_else(|_| builder().tls_certs_only(self.authorities.clone()).build());
            built.map_err(|cause| chain(&cause))
        });
        client
            .as_ref()
            .map_err(|cause| Failure::new(format!("cannot make an HTTP client: {cause}")))
    }

    pub async fn run(self: Arc<Self>, attempt: Arc<Attempt>) -> HandlerResult {
        let Some(Kind::Http(job)) = attempt.kind() else {
            return Err(Failure::permanent("no URL"));
        };
        let work = async {
            let call = Call::new(&attempt, job).await?;
            let client = self.client()?;
            attempt.begin()?;
            response::interpret(&attempt, job, self.follow(client, call).await?).await
        };
        attempt.unless_stopped(work).await
    }

    /// Sends the request and follows its redirects, checking each stop.
    async fn follow(&self, client: &Client, mut call: Call) -> Result<Response, Failure> {
        for _ in 0..=REDIRECTS {
            self.egress.check_url(&call.url).map_err(Failure::permanent)?;
            let response =
                call.build(client).send().await.map_err(|cause| unanswered(&call, cause))?;
            let location = response
                .headers()
                .get(LOCATION)
                // Many servers send raw UTF-8 here.
                .map(|value| percent_encode(value.as_bytes(), CONTROLS).to_string());
            match (response.status().as_u16(), location) {
                (status @ (301..=303 | 307 | 308), Some(location)) => {
                    call.redirect(status, &location)?
                }
                _ => return Ok(response),
            }
        }
        Err(Failure::permanent(format!("more than {REDIRECTS} redirects")))
    }
}

/// Names only the host, since the rest of a URL can be a secret.
fn unanswered(call: &Call, cause: reqwest::Error) -> Failure {
    let mut causes =
        std::iter::successors(std::error::Error::source(&cause), |cause| cause.source());
    if let Some(refused) = causes.find_map(|cause| cause.downcast_ref::<Refused>()) {
        return Failure::permanent(refused);
    }
    let retry = !cause.is_builder();
    let origin = call.url.origin().ascii_serialization();
    let message = format!("no answer from {origin}: {}", chain(&cause.without_url()));
    Failure { retry, ..Failure::new(message) }
}
