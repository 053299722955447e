//! What a secret is worth at some time, and which ones are about to end.

use duely_proto::store::StoredSecret;
use duely_proto::store::stored_secret::Kind;
use duely_proto::time::SECOND;
use duely_proto::v1::{Finding, Level, Token};

use crate::state::Directory;
use crate::time::{Span, Time};

/// The journal has a token's last use to within this time.
pub const USE_WRITTEN_EVERY_US: i64 = 600 * SECOND;

/// The most notice that is given of a secret's end. A token used within it counts as in use.
const NOTICE: Span = Span::secs(7 * 86_400);
/// How many tokens have a finding each.
const LISTED: usize = 10;

/// What the directory knows of a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    Token(Token),
    Session(StoredSecret),
    /// Why it is refused, in words for its holder.
    Ended(String),
}

/// `None` if the secret with this hash was never known, or has been forgotten.
pub fn credential(directory: &Directory, hash: &[u8; 32], now_us: i64) -> Option<Credential> {
    let shown = |time: i64| Time(time).rounded_down(Span::secs(1));
    if let Some(token) = directory.token(hash) {
        return Some(match token.expires.map(|at| Time::of(at).0) {
            Some(at) if at <= now_us => {
                Credential::Ended(format!("token {:?} expired at {}", token.name, shown(at)))
            }
            _ => Credential::Token(token.clone()),
        });
    }
    let secret = directory.secrets.get(&hash[..])?;
    let (name, end, is_over) = (&secret.name, shown(secret.ends_us), secret.ends_us <= now_us);
    Some(match (secret.kind(), directory.tokens.get(&secret.successor)) {
        (Kind::Session, _) if !is_over => Credential::Session((**secret).clone()),
        (Kind::Session, _) => {
            Credential::Ended(format!("the session of {name} expired at {end}: sign in again"))
        }
        (Kind::SignedOut, _) => {
            Credential::Ended(format!("the session of {name} was ended at {end}: sign in again"))
        }
        (Kind::Rotated, Some(token)) if !is_over => Credential::Token((**token).clone()),
        (Kind::Rotated, _) => Credential::Ended(format!(
            "token {name:?} was rotated, and this secret ended at {end}: use the new one"
        )),
        (Kind::Revoked | Kind::Unspecified, _) => {
            Credential::Ended(format!("token {name:?} was revoked at {end}"))
        }
    })
}

/// The secrets that are in use, in the last quarter of their time: each one's end, and the words
/// before and after it.
fn near_their_end(
    directory: &Directory,
    holds_here: impl Fn(&Token) -> bool,
    now: Time,
) -> Vec<(Time, String, String)> {
    let is_near = |end: Time, whole: Span| end > now && end - now <= NOTICE.min(whole / 4);
    let mut found = Vec::new();
    for token in directory.tokens.values().filter(|token| holds_here(token)) {
        let (end, name) = (Time::of(token.expires), &token.name);
        if is_near(end, Span::of(token.lifetime)) && now - Time::of(token.last_used) <= NOTICE {
            let advice = format!("Run `duely token rotate {name} --overlap 1h`.");
            found.push((end, format!("Token {name} is in use, and expires"), advice));
        }
    }
    for old in directory.secrets() {
        let (end, name) = (Time(old.ends_us), &old.name);
        if directory.tokens.get(&old.successor).is_some_and(|token| holds_here(token))
            && is_near(end, end - Time(old.since_us))
            && now - Time(old.last_used_us) <= Span(2 * USE_WRITTEN_EVERY_US)
        {
            let what = format!("The old secret of token {name} was used lately, and ends");
            found.push((end, what, "Give its holders the new one.".into()));
        }
    }
    found
}

/// How many secrets [`expiring`] warns of, in all namespaces.
pub fn count_expiring(directory: &Directory, now_us: i64) -> usize {
    near_their_end(directory, |_| true, Time(now_us)).len()
}

/// Warns of the namespace's secrets that are in use and about to end.
pub fn expiring(directory: &Directory, namespace: &str, now_us: i64) -> Vec<Finding> {
    let holds_here = |token: &Token| {
        token.namespaces.is_empty() || token.namespaces.iter().any(|name| name == namespace)
    };
    let mut found = near_their_end(directory, holds_here, Time(now_us));
    found.sort();
    if let Some(more @ 1..) = found.len().checked_sub(LISTED) {
        found[LISTED - 1].2 += &format!(" {more} more are not listed.");
    }
    let findings = found.into_iter().take(LISTED).map(|(end, what, advice)| Finding {
        level: Level::Warning.into(),
        cause: "token_expiring".into(),
        sentence: format!("{what} at {}. {advice}", end.rounded_down(Span::secs(1))),
        ..<_>::default()
    });
    findings.collect()
}
