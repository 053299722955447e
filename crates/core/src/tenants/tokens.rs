//! Creating and revoking tokens. They are all in partition 0.

use duely_proto::store::event::Kind;
use duely_proto::store::stored_secret::Kind as SecretKind;
use duely_proto::store::{StoredSecret, StoredToken};
use duely_proto::v1::{Role, Token};
use duely_proto::{DEFAULT, formats};

use crate::checks::check_name;
use crate::command::{Reply, newer_in};
use crate::context::Context;
use crate::formats::Formats;
use crate::refusal::Refusal;
use crate::time::{Span, Time};

/// The name of the token in `--admin-token-file`.
pub const ADMIN_TOKEN_NAME: &str = "admin";
const DAY: i64 = 86_400;
const LONGEST_LIFETIME: Span = Span::secs(36_500 * DAY);
/// For how long a secret that has ended is told apart from an unknown one.
const TOKEN_REMEMBERED: Span = Span::secs(90 * DAY);
const SESSION_REMEMBERED: Span = Span::secs(7 * DAY);

pub(crate) fn create(
    cx: &mut Context,
    formats: &Formats,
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
    (token.last_used, token.overlap_ends) = (None, None);
    let newer_field = newer_in("duely.v1.Token", [&token]);
    match (token.expires, token.lifetime) {
        (Some(_), Some(_)) => {
            return Err(Refusal::invalid("expires: give it or lifetime, not both"));
        }
        (Some(at), None) => set_lifetime(cx, &mut token, "expires", Time::of(at) - cx.wall())?,
        (None, Some(span)) => set_lifetime(cx, &mut token, "lifetime", Span::of(span))?,
        (None, None) => {}
    }
    formats.check(cx, newer_field.as_ref())?;
    formats.raise(cx, newer_field.as_ref());
    (token.created, token.creator) = (Some(cx.wall().timestamp()), actor.into());
    let role = token.role().as_str_name().trim_start_matches("ROLE_").to_lowercase();
    let scope = if token.namespaces.is_empty() {
        "every namespace".into()
    } else {
        token.namespaces.join(", ")
    };
    let mut detail = format!("{role} in {scope}");
    detail.extend(token.expires.map(|at| format!(", until {}", Time::of(at))));
    cx.audit(actor, DEFAULT, "token.create", &token.name, detail);
    cx.record(Kind::TokenPut(StoredToken { token: Some(token.clone()), hash: hash.to_vec() }));
    Ok(Reply::Token(token))
}

pub(super) fn set_lifetime(
    cx: &Context,
    token: &mut Token,
    field: &str,
    lifetime: Span,
) -> Result<(), Refusal> {
    if lifetime <= Span::ZERO || lifetime > LONGEST_LIFETIME {
        let message = format!("{field}: the token must expire in the future, and within 100 years");
        return Err(Refusal::invalid(message));
    }
    token.lifetime = Some(lifetime.duration());
    token.expires = Some((cx.wall() + lifetime).timestamp());
    Ok(())
}

/// The hash of a token's present secret.
pub(super) fn find(cx: &Context, name: &str) -> Result<Vec<u8>, Refusal> {
    cx.state().directory.token_hash(name).cloned().ok_or_else(|| {
        match cx.config().has_admin_token && name == ADMIN_TOKEN_NAME {
            true => Refusal::precondition(
                "that token is not stored: change the masters' --admin-token-file",
            ),
            false => Refusal::not_found(format!("there is no token {name:?}")),
        }
    })
}

pub(crate) fn revoke(cx: &mut Context, actor: &str, name: String) -> Result<Reply, Refusal> {
    let hash = find(cx, &name)?;
    cx.audit(actor, DEFAULT, "token.revoke", &name, String::new());
    remove(cx, name, hash);
    Ok(Reply::Done)
}

/// Ends the token's present secret, and any that overlaps with it.
fn remove(cx: &mut Context, name: String, hash: Vec<u8>) {
    cx.record(Kind::TokenRevoked(name.clone()));
    // A better refusal is no reason to shut older masters out.
    if cx.state().format() == formats::FIRST {
        return;
    }
    let overlapping = overlapping(cx, &hash).into_iter().map(|secret| secret.hash);
    let (kind, now) = (SecretKind::Revoked.into(), cx.wall().0);
    let revoked = StoredSecret { kind, name, since_us: now, ends_us: now, ..<_>::default() };
    for hash in overlapping.chain([hash]) {
        cx.record(Kind::SecretPut(StoredSecret { hash, ..revoked.clone() }));
    }
    forget_old_secrets(cx);
}

/// The former secrets that are still valid, of the token whose present secret has this hash.
pub(super) fn overlapping(cx: &Context, hash: &[u8]) -> Vec<StoredSecret> {
    let former = cx.state().directory.secrets().filter(|secret| secret.successor == hash);
    former.filter(|secret| Time(secret.ends_us) > cx.wall()).cloned().collect()
}

/// Whatever adds a secret calls this, so they cannot pile up.
pub(super) fn forget_old_secrets(cx: &mut Context) {
    let is_old = |secret: &&StoredSecret| {
        let is_session = matches!(secret.kind(), SecretKind::Session | SecretKind::SignedOut);
        cx.wall() - Time(secret.ends_us)
            > if is_session { SESSION_REMEMBERED } else { TOKEN_REMEMBERED }
    };
    let old = cx.state().directory.secrets().filter(is_old).map(|secret| secret.hash.clone());
    Vec::from_iter(old).into_iter().for_each(|hash| cx.record(Kind::SecretForgotten(hash)));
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
            remove(cx, name.clone(), hash);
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
