//! A client for each etcd member, and the choice among them.
//!
//! The client library has no failover or timeout of its own: given several endpoints, it keeps
//! sending requests to a dead one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use futures::future::select_ok;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::args::{entries, is_host_and_port, read_pem};
use crate::health::{Fault, Monitor};
use crate::problems::Problems;
use crate::{BackendArgs, Error, Problem, ProblemKind, Result};

const TRY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one member may keep a hedged request to itself.
const HEDGE_AFTER: Duration = Duration::from_millis(200);

pub(super) type EtcdResult<T> = Result<T, etcd_client::Error>;

pub(super) struct Endpoints {
    members: Vec<Endpoint>,
    /// The member that answered last.
    preferred: AtomicUsize,
    /// Whether the last request since the last probe was answered.
    answered: AtomicBool,
    options: ConnectOptions,
    /// With TLS: the flags that name its files, which are read again for each connection.
    tls_files: Option<BackendArgs>,
    pub(super) monitor: Monitor,
    pub(super) problems: Problems,
}

struct Endpoint {
    url: String,
    /// Made on first use, because signing in needs an answer.
    client: Mutex<Option<Client>>,
}

/// Why one try failed.
enum Failure {
    /// Another member may do better.
    Member(Fault, String),
    /// The cluster's own answer.
    Refused(String),
    LeaseGone,
}

impl Endpoints {
    pub(super) fn new(args: &BackendArgs) -> Result<Self> {
        let given = entries("--etcd", &args.etcd)?;
        let tls = args.etcd_ca.is_some()
            || args.etcd_cert.is_some()
            || given.iter().any(|url| url.to_ascii_lowercase().starts_with("https://"));
        let urls = given.iter().map(|url| normalize(url, tls)).collect::<Result<Vec<_>>>()?;

        let mut options = ConnectOptions::new()
            .with_connect_timeout(TRY_TIMEOUT)
            // etcd hangs up on a client that pings more often than every 5 s, or while idle.
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(3))
            .with_keep_alive_while_idle(false)
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if tls {
            options = options.with_tls(tls_options(args)?);
        }
        if let (Some(user), Some(password)) = (&args.etcd_user, &args.etcd_password) {
            options = options.with_user(user, &password.0);
        }
        Ok(Self {
            monitor: Monitor::new(format!("etcd at {}", urls.join(","))),
            problems: Problems::default(),
            members: urls
                .into_iter()
                .map(|url| Endpoint { url, client: Mutex::new(None) })
                .collect(),
            preferred: AtomicUsize::new(0),
            answered: AtomicBool::new(false),
            options,
            tls_files: tls.then(|| args.clone()),
        })
    }

    /// Tries the request on each member in turn, until the cluster answers.
    pub(super) async fn call<T, F: Future<Output = EtcdResult<T>>>(
        &self,
        verb: &str,
        subject: &str,
        request: impl Fn(Client) -> F,
    ) -> Result<T> {
        let mut cause = String::new();
        for index in self.rotation() {
            match self.attempt(index, &request).await {
                Ok(answer) => return Ok(answer),
                Err(Failure::LeaseGone) => return Err(Error::LeaseGone),
                Err(Failure::Member(_, why)) => cause = why,
                Err(Failure::Refused(why)) => {
                    // Every tenant sees this, and a key can name another one.
                    let what = if subject.starts_with('/') { "a key" } else { subject };
                    let message = format!("etcd refuses to {verb} {what}: {why}");
                    self.problems.report(Problem::warning(ProblemKind::Etcd, verb, message));
                    cause = why;
                    break;
                }
            }
        }
        Err(Error::unavailable(format!("{verb} {subject} in etcd"), cause))
    }

    /// Asks one more member whenever the others are slow, and takes the first answer. It is for
    /// requests that may safely arrive several times and in any order.
    pub(super) async fn hedge<T, F: Future<Output = EtcdResult<T>>>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Option<T> {
        let request = &request;
        let tries = self.rotation().zip(0..).map(|(index, turn)| {
            Box::pin(async move {
                if turn > 0 {
                    sleep(HEDGE_AFTER * turn).await;
                }
                self.attempt(index, request).await
            })
        });
        select_ok(tries).await.ok().map(|(answer, _)| answer)
    }

    /// Reads `key` and tells the monitor how it went. A healthy process's own requests, such as
    /// its renewals, make that needless.
    pub(super) async fn probe(&self, key: &str) -> bool {
        if self.answered.swap(false, Ordering::Relaxed) && self.monitor.is_clear() {
            return true;
        }
        let mut failure = None;
        for index in self.rotation() {
            match self.attempt(index, &async |mut etcd: Client| etcd.get(key, None).await).await {
                Err(Failure::Member(fault, cause)) => {
                    // Start afresh: the connection may be half dead, or its token outdated.
                    *self.members[index].client.lock().await = None;
                    if failure.is_none() || fault == Fault::SignIn {
                        failure = Some((fault, cause));
                    }
                }
                // A refusal is an answer too: this role may not be allowed to read the key.
                _ => {
                    self.answered.store(false, Ordering::Relaxed);
                    self.monitor.succeeded();
                    return true;
                }
            }
        }
        if let Some((fault, cause)) = failure {
            self.monitor.failed(fault, &cause);
        }
        false
    }

    fn rotation(&self) -> impl Iterator<Item = usize> + use<> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.members.len());
        (0..count).map(move |step| (first + step) % count)
    }

    async fn attempt<T, F: Future<Output = EtcdResult<T>>>(
        &self,
        index: usize,
        request: &impl Fn(Client) -> F,
    ) -> Result<T, Failure> {
        let answer = timeout(TRY_TIMEOUT, async { request(self.client(index).await?).await }).await;
        let outcome = match answer {
            Ok(answer) => answer.map_err(classify),
            Err(_) => Err(Failure::Member(Fault::Unreachable, "no answer in time".into())),
        };
        let failed = matches!(outcome, Err(Failure::Member(..)));
        self.answered.store(!failed, Ordering::Relaxed);
        if failed {
            // Move on even if the caller gives up now.
            let (next, order) = ((index + 1) % self.members.len(), Ordering::Relaxed);
            let _ = self.preferred.compare_exchange(index, next, order, order);
        } else {
            self.preferred.store(index, Ordering::Relaxed);
        }
        outcome
    }

    async fn client(&self, index: usize) -> EtcdResult<Client> {
        let member = &self.members[index];
        let mut slot = member.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let mut options = self.options.clone();
        match self.tls_files.as_ref().map(tls_options) {
            Some(Ok(tls)) => options = options.with_tls(tls),
            Some(Err(cause)) => {
                tracing::warn!("{cause}; using the files as they were at the start")
            }
            None => {}
        }
        let client = Client::connect([&member.url], Some(options)).await?;
        Ok(slot.insert(client).clone())
    }
}

