//! What a program sets up once.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels. A later SIGINT ends the process at once, for the person
/// who presses Ctrl-C twice. Call it inside a Tokio runtime.
pub fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let cancel = stop.clone();
    tokio::spawn(async move {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        tracing::info!(signal, "stopping");
        cancel.cancel();
        if interrupt.recv().await.is_some() {
            tracing::warn!("interrupted again: exiting at once");
            std::process::exit(130);
        }
    });
    Ok(stop)
}

/// Chooses the process's TLS implementation. Call it before making any TLS or HTTP client;
/// calling it again does nothing.
pub fn install_crypto() {
    // The only error is that one is installed already.
    let _ = crypto().install_default();
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Lifts the soft limit on open files, often 1,024, to the hard one. Child processes inherit it.
pub fn raise_file_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536).max(soft), hard)
    });
    if let Err(error) = raised {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// This machine's name, or `localhost` if it has none.
pub fn hostname() -> String {
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    name.filter(|name| !name.is_empty()).unwrap_or_else(|| "localhost".into())
}
