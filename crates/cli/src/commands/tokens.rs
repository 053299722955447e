//! Tokens, and the list of people's sessions.

use anyhow::Result;
use duely_proto::time::{Micros, duration};
use duely_proto::v1;
use serde_json::json;

use crate::context::Context;
use crate::out::json::{ToJson, word};
use crate::out::table::cells;
use crate::out::text::{absolute, now, relative};
use crate::{out, values};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Create a token and print its secret, which is shown only this once
    Create {
        name: String,
        /// What it may do
        #[arg(long, ignore_case = true, value_parser = values::role(), default_value = "viewer")]
        role: v1::Role,
        /// Where it may do that [default: the namespace of -n, or else `default`]
        #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
        namespaces: Vec<String>,
        /// In every namespace, also those created later
        #[arg(long, conflicts_with = "namespaces")]
        all_namespaces: bool,
        /// For how long it is valid [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        expires: Option<i64>,
    },
    /// List tokens, with their expiry and their last use
    List,
    /// Give a token a new secret, and print that
    Rotate {
        name: String,
        /// For how long the old secret stays valid; 0s ends it at once
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
        overlap: i64,
        /// For how long the new secret is valid [default: as long as the old one was]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        expires: Option<i64>,
    },
    /// Make a token useless
    Revoke { name: String },
    /// List the people who are signed in
    Sessions,
}

fn lifetime(text: &str) -> Result<i64, String> {
    let micros = values::duration(text).map_err(|cause| cause.to_string())?;
    if micros > 0 { Ok(micros) } else { Err("it must be longer than 0s".into()) }
}

impl Token {
    pub async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Token::Create { name, role, mut namespaces, all_namespaces, expires } => {
                if namespaces.is_empty() && !all_namespaces {
                    namespaces.push(cx.client.namespace().into());
                }
                let (role, lifetime) = (role.into(), expires.map(duration));
                let token = v1::Token { name, role, namespaces, lifetime, ..Default::default() };
                show_secret(cx, cx.api().create_token(token).await?)
            }
            Token::List => {
                let tokens = cx.api().list_tokens(Default::default()).await?.tokens;
                let headings =
                    ["TOKEN", "ROLE", "NAMESPACES", "CREATED", "BY", "EXPIRES", "LAST USED"];
                cx.list(tokens, "There are no tokens.", headings, |it| {
                    let (role, scope) = (word!(Role, it.role()), scope(&it.namespaces));
                    let (created, used) = (relative(it.created), relative(it.last_used));
                    cells![&it.name, role, scope, created, &it.creator, expiry(it), used]
                })
            }
            Token::Rotate { name, overlap, expires } => {
                let (overlap, lifetime) = (Some(duration(overlap)), expires.map(duration));
                let request = v1::RotateTokenRequest { name, overlap, lifetime };
                let rotated = cx.api().rotate_token(request).await?;
                out::note(match rotated.token.as_ref().and_then(|token| token.overlap_ends) {
                    Some(end) => format!("The old secret is valid until {}.", absolute(Some(end))),
                    None => "The old secret has ended.".into(),
                });
                show_secret(cx, rotated)
            }
            Token::Revoke { name } => {
                cx.api().revoke_token(v1::RevokeTokenRequest { name: name.clone() }).await?;
                cx.done(json!({"name": name, "revoked": true}), format!("Token {name} is revoked."))
            }
            Token::Sessions => {
                let sessions = cx.api().list_tokens(Default::default()).await?.sessions;
                let headings = ["PERSON", "ROLES", "SIGNED IN", "EXPIRES"];
                cx.list(sessions, "Nobody is signed in.", headings, |it| {
                    cells![&it.name, roles(it), relative(it.created), relative(it.expires)]
                })
            }
        }
    }
}

fn show_secret(cx: &Context, created: v1::CreateTokenResponse) -> Result<()> {
    let token = created.token.unwrap_or_default();
    out::note(format_args!(
        "Token {} has the role {} in {}{}. Keep its secret: it is not shown again.",
        token.name,
        word!(Role, token.role()),
        scope(&token.namespaces),
        token.expires.map_or(String::new(), |end| format!(", until {}", absolute(Some(end)))),
    ));
    let mut json = token.to_json();
    json["secret"] = created.secret.as_str().into();
    cx.done(json, created.secret)
}

fn expiry(token: &v1::Token) -> String {
    let mut text = match token.expires {
        None => "never".into(),
        Some(end) if end.micros() <= now() => format!("expired {}", relative(Some(end))),
        end => relative(end),
    };
    text.extend(token.overlap_ends.map(|end| format!(" (old secret: {})", relative(Some(end)))));
    text
}

fn scope(namespaces: &[String]) -> String {
    if namespaces.is_empty() { "every namespace".into() } else { namespaces.join(",") }
}

pub(super) fn roles(session: &v1::Session) -> String {
    let each = |it: &v1::RoleIn| format!("{} in {}", word!(Role, it.role()), scope(&it.namespaces));
    Vec::from_iter(session.roles.iter().map(each)).join("; ")
}
