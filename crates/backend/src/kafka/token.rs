//! Signing in by OAUTHBEARER, with tokens that a command of the operator's prints.
//!
//! librdkafka asks for a token only when a client is polled, and several of ours never are. So one
//! task runs the command, and hands each token to every live client.

use std::ffi::{CString, c_char};
use std::process::Stdio;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_t};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::problems::Problems;
use crate::{Problem, ProblemKind, lock};

const FLAG: &str = "--kafka-token-command";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT: u64 = 64 << 10;
const RETRY: Duration = Duration::from_secs(2);
/// For a token whose lifetime the command does not give.
const DEFAULT_RENEWAL: Duration = Duration::from_secs(60);
const LONGEST_RENEWAL: Duration = Duration::from_secs(3600);
/// The lifetime that clients are told. The broker is the judge of when a token has expired.
const CLAIMED_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct Tokens {
    /// SASL extensions: each key, and then its value.
    extensions: Vec<CString>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<CString>,
    failure: Option<String>,
    /// The addresses of the live clients.
    clients: Vec<usize>,
}

/// Keeps one client supplied with tokens, until it is dropped.
pub(super) struct Subscription {
    tokens: Arc<Tokens>,
    client: usize,
}

#[allow(unsafe_code, reason = "rdkafka can set a token only while a client is polled")]
impl Tokens {
    /// Runs the command now, and again before each token expires.
    pub(super) fn start(command: &str, extensions: Vec<CString>, problems: &Problems) -> Arc<Self> {
        let tokens = Arc::new(Self { extensions, state: Mutex::default() });
        tokio::spawn(renew(Arc::downgrade(&tokens), command.to_owned(), problems.clone()));
        tokens
    }

    /// Why the command failed, if its last run did.
    pub(super) fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    /// # Safety
    /// The subscription must be dropped before the client is.
    pub(super) unsafe fn subscribe(self: &Arc<Self>, client: *mut rd_kafka_t) -> Subscription {
        let (mut state, client) = (lock(&self.state), client.expose_provenance());
        state.clients.push(client);
        self.hand_out(&state, state.clients.len() - 1);
        Subscription { tokens: self.clone(), client }
    }

    /// Gives the token to the clients from this index on.
    fn hand_out(&self, state: &State, from: usize) {
        let Some(token) = &state.token else { return };
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + CLAIMED_LIFETIME;
        let mut extensions: Vec<*const c_char> =
            self.extensions.iter().map(|e| e.as_ptr()).collect();
        for &client in &state.clients[from..] {
            // SAFETY: a client leaves the list, under the lock that the caller holds, before it is
            // destroyed. librdkafka copies the strings. It refuses only what was checked before.
            unsafe {
                rd_kafka_oauthbearer_set_token(
                    std::ptr::with_exposed_provenance_mut(client),
                    token.as_ptr(),
                    expiry.as_millis() as i64,
                    c"duely".as_ptr(),
                    extensions.as_mut_ptr(),
                    extensions.len(),
                    null_mut(),
                    0,
                );
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.tokens.state).clients.retain(|client| *client != self.client);
    }
}

async fn renew(tokens: Weak<Tokens>, command: String, problems: Problems) {
    while tokens.strong_count() > 0 {
        let outcome = tokio::time::timeout(COMMAND_TIMEOUT, run(&command)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("it ran for {COMMAND_TIMEOUT:?}")));
        let Some(tokens) = tokens.upgrade() else { return };
        let pause = match outcome.and_then(|output| parse(&output)) {
            Ok((token, renewal)) => {
                let mut state = lock(&tokens.state);
                (state.token, state.failure) = (Some(token), None);
                tokens.hand_out(&state, 0);
                problems.resolve(ProblemKind::Token, FLAG);
                renewal
            }
            Err(cause) => {
                let message = format!("{FLAG} failed: {cause}");
                problems.report(Problem::warning(ProblemKind::Token, FLAG, &message));
                lock(&tokens.state).failure = Some(message);
                RETRY
            }
        };
        drop(tokens);
        tokio::time::sleep(pause).await;
    }
}

/// Returns what the command printed.
async fn run(command: &str) -> Result<String, String> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(Stdio::null()).kill_on_drop(true);
    let child = shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| error.to_string())?;
    let (output, errors) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    let status = child.wait().await.map_err(|error| error.to_string())?;
    match errors.lines().map(str::trim).rfind(|line| !line.is_empty()) {
        _ if status.success() => Ok(output),
        Some(line) => Err(format!("{line:.300} ({status})")),
        None => Err(status.to_string()),
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let (mut pipe, mut bytes) =
        (pipe.expect("both outputs are piped").take(MAX_OUTPUT + 1), vec![]);
    match pipe.read_to_end(&mut bytes).await.map_err(|error| error.to_string())? as u64 {
        ..=MAX_OUTPUT => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        _ => Err(format!("it printed more than {MAX_OUTPUT} bytes")),
    }
}

/// The token, and how soon to get the next. No error quotes the output, which is a secret.
fn parse(output: &str) -> Result<(CString, Duration), String> {
    let lines = output.trim_start_matches('\u{feff}').lines().map(str::trim);
    let (token, renewal) = match lines.filter(|line| !line.is_empty()).collect::<Vec<_>>()[..] {
        [] => return Err("it printed no token".into()),
        [token] => (token, DEFAULT_RENEWAL),
        [token, seconds] => match seconds.parse() {
            // A larger number is a time of expiry, given by mistake.
            Ok(seconds @ 1..1_000_000_000) => (token, Duration::from_secs(seconds) / 2),
            _ => return Err("its second line must be the seconds that the token lasts".into()),
        },
        _ => return Err("it must print a token, and at most one more line".into()),
    };
    let is_token =
        token.bytes().all(|byte| byte.is_ascii_graphic()) && !token.starts_with(['{', '"']);
    let token = CString::new(token).ok().filter(|_| is_token);
    let token = token.ok_or("its first line must be the token alone, with no JSON or spaces")?;
    Ok((token, renewal.min(LONGEST_RENEWAL)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_may_be_followed_by_its_lifetime() {
        assert_eq!(parse("a.b.c"), Ok((c"a.b.c".into(), DEFAULT_RENEWAL)));
        let untidy = "\u{feff}\r\na.b.c \r\n900\r\n\r\n";
        assert_eq!(parse(untidy), Ok((c"a.b.c".into(), Duration::from_secs(450))));
    }

    #[test]
    fn other_output_is_refused_and_never_quoted() {
        for output in ["", "Bearer hunter2", r#"{"token":"hunter2"}"#, "hunter2\n1790000000"] {
            assert!(!parse(output).unwrap_err().contains("hunter2"));
        }
    }

    #[tokio::test]
    async fn a_command_that_fails_or_floods_is_an_error() {
        assert_eq!(run("echo no key >&2; exit 3").await.unwrap_err(), "no key (exit status: 3)");
        assert!(run("head -c 100000 /dev/zero").await.unwrap_err().contains("more than 65536"));
    }
}
