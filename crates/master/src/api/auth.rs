//! Who is calling, and what they may do.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use duely_proto::v1::{Role, Token};
use duely_proto::{limits, or_default};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::error::Result;
use super::{Api, session};

/// Names the author of a change on a cluster that asks for no token.
pub(super) const USER_HEADER: &str = "x-duely-user";
/// The name of the token that the operator supplies.
pub(super) const ADMIN_NAME: &str = "admin";
/// Lets secret scanners recognise a token that Duely made.
const PREFIX: &str = "duely_";
/// How often an open link's token is looked up again.
const RECHECK: Duration = Duration::from_millis(250);

/// The least that a method or a route asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// The request's body carries an attempt's token, which the leader checks.
    AttemptToken,
    Viewer,
    Operator,
    Admin,
    /// For what shows or changes every namespace at once.
    ClusterViewer,
    ClusterAdmin,
    Worker,
}

/// The sender of a request. Every request that passed the gate has one in its extensions.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

enum Identity {
    /// The cluster asks for no token, and takes the caller's word for its name.
    Trusted {
        name: String,
    },
    /// It has shown nothing.
    Stranger,
    Holder {
        token: Token,
        secret: String,
    },
}

impl Caller {
    pub(super) fn stranger() -> Caller {
        Caller(Arc::new(Identity::Stranger))
    }

    /// Whether it may claim and report this namespace's work.
    pub fn may_work(&self, namespace: &str) -> bool {
        self.require(Need::Worker).is_ok() && self.sees(namespace)
    }

    /// The name that the audit trail records.
    /// The name of the caller's token, if that was a stored one and is no longer.
    pub fn revoked_token(&self, directory: &duely_core::Directory) -> Option<&str> {
        let (token, secret) = self.token().zip(self.secret())?;
        let was_stored = token.created.is_some();
        (was_stored && directory.token(&hash(secret)).is_none()).then_some(&token.name)
    }

    pub(super) fn actor(&self) -> &str {
        match &*self.0 {
            Identity::Trusted { name } => name,
            Identity::Stranger => "attempt",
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
            Identity::Stranger => false,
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
            Need::AttemptToken => return Ok(()),
            Need::Viewer | Need::ClusterViewer => {
                (&[Role::Viewer, Role::Operator, Role::Admin], "viewer, operator or admin")
            }
            Need::Operator => (&[Role::Operator, Role::Admin], "operator or admin"),
            Need::Admin | Need::ClusterAdmin => (&[Role::Admin], "admin"),
            Need::Worker => (&[Role::Worker, Role::Admin], "worker"),
        };
        let token = match &*self.0 {
            Identity::Trusted { .. } => return Ok(()),
            Identity::Stranger => return Err(no_token()),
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

fn no_token() -> Status {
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

impl Api {
    pub(super) async fn identify(&self, headers: &HeaderMap) -> Result<Caller> {
        if !self.access.tokens {
            return Ok(Caller(Arc::new(Identity::Trusted { name: claimed_name(headers) })));
        }
        match bearer(headers)? {
            Some(secret) => self.holder(secret).await,
            None => self.holder(&session::secret(headers)?.ok_or_else(no_token)?).await,
        }
    }

    pub(super) async fn holder(&self, secret: &str) -> Result<Caller> {
        // Hashes are compared, so the time that a comparison takes says nothing of a secret.
        let hash = hash(secret);
        let token = if self.access.admin == Some(hash) {
            Some(Token { name: ADMIN_NAME.into(), role: Role::Admin.into(), ..Token::default() })
        } else if secret.starts_with(PREFIX) {
            self.look_up(|directory| directory.token(&hash).cloned()).await?
        } else {
            None
        };
        let token =
            token.ok_or_else(|| Status::unauthenticated("the token is unknown or was revoked"))?;
        Ok(Caller(Arc::new(Identity::Holder { token, secret: secret.into() })))
    }

    /// Resolves once the caller's token has been revoked.
    pub(super) async fn revoked(self: Arc<Self>, caller: Caller) {
        let stored = caller.secret().map(hash).filter(|hash| self.access.admin != Some(*hash));
        let Some(hash) = stored else { return std::future::pending().await };
        while self.master.directory().token(&hash).is_some() {
            tokio::time::sleep(RECHECK).await;
        }
    }
}

fn claimed_name(headers: &HeaderMap) -> String {
    let text = headers.get(USER_HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let name: String = text.unwrap_or_default().chars().filter(|c| !c.is_control()).collect();
    match name[..name.floor_char_boundary(limits::NAME)].trim() {
        "" => "anonymous".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(role: i32, namespaces: &[&str]) -> Caller {
        let namespaces = namespaces.iter().map(|name| name.to_string()).collect();
        let token = Token { role, namespaces, ..Token::default() };
        Caller(Arc::new(Identity::Holder { token, secret: String::new() }))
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
        assert_eq!(met(Caller::stranger()), []);
    }

    #[test]
    fn a_worker_works_only_in_its_own_namespaces() {
        let worker = holder(Role::Worker.into(), &["default", "shop"]);
        assert!(worker.may_work("") && worker.may_work("shop") && !worker.may_work("bank"));
        assert!(!holder(Role::Operator.into(), &[]).may_work("shop"));
    }
}
