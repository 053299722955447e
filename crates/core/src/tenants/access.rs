//! Rotating tokens, noting their use, and people's sessions. They are all in partition 0.

use duely_proto::store::event::Kind;
use duely_proto::store::stored_secret::Kind as SecretKind;
use duely_proto::store::{StoredSecret, StoredToken};
use duely_proto::v1::{RotateTokenRequest, Token};
use duely_proto::{DEFAULT, formats};

use super::credentials::USE_WRITTEN_EVERY_US;
use super::tokens::{find, forget_old_secrets, overlapping, set_lifetime};
use crate::command::{AccessChange, Reply};
use crate::context::Context;
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;
use crate::time::{Span, Time};

const LONGEST_OVERLAP: Span = Span::secs(365 * 86_400);
/// How many sessions of one person are kept, ended ones too.
const SESSIONS_EACH: usize = 100;

pub(crate) fn change(
    cx: &mut Context,
    formats: &Formats,
    actor: &str,
    change: AccessChange,
) -> Result<Reply, Refusal> {
    match change {
        AccessChange::Rotate { request, hash } => return rotate(cx, formats, actor, request, hash),
        AccessChange::Used { hash } => note_use(cx, hash),
        AccessChange::SignIn { groups, lifetime_us, hash } => {
            formats.check_steps(cx, "session", "sessions")?;
            raise_to(cx, formats::STEPS);
            sign_in(cx, actor, groups, Span(lifetime_us), hash);
        }
        AccessChange::SignOut { hash } => {
            if end_sessions(cx, |session| session.hash == hash) > 0 {
                cx.audit(actor, DEFAULT, "session.end", actor, "signed out".into());
            }
        }
        AccessChange::EndSessions { name } => match end_sessions(cx, |it| it.name == name) {
            0 => return Err(Refusal::not_found(format!("name: {name:?} has no session"))),
            count => cx.audit(actor, DEFAULT, "session.end", &name, format!("all {count}")),
        },
    }
    Ok(Reply::Done)
}

fn rotate(
    cx: &mut Context,
    formats: &Formats,
    actor: &str,
    RotateTokenRequest { name, overlap, lifetime }: RotateTokenRequest,
    hash: [u8; 32],
) -> Result<Reply, Refusal> {
    let (old_hash, overlap, now) = (find(cx, &name)?, Span::of(overlap), cx.wall());
    if overlap < Span::ZERO || overlap > LONGEST_OVERLAP {
        return Err(Refusal::invalid("overlap: it must be between 0s and 365d"));
    }
    let old = (*cx.state().directory.tokens[&old_hash]).clone();
    let mut token = Token { last_used: None, creator: actor.into(), ..old.clone() };
    if let Some(lifetime) = lifetime.or(old.lifetime) {
        set_lifetime(cx, &mut token, "lifetime", Span::of(lifetime))?;
    }
    formats.check_steps(cx, "overlap", "rotations")?;
    raise_to(cx, formats::STEPS);

    // No old secret outlives the new one, or its own expiry.
    let expiries = [old.expires, token.expires].into_iter().flatten().map(Time::of);
    let ends = expiries.fold(now + overlap, Time::min);
    let mut former = overlapping(cx, &old_hash);
    former.push(StoredSecret {
        hash: old_hash,
        kind: SecretKind::Rotated.into(),
        name: name.clone(),
        since_us: now.0,
        ends_us: ends.0,
        ..<_>::default()
    });
    for secret in former {
        let (ends_us, successor) = (secret.ends_us.min(ends.0), hash.to_vec());
        cx.record(Kind::SecretPut(StoredSecret { ends_us, successor, ..secret }));
    }
    cx.record(Kind::TokenRevoked(name.clone()));
    cx.record(Kind::TokenPut(StoredToken { token: Some(token.clone()), hash: hash.to_vec() }));
    forget_old_secrets(cx);
    cx.audit(actor, DEFAULT, "token.rotate", &name, format!("the old secret ends at {ends}"));
    Ok(Reply::Token(Token { overlap_ends: (ends > now).then(|| ends.timestamp()), ..token }))
}

fn note_use(cx: &mut Context, hash: [u8; 32]) {
    let (now, directory) = (cx.wall(), &cx.state().directory);
    let is_stale = |last: Time| now - last >= Span(USE_WRITTEN_EVERY_US);
    if cx.state().format() == formats::FIRST {
        return;
    }
    if let Some(token) = directory.token(&hash).filter(|it| is_stale(Time::of(it.last_used))) {
        let token = Some(Token { last_used: Some(now.timestamp()), ..token.clone() });
        cx.record(Kind::TokenPut(StoredToken { token, hash: hash.to_vec() }));
    } else if let Some(secret) = directory.secrets.get(&hash[..])
        && secret.kind() == SecretKind::Rotated
        && is_stale(Time(secret.last_used_us))
    {
        let secret = StoredSecret { last_used_us: now.0, ..(**secret).clone() };
        cx.record(Kind::SecretPut(secret));
    }
}

fn sign_in(cx: &mut Context, name: &str, groups: Vec<String>, lifetime: Span, hash: [u8; 32]) {
    let is_own = |secret: &&StoredSecret| {
        secret.name == name && matches!(secret.kind(), SecretKind::Session | SecretKind::SignedOut)
    };
    let own = cx.state().directory.secrets().filter(is_own);
    let mut own = Vec::from_iter(own.map(|secret| (secret.ends_us, secret.hash.clone())));
    own.sort_unstable();
    for (_, hash) in own.into_iter().rev().skip(SESSIONS_EACH - 1) {
        cx.record(Kind::SecretForgotten(hash));
    }
    forget_old_secrets(cx);
    let ends = cx.wall() + lifetime;
    cx.audit(name, DEFAULT, "session.begin", name, format!("in {}", groups.join(", ")));
    cx.record(Kind::SecretPut(StoredSecret {
        hash: hash.to_vec(),
        kind: SecretKind::Session.into(),
        name: name.into(),
        since_us: cx.wall().0,
        ends_us: ends.0,
        groups,
        ..<_>::default()
    }));
}

/// Gives how many there were.
fn end_sessions(cx: &mut Context, is_meant: impl Fn(&StoredSecret) -> bool) -> usize {
    let now = cx.wall().0;
    let live = cx.state().directory.secrets().filter(|it| it.kind() == SecretKind::Session);
    let meant = Vec::from_iter(live.filter(|it| it.ends_us > now && is_meant(it)).cloned());
    let (count, kind) = (meant.len(), SecretKind::SignedOut.into());
    for session in meant {
        cx.record(Kind::SecretPut(StoredSecret { kind, since_us: now, ends_us: now, ..session }));
    }
    count
}