fn normalize(url: &str, tls: bool) -> Result<String> {
    let scheme = if tls { "https" } else { "http" };
    let (given, address) = url.split_once("://").unwrap_or((scheme, url));
    let address = address.trim_end_matches('/');
    if tls && given.eq_ignore_ascii_case("http") {
        return Err(Error::Invalid(format!("--etcd {url}: TLS is on, so it must be https://")));
    }
    if !given.eq_ignore_ascii_case(scheme) || !is_host_and_port(address) {
        return Err(Error::Invalid(format!("--etcd {url}: expected {scheme}://HOST:PORT")));
    }
    Ok(format!("{scheme}://{address}"))
}

fn tls_options(args: &BackendArgs) -> Result<TlsOptions> {
    let mut tls = match &args.etcd_ca {
        Some(ca) => {
            TlsOptions::new().ca_certificate(Certificate::from_pem(read_pem("--etcd-ca", ca)?))
        }
        None => TlsOptions::new().with_native_roots(),
    };
    if let (Some(cert), Some(key)) = (&args.etcd_cert, &args.etcd_key) {
        let (cert, key) = (read_pem("--etcd-cert", cert)?, read_pem("--etcd-key", key)?);
        tls = tls.identity(Identity::from_pem(cert, key));
    }
    // Building an endpoint parses the files, so that a bad one is refused now and not retried.
    tonic::transport::Endpoint::from_static("https://localhost")
        .tls_config(tls.clone())
        .map_err(|error| Error::Invalid(format!("etcd's TLS settings: {}", root_cause(&error))))?;
    Ok(tls)
}

fn classify(error: etcd_client::Error) -> Failure {
    let etcd_client::Error::GRpcStatus(status) = error else {
        return Failure::Member(Fault::Unreachable, error.to_string());
    };
    let message = status.message().trim_start_matches("etcdserver: ").to_owned();
    if message.contains("lease not found") {
        return Failure::LeaseGone;
    }
    if message.contains("user name is empty") {
        return Failure::Member(Fault::SignIn, "it wants --etcd-user and --etcd-password".into());
    }
    if message.starts_with("authentication") || message.contains("auth store is old") {
        return Failure::Member(Fault::SignIn, message);
    }
    match status.code() {
        Code::Unauthenticated => Failure::Member(Fault::SignIn, message),
        Code::InvalidArgument
        | Code::PermissionDenied
        | Code::ResourceExhausted
        | Code::OutOfRange => Failure::Refused(message),
        _ => {
            let cause = std::error::Error::source(&status).map_or(message, root_cause);
            Failure::Member(Fault::Unreachable, cause)
        }
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
