//! Who is calling, and what they may do.

use std::sync::{Arc, OnceLock};

use axum::http::{HeaderMap, header};
use duely_core::{Credential, Directory, credential};
use duely_proto::or_default;
use duely_proto::v1::{Role, Session, Token};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::error::Result;

/// Names the author of a change on a cluster that asks for no token.
pub(super) const USER_HEADER: &str = "x-duely-user";
/// Lets secret scanners recognise a token that Duely made.
pub(super) const PREFIX: &str = "duely_";

/// The least that a method or a route asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// The request's body carries an attempt's token, which the leader checks.
    AttemptToken,
    /// The request is signed with a webhook's secret, which the leader checks.
    Signature,
    /// For signing in.
    Nothing,
    /// A token or a session, whatever its role.
    AnyRole,
    Viewer,
    Operator,
    Admin,
    /// For what shows or changes every namespace at once.
    ClusterViewer,
    ClusterAdmin,
    Worker,
}

impl Need {
    /// Whether the caller need show no token in a header.
    pub fn is_open(self) -> bool {
        matches!(self, Need::AttemptToken | Need::Signature | Need::Nothing)
    }
}

/// The sender of a request. Every request that passed the guard has one in its extensions.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

enum Identity {
    /// The cluster asks for no token, and takes the caller's word for its name.
    Trusted { name: String },
    /// It has shown nothing.
    Unauthenticated,
    Holder {
        token: Token,
        secret: String,
        /// Why the token ended while its request was open.
        ending: OnceLock<String>,
    },
    /// Someone who has signed in through the identity provider.
    Person { session: Session, secret: String },
}

impl Caller {
    pub(super) fn unauthenticated() -> Caller {
        Caller(Arc::new(Identity::Unauthenticated))
    }

    pub(super) fn trusted(name: String) -> Caller {
        Caller(Arc::new(Identity::Trusted { name }))
    }

    pub(super) fn holder(token: Token, secret: &str) -> Caller {
        Caller(Arc::new(Identity::Holder { token, secret: secret.into(), ending: OnceLock::new() }))
    }

    pub(super) fn person(session: Session, secret: &str) -> Caller {
        Caller(Arc::new(Identity::Person { session, secret: secret.into() }))
    }

    /// Whether it may claim and report this namespace's work.
    pub fn may_work(&self, namespace: &str) -> bool {
        self.require_in(Need::Worker, namespace).is_ok()
    }

    /// Why the caller's token is no longer valid, if it is not.
    pub fn ending(&self, directory: &Directory) -> Option<String> {
        let Identity::Holder { token, secret, ending } = &*self.0 else { return None };
        let is_stored = token.created.is_some();
        match credential(directory, &hash(secret), duely_service::now_us()) {
            Some(Credential::Ended(reason)) => Some(reason),
            None if is_stored => Some(format!("token {:?} was revoked", token.name)),
            _ => ending.get().cloned(),
        }
    }

    /// For an end that the directory does not show.
    pub(super) fn end(&self, reason: String) {
        if let Identity::Holder { ending, .. } = &*self.0 {
            let _ = ending.set(reason);
        }
    }

    /// Whether it has shown a token, or the cluster asks for none and the route is not an attempt's
    /// or a webhook's.
    pub(super) fn is_known(&self) -> bool {
        !matches!(*self.0, Identity::Unauthenticated)
    }

    /// The name that the audit trail records.
    pub(super) fn actor(&self) -> &str {
        match &*self.0 {
            Identity::Trusted { name } => name,
            Identity::Unauthenticated => "attempt",
            Identity::Holder { token, .. } => &token.name,
            Identity::Person { session, .. } => &session.name,
        }
    }

    pub(super) fn token(&self) -> Option<&Token> {
        match &*self.0 {
            Identity::Holder { token, .. } => Some(token),
            _ => None,
        }
    }

    pub(super) fn session(&self) -> Option<&Session> {
        match &*self.0 {
            Identity::Person { session, .. } => Some(session),
            _ => None,
        }
    }

    /// What to show the leader on this caller's behalf.
    pub(super) fn secret(&self) -> Option<&str> {
        match &*self.0 {
            Identity::Holder { secret, .. } | Identity::Person { secret, .. } => Some(secret),
            _ => None,
        }
    }

    /// Its highest role, among those whose namespaces pass the test.
    fn role_where(&self, holds: impl Fn(&[String]) -> bool) -> Option<Role> {
        match &*self.0 {
            Identity::Trusted { .. } => Some(Role::Admin),
            Identity::Unauthenticated => None,
            Identity::Holder { token, .. } => holds(&token.namespaces).then(|| token.role()),
            // People have no role `worker`, and the others are numbered from the lowest.
            Identity::Person { session, .. } => {
                session.roles.iter().filter(|it| holds(&it.namespaces)).map(|it| it.role()).max()
            }
        }
    }

