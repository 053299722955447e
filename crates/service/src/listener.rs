//! One port that serves HTTP/1 and HTTP/2, and so gRPC, with or without TLS.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::Outage;
use crate::certificate::{Certificate, CertificateError};

/// How often a quiet HTTP/2 peer is pinged, and how long it has to answer.
const KEEP_ALIVE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(20));
const MAX_HEADER_BYTES: u32 = 64 * 1024;

/// Why a listener cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenError {
    #[error("cannot listen on {address}: {cause}")]
    Bind { address: String, cause: std::io::Error },
    #[error("cannot use {} for TLS: {cause}", path.display())]
    Tls { path: PathBuf, cause: String },
}

/// What a listener puts up with.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// A connection past this many is closed at once.
    pub connections: usize,
    /// The time allowed for the TLS handshake, for a connection's first request, and for each
    /// HTTP/1 request's headers.
    pub header_timeout: Duration,
    /// How long requests under way may go on once their connection is to close.
    pub grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let (header_timeout, grace) = (Duration::from_secs(10), Duration::from_secs(2));
        Self { connections: 10_000, header_timeout, grace }
    }
}

/// A bound port that is not served yet.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Arc<Certificate>>,
    limits: Limits,
}

impl Listener {
    /// Binds `HOST:PORT`. Port 0 takes a free one. The host `[::]` is every address of both
    /// families, or of IPv4 alone where the kernel has no IPv6.
    pub async fn bind(address: impl ToString) -> Result<Self, ListenError> {
        let address = address.to_string();
        let failed = |cause| ListenError::Bind { address: address.clone(), cause };
        let mut socket = TcpListener::bind(&address).await;
        if let Some(plain) = socket.as_ref().err().and_then(|error| without_ipv6(&address, error)) {
            socket = TcpListener::bind(plain).await;
        }
        let socket = socket.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        Ok(Self { socket, address, tls: None, limits: Limits::default() })
    }

    /// Serves only TLS, with this PEM certificate chain and key.
    pub fn with_tls(mut self, certificate: &Path, key: &Path) -> Result<Self, ListenError> {
        let loaded = Certificate::load(certificate, key)
            .map_err(|CertificateError { path, cause }| ListenError::Tls { path, cause })?;
        self.tls = Some(Arc::new(loaded));
        Ok(self)
    }

    /// Its certificate, if it serves TLS.
    pub fn certificate(&self) -> Option<Arc<Certificate>> {
        self.tls.clone()
    }

    /// Replaces the default limits.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The address bound.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Whether it serves TLS.
    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Serves until `stop`, and then gives the requests under way their grace.
    ///
    /// Each request carries its peer's address as [`ConnectInfo<SocketAddr>`].
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        self.serve_until(router, stop).await;
    }

    /// Like [`serve`](Self::serve), but the port stays bound and can be served again.
    pub async fn serve_until(&self, router: Router, stop: CancellationToken) {
        let (socket, address, tls, limits) =
            (&self.socket, self.address, self.tls.clone(), self.limits);
        // This builds the routes once, and not for each request.
        let router = router.with_state(());
        let server = Arc::new(Server { http: protocols(&limits), router, tls, limits, stop });
        let mut outage = Outage::new(format!("accept connections on {address}"));
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = server.stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            match accepted {
                Ok(_) if connections.len() >= limits.connections => {
                    outage.failed(format_args!("{} are open, the limit", limits.connections));
                }
                Ok((stream, peer)) => {
                    outage.succeeded();
                    // On `[::]`, an IPv4 peer comes with an IPv6 form of its address.
                    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                    connections.spawn(server.clone().accept(stream, peer));
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    outage.failed(error);
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        let drained = async { while connections.join_next().await.is_some() {} };
        let _ = timeout(limits.grace, drained).await;
    }
}

/// What to bind in place of `[::]`, if the error says that there is no IPv6.
fn without_ipv6(address: &str, error: &std::io::Error) -> Option<SocketAddr> {
    let wanted = address.parse::<SocketAddr>().ok()?;
    let has_none = error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT)
        || error.kind() == ErrorKind::AddrNotAvailable;
    (has_none && wanted.is_ipv6() && wanted.ip().is_unspecified())
        .then(|| (Ipv4Addr::UNSPECIFIED, wanted.port()).into())
}

fn protocols(limits: &Limits) -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_timeout)
        .max_buf_size(MAX_HEADER_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE.0)
        .keep_alive_timeout(KEEP_ALIVE.1)
        .max_header_list_size(MAX_HEADER_BYTES)
        // Another master opens a link for each of its direct workers, all on one connection.
        .max_concurrent_streams(32_768)
        .initial_stream_window_size(1 << 20)
        // Large requests that wait for their turn each keep a stream's window of it.
        .initial_connection_window_size(64 << 20);
    http
}

struct Server {
    http: Builder<TokioExecutor>,
    router: Router,
    tls: Option<Arc<Certificate>>,
    limits: Limits,
    stop: CancellationToken,
}

impl Server {
    async fn accept(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        // It fails only on a socket that is already dead, which the first read finds out.
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return self.converse(stream, peer).await };
        match timeout(self.limits.header_timeout, tls.acceptor().accept(stream)).await {
            Ok(Ok(stream)) => self.converse(stream, peer).await,
            Ok(Err(error)) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            Err(_) => tracing::debug!(%peer, "a TLS handshake timed out"),
        }
    }

    async fn converse<S>(&self, stream: S, peer: SocketAddr)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let used = Arc::new(AtomicBool::new(false));
        let service = self.router.clone().map_request({
            let used = used.clone();
            move |mut request: Request<_>| {
                used.store(true, Ordering::Relaxed);
                request.extensions_mut().insert(ConnectInfo(peer));
                request
            }
        });
        let service = TowerToHyperService::new(service);
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        // Hyper's own timeout starts only once it has told the two protocols apart.
        let unused = async {
            sleep(self.limits.header_timeout).await;
            if used.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        // A connection that was accepted just before the stop has its first request on the way.
        let stopped = async {
            self.stop.cancelled().await;
            let first_request = async {
                while !used.load(Ordering::Relaxed) {
                    sleep(Duration::from_millis(5)).await;
                }
            };
            let _ = timeout(self.limits.grace / 2, first_request).await;
        };
        tokio::select! {
            _ = connection.as_mut() => return,
            () = unused => {}
            () = stopped => {}
        }
        connection.as_mut().graceful_shutdown();
        if timeout(self.limits.grace, connection.as_mut()).await.is_err()
            && used.load(Ordering::Relaxed)
        {
            // A first request came just as the connection was given up. At a stop, the listener
            // cuts this short.
            let _ = connection.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::libc::{EADDRINUSE, EAFNOSUPPORT};

    use super::*;

    #[test]
    fn only_the_lack_of_ipv6_turns_every_address_into_every_ipv4_address() {
        let instead =
            |address, code| without_ipv6(address, &std::io::Error::from_raw_os_error(code));
        assert_eq!(instead("[::]:7420", EAFNOSUPPORT), "0.0.0.0:7420".parse().ok());
        assert_eq!(instead("[::]:7420", EADDRINUSE), None);
        assert_eq!(instead("[::1]:7420", EAFNOSUPPORT), None);
    }
}
