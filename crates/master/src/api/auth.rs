//! Who is calling, and what they may do.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use duely_proto::or_default;
use duely_proto::v1::{Role, Token};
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
    Viewer,
    Operator,
    Admin,
    /// For what shows or changes every namespace at once.
    ClusterViewer,
    ClusterAdmin,
    Worker,
}

/// The sender of a request. Every request that passed the guard has one in its extensions.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

enum Identity {
    /// The cluster asks for no token, and takes the caller's word for its name.
    Trusted {
        name: String,
    },
    /// It has shown nothing.
    Unauthenticated,
    Holder {
        token: Token,
        secret: String,
    },
}

impl Caller {
    pub(super) fn unauthenticated() -> Caller {
        Caller(Arc::new(Identity::Unauthenticated))
    }

    pub(super) fn trusted(name: String) -> Caller {
        Caller(Arc::new(Identity::Trusted { name }))
    }

    pub(super) fn holder(token: Token, secret: &str) -> Caller {
        Caller(Arc::new(Identity::Holder { token, secret: secret.into() }))
    }

    /// Whether it may claim and report this namespace's work.
    pub fn may_work(&self, namespace: &str) -> bool {
        self.require(Need::Worker).is_ok() && self.sees(namespace)
    }

    /// The name of the caller's token, if that was a stored one and is no longer.
    pub fn revoked_token(&self, directory: &duely_core::Directory) -> Option<&str> {
        let (token, secret) = self.token().zip(self.secret())?;
        let was_stored = token.created.is_some();
        (was_stored && directory.token(&hash(secret)).is_none()).then_some(&token.name)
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
        }
    }

    pub(super) fn token(&self) -> Option<&Token> {
        match &*self.0 {
            Identity::Holder { token, .. } => Some(token),
            _ => None,
        }
    }

    /// What to show the leader on this caller's behalf.
    pub(super) fn secret(&self) -> Option<&str> {
        match &*self.0 {
            Identity::Holder { secret, .. } => Some(secret),
            _ => None,
        }
    }

    pub(super) fn sees(&self, namespace: &str) -> bool {
        match &*self.0 {
            Identity::Trusted { .. } => true,
            Identity::Unauthenticated => false,
            Identity::Holder { token, .. } => {
                token.namespaces.is_empty()
                    || token.namespaces.iter().any(|own| own == or_default(namespace))
            }
        }
    }

    pub(super) fn require_namespace(&self, namespace: &str) -> Result<()> {
        if self.sees(namespace) {
            return Ok(());
        }
        let name = self.actor();
        Err(Status::permission_denied(format!("token {name:?} is not for namespace {namespace:?}")))
    }

    pub(super) fn require(&self, need: Need) -> Result<()> {
        let (roles, words): (&[Role], _) = match need {
            Need::AttemptToken | Need::Signature => return Ok(()),
            Need::Viewer | Need::ClusterViewer => {
                (&[Role::Viewer, Role::Operator, Role::Admin], "viewer, operator or admin")
            }
            Need::Operator => (&[Role::Operator, Role::Admin], "operator or admin"),
            Need::Admin | Need::ClusterAdmin => (&[Role::Admin], "admin"),
            Need::Worker => (&[Role::Worker, Role::Admin], "worker"),
        };
        let token = match &*self.0 {
            Identity::Trusted { .. } => return Ok(()),
            Identity::Unauthenticated => return Err(no_token()),
            Identity::Holder { token, .. } => token,
        };
        let name = &token.name;
        if !roles.contains(&token.role()) {
            let role = token.role().as_str_name().trim_start_matches("ROLE_").to_lowercase();
            return Err(Status::permission_denied(format!(
                "token {name:?} has the role {role}, and this needs {words}"
            )));
        }
        if matches!(need, Need::ClusterViewer | Need::ClusterAdmin) && !token.namespaces.is_empty()
        {
            return Err(Status::permission_denied(format!(
                "token {name:?} is limited to some namespaces, and this concerns the whole cluster"
            )));
        }
        Ok(())
    }
}

pub(super) fn no_token() -> Status {
    Status::unauthenticated(
        "this cluster needs a token: give --token or DUELY_TOKEN, or send Authorization: Bearer",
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
