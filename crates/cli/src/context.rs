//! What a command that talks to a cluster needs.

use anyhow::{Context as _, Result};
use duely_client::{Api, Builder, Client};
use duely_service::TokenFile;
use nix::unistd::{Uid, User};
use serde_json::Value;

use crate::global::{Format, Global};
use crate::logins::Logins;
use crate::out::{self, json::ToJson, table::Table, text::neutral};
use crate::usage::Usage;

pub struct Context {
    pub client: Client,
    pub format: Format,
    /// The first master's URL, with no slash at its end.
    pub url: String,
}

/// The rows of a list, and whether a limit has left some out.
pub struct List<T> {
    pub rows: Vec<T>,
    pub more: bool,
}

impl<T> From<Vec<T>> for List<T> {
    fn from(rows: Vec<T>) -> List<T> {
        List { rows, more: false }
    }
}

impl Context {
    pub fn new(global: &Global) -> Result<Context> {
        let builder = Client::builder(&global.server);
        let builder = if let Some(path) = global.token_file() {
            let file = TokenFile::open(path).map_err(Usage)?;
            builder.token_from(move || file.token())
        } else if let Some(token) = global.token() {
            builder.token(token)
        } else {
            builder.token(Logins::read()?.secret(global).unwrap_or_default())
        };
        Context::build(global, builder)
    }

    /// With this secret, whatever token is set. An empty one is not sent.
    pub fn holding(global: &Global, secret: &str) -> Result<Context> {
        Context::build(global, Client::builder(&global.server).token(secret))
    }

    fn build(global: &Global, mut builder: Builder) -> Result<Context> {
        if let Some(namespace) = &global.namespace {
            builder = builder.namespace(namespace);
        }
        if let Some(path) = &global.tls_ca {
            let pem = std::fs::read(path);
            builder = builder.tls_ca(pem.with_context(|| format!("--tls-ca {}", path.display()))?);
        }
        if let Some(user) = user() {
            builder = builder.user(user);
        }
        let client = builder.build().map_err(|error| Usage(error.to_string()))?;
        Ok(Context { client, format: global.output, url: url(global) })
    }

    pub fn api(&self) -> Api<'_> {
        self.client.api()
    }

    /// Prints `value` as JSON, or else what `text` makes.
    pub fn print(&self, value: &impl ToJson, text: impl FnOnce() -> String) -> Result<()> {
        match self.format {
            Format::Json => out::json::print(&value.to_exact_json()),
            Format::Table => out::print(text()),
        }
    }

    /// Prints a list. An empty table is left out, and `none` said on standard error.
    pub fn list<T: ToJson, const N: usize>(
        &self,
        list: impl Into<List<T>>,
        none: &str,
        headings: [&'static str; N],
        cells: impl Fn(&T) -> [out::table::Cell; N],
    ) -> Result<()> {
        let List { rows, more } = list.into();
        if rows.is_empty() && self.format == Format::Table {
            out::note(none);
            return Ok(());
        }
        self.print(&&rows[..], || Table::new(headings, rows.iter().map(cells)).to_string())?;
        if more {
            out::note(format_args!("These are the first {}; --limit 0 lists all.", rows.len()));
        }
        Ok(())
    }

    /// Passes the master's warnings on, on standard error.
    pub fn warn(&self, warnings: &[String]) {
        warnings.iter().for_each(|it| out::note(format_args!("warning: {}", neutral(it))));
    }

    /// Reports a change that has no answer of its own.
    pub fn done(&self, json: Value, sentence: impl AsRef<str>) -> Result<()> {
        self.print(&json, || neutral(sentence.as_ref()) + "\n")
    }
}

fn url(global: &Global) -> String {
    let address = global.server.first().map_or("", |it| it.trim().trim_end_matches('/'));
    match (address.contains("://"), &global.tls_ca) {
        (true, _) => address.into(),
        (false, Some(_)) => format!("https://{address}"),
        (false, None) => format!("http://{address}"),
    }
}

/// The login name, which a cluster without tokens records as the author of a change.
pub fn user() -> Option<String> {
    let set = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    let account = || Some(User::from_uid(Uid::current()).ok()??.name);
    set("USER").or_else(|| set("LOGNAME")).or_else(account)
}