    pub(super) fn role_in(&self, namespace: &str) -> Option<Role> {
        self.role_where(|own| own.is_empty() || own.iter().any(|it| it == or_default(namespace)))
    }

    pub(super) fn sees(&self, namespace: &str) -> bool {
        self.role_in(namespace).is_some()
    }

    /// How a refusal names it.
    fn subject(&self) -> String {
        self.session().map_or_else(|| format!("token {:?}", self.actor()), |it| it.name.clone())
    }

    pub(super) fn require_in(&self, need: Need, namespace: &str) -> Result<()> {
        self.require(need)?;
        let Some(role) = self.role_in(namespace) else {
            let lacks = if self.session().is_some() { "has no role in" } else { "is not for" };
            let message = format!("{} {lacks} namespace {namespace:?}", self.subject());
            return Err(Status::permission_denied(message));
        };
        self.require_of(role, need, || format!(" in namespace {namespace:?}"))
    }

    /// Passes if the need is met somewhere. What concerns a namespace must `require_in` it too.
    pub(super) fn require(&self, need: Need) -> Result<()> {
        if need.is_open() {
            return Ok(());
        } else if need == Need::Worker && self.session().is_some() {
            let message = format!("a worker needs a token, not the session of {}", self.actor());
            return Err(Status::permission_denied(message));
        }
        self.require_of(self.role_where(|_| true).ok_or_else(no_token)?, need, String::new)?;
        if !matches!(need, Need::ClusterViewer | Need::ClusterAdmin) {
            return Ok(());
        }
        let role = self.role_where(<[String]>::is_empty).ok_or_else(|| {
            Status::permission_denied(format!(
                "{} is limited to some namespaces, and this concerns the whole cluster",
                self.subject()
            ))
        })?;
        self.require_of(role, need, || " in the whole cluster".into())
    }

    fn require_of(&self, role: Role, need: Need, place: impl Fn() -> String) -> Result<()> {
        let (roles, words): (&[Role], _) = match need {
            Need::AttemptToken | Need::Signature | Need::Nothing | Need::AnyRole => return Ok(()),
            Need::Viewer | Need::ClusterViewer => {
                (&[Role::Viewer, Role::Operator, Role::Admin], "viewer, operator or admin")
            }
            Need::Operator => (&[Role::Operator, Role::Admin], "operator or admin"),
            Need::Admin | Need::ClusterAdmin => (&[Role::Admin], "admin"),
            Need::Worker => (&[Role::Worker, Role::Admin], "worker"),
        };
        if roles.contains(&role) {
            return Ok(());
        }
        let role = role.as_str_name().trim_start_matches("ROLE_").to_lowercase();
        let (subject, place) = (self.subject(), place());
        Err(Status::permission_denied(format!(
            "{subject} has the role {role}{place}, and this needs {words}"
        )))
    }
}

pub(super) fn no_token() -> Status {
    Status::unauthenticated(
        "this cluster needs a token: give --token or DUELY_TOKEN, run `duely login`, or send \
         Authorization: Bearer",
    )
}

/// A secret has too much entropy to guess from its hash, so it needs no salt and no slow hash.
pub(super) fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

pub(super) fn new_secret() -> String {
    format!("{PREFIX}{}", hex(&rand::random::<[u8; 32]>()))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn bearer(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(value) = headers.get(header::AUTHORIZATION) else { return Ok(None) };
    match value.to_str().ok().and_then(|text| text.trim().split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(secret.trim())),
        _ => Err(Status::unauthenticated("Authorization: it must be \"Bearer\" and a token")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(role: i32, namespaces: &[&str]) -> Caller {
        let namespaces = namespaces.iter().map(|name| name.to_string()).collect();
        let token = Token { role, namespaces, ..Token::default() };
        Caller::holder(token, "")
    }

    #[test]
    fn each_role_meets_exactly_its_needs() {
        use Need::*;
        let met = |caller: Caller| -> Vec<Need> {
            [Viewer, Operator, Admin, ClusterViewer, ClusterAdmin, Worker]
                .into_iter()
                .filter(|need| caller.require(*need).is_ok())
                .collect()
        };
        assert_eq!(met(holder(Role::Viewer.into(), &[])), [Viewer, ClusterViewer]);
        assert_eq!(met(holder(Role::Operator.into(), &["a"])), [Viewer, Operator]);
        assert_eq!(met(holder(Role::Admin.into(), &["a"])), [Viewer, Operator, Admin, Worker]);
        assert_eq!(met(holder(Role::Worker.into(), &[])), [Worker]);
        assert_eq!(met(holder(99, &[])), []);
        assert_eq!(met(Caller::unauthenticated()), []);
    }

    #[test]
    fn a_worker_works_only_in_its_own_namespaces() {
        let worker = holder(Role::Worker.into(), &["default", "shop"]);
        assert!(worker.may_work("") && worker.may_work("shop") && !worker.may_work("bank"));
        assert!(!holder(Role::Operator.into(), &[]).may_work("shop"));
    }
}
