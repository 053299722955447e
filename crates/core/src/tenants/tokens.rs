//! Creating and revoking tokens. They are all in partition 0.

use duely_proto::DEFAULT;
use duely_proto::store::StoredToken;
use duely_proto::store::event::Kind;
use duely_proto::v1::{Role, Token};

use crate::checks::check_name;
use crate::command::Reply;
use crate::context::Context;
use crate::refusal::Refusal;

/// The name of the token in `--admin-token-file`.
pub const ADMIN_TOKEN_NAME: &str = "admin";

pub(crate) fn create(
    cx: &mut Context,
    actor: &str,
    mut token: Token,
    hash: [u8; 32],
) -> Result<Reply, Refusal> {
    check_name("token", &token.name)?;
    if cx.config().has_admin_token && token.name.eq_ignore_ascii_case(ADMIN_TOKEN_NAME) {
        return Err(Refusal::invalid("name: it belongs to the token of --admin-token-file"));
    } else if token.role() == Role::Unspecified {
        return Err(Refusal::invalid("role: it must be viewer, operator, admin or worker"));
    } else if cx.state().directory.token_hash(&token.name).is_some() {
        return Err(Refusal::conflict(format!("token {:?} exists already", token.name)));
    } else if let Some(name) =
        token.namespaces.iter().find(|name| cx.state().directory.namespace(name).is_none())
    {
        return Err(Refusal::not_found(format!("namespaces: there is no namespace {name:?}")));
    }
    (token.created, token.creator) = (Some(cx.wall().timestamp()), actor.into());
    let role = token.role().as_str_name().trim_start_matches("ROLE_").to_lowercase();
    let scope = if token.namespaces.is_empty() {
        "every namespace".into()
    } else {
        token.namespaces.join(", ")
    };
    cx.audit(actor, DEFAULT, "token.create", &token.name, format!("{role} in {scope}"));
    cx.record(Kind::TokenPut(StoredToken { token: Some(token.clone()), hash: hash.to_vec() }));
    Ok(Reply::Token(token))
}

pub(crate) fn revoke(cx: &mut Context, actor: &str, name: String) -> Result<Reply, Refusal> {
    if cx.state().directory.token_hash(&name).is_none() {
        return Err(match cx.config().has_admin_token && name == ADMIN_TOKEN_NAME {
            true => Refusal::precondition(
                "that token is not stored: change --admin-token-file, and restart the masters",
            ),
            false => Refusal::not_found(format!("there is no token {name:?}")),
        });
    }
    cx.audit(actor, DEFAULT, "token.revoke", &name, String::new());
    cx.record(Kind::TokenRevoked(name));
    Ok(Reply::Done)
}

/// Takes a namespace out of every token, and revokes those that named no other: a token that
/// names none holds everywhere. Gives a line on each.
pub(super) fn withdraw(cx: &mut Context, actor: &str, namespace: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (hash, token) in cx.state().directory.tokens.clone() {
        let mut token = (*token).clone();
        if token.namespaces.extract_if(.., |name| name == namespace).count() == 0 {
            continue;
        }
        let (name, detail) = (token.name.clone(), format!("namespace {namespace} was deleted"));
        if token.namespaces.is_empty() {
            cx.record(Kind::TokenRevoked(name.clone()));
            cx.audit(actor, DEFAULT, "token.revoke", &name, detail);
            lines.push(format!("token {name} held only there, and is revoked"));
        } else {
            cx.record(Kind::TokenPut(StoredToken { token: Some(token), hash }));
            cx.audit(actor, DEFAULT, "token.narrow", &name, detail);
            lines.push(format!("token {name} keeps its other namespaces"));
        }
    }
    lines
}
