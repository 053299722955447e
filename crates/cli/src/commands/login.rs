//! Signing in through the cluster's identity provider, and out.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use axum::Router;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use duely_client::Code;
use duely_proto::v1;
use duely_service::Listener;
use duely_worker::CancellationToken;
use serde_json::json;
use tokio::sync::mpsc;

use super::tokens::roles;
use crate::context::Context;
use crate::global::Global;
use crate::logins::Logins;
use crate::out::{self, json::ToJson, text::absolute, text::neutral};

const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// The query that the browser comes back with.
type Fields = HashMap<String, String>;

#[derive(clap::Args)]
pub struct Login {
    /// Only print the address to open; the variable BROWSER names the program to open it with
    #[arg(long)]
    no_browser: bool,
}

impl Login {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (cx, listener) = (Context::holding(global, "")?, Listener::bind("127.0.0.1:0").await?);
        Logins::read()?;
        let request = v1::BeginSignInRequest { loopback_port: listener.local_addr().port().into() };
        let v1::BeginSignInResponse { url, state, verifier } =
            cx.api().begin_sign_in(request).await?;
        out::note(format_args!(
            "Sign in at this address:\n\n  {}\n\nA browser on another machine will end on a page \
             that does not load. Paste that page's address here.",
            neutral(&url)
        ));
        if !self.no_browser {
            open(&url);
        }
        let fields = tokio::time::timeout(PATIENCE, answer(listener, state)).await;
        let fields = fields.context("nobody signed in within 15 minutes")??;
        let Some(code) = fields.get("code").cloned() else {
            let said = ["error", "error_description"].into_iter().filter_map(|it| fields.get(it));
            bail!("the identity provider refused: {}", Vec::from_iter(said.cloned()).join(": "));
        };
        let finished = cx.api().finish_sign_in(v1::FinishSignInRequest { code, verifier }).await?;
        let path = Logins::read()?.store(global, &finished.secret)?;
        out::note(format_args!("The session is stored in {}.", path.display()));
        if global.token().is_some() || global.token_file().is_some() {
            out::warning("commands use the session only once no token and no token file is set");
        }
        let session = finished.session.unwrap_or_default();
        let (name, roles, end) = (&session.name, roles(&session), absolute(session.expires));
        cx.done(session.to_json(), format!("Signed in as {name}, until {end}: {roles}."))
    }
}

fn open(url: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = std::env::var_os("BROWSER").filter(|it| !it.is_empty()).unwrap_or(usual.into());
    // These programs open files and applications too.
    if url.starts_with("https://") || url.starts_with("http://") {
        let mut command = tokio::process::Command::new(program);
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // Where there is no browser, the printed address serves.
        let _ = command.spawn();
    }
}

/// Waits for the browser, or for its last address to be pasted.
async fn answer(listener: Listener, state: String) -> Result<Fields> {
    let (answers, mut answered) = mpsc::unbounded_channel();
    let take =
        move |fields: Fields| fields.get("state") == Some(&state) && answers.send(fields).is_ok();
    let take_pasted = take.clone();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let query =
                line.trim().parse::<Uri>().ok().and_then(|it| Query::try_from_uri(&it).ok());
            if !query.is_some_and(|Query(fields)| take_pasted(fields)) {
                out::note("That is not the last address of this sign-in.");
            }
        }
    });
    let page = async move |Query(fields): Query<Fields>| match take(fields) {
        true => (StatusCode::OK, "You can close this page, and go back to the terminal."),
        false => (StatusCode::BAD_REQUEST, "This is not the sign-in that the terminal waits for."),
    };
    let stop = CancellationToken::new();
    let wait = async {
        let _stop = stop.drop_guard_ref();
        answered.recv().await.context("the listener has stopped")
    };
    tokio::join!(wait, listener.serve(Router::new().route("/", get(page)), stop.clone())).0
}

#[derive(clap::Args)]
pub struct Logout {
    /// As an admin, end every session of this person in place of your own
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
}

impl Logout {
    pub async fn run(self, global: &Global) -> Result<()> {
        if let Some(name) = self.person {
            let cx = Context::new(global)?;
            cx.api().end_sessions(v1::EndSessionsRequest { name: name.clone() }).await?;
            return cx.done(json!({"name": name, "ended": true}), format!("{name} is signed out."));
        }
        let logins = Logins::read()?;
        let secret = logins.secret(global).unwrap_or_default();
        let cx = Context::holding(global, &secret)?;
        if secret.is_empty() {
            return cx
                .done(json!({"ended": false}), format!("You are not signed in to {}.", cx.url));
        }
        let ended = cx.api().sign_out(v1::Everything {}).await;
        logins.forget(&secret)?;
        match ended {
            Err(error) if error.code() != Some(Code::Unauthenticated) => Err(error)
                .context("the session is deleted here, but may stay valid until it expires"),
            _ => cx.done(json!({"ended": true}), format!("Signed out of {}.", cx.url)),
        }
    }
}
