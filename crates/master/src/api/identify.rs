//! Finds out who sent a request.

use std::time::Duration;

use axum::http::HeaderMap;
use duely_core::{ADMIN_TOKEN_NAME, Credential, credential};
use duely_proto::limits;
use duely_proto::v1::{Role, Token};
use duely_service::now_us;
use tokio::time::sleep;
use tonic::Status;

use super::auth::{Caller, PREFIX, USER_HEADER, bearer, hash, no_token};
use super::cookie;
use super::error::Result;
use super::shared::Api;

/// How often an open stream's token is checked against the clock and `--admin-token-file`.
const CHECK_EVERY: Duration = Duration::from_secs(1);

impl Api {
    pub(super) async fn identify(&self, headers: &HeaderMap) -> Result<Caller> {
        if !self.access.tokens {
            return Ok(Caller::trusted(claimed_name(headers)));
        }
        match bearer(headers)? {
            Some(secret) => self.holder(secret).await,
            None => self.holder(&cookie::secret(headers)?.ok_or_else(no_token)?).await,
        }
    }

    pub(super) async fn holder(&self, secret: &str) -> Result<Caller> {
        // Hashes are compared, so the time that a comparison takes says nothing of a secret.
        let hash = hash(secret);
        if self.access.is_admin(&hash) {
            let (name, role) = (ADMIN_TOKEN_NAME.into(), Role::Admin.into());
            return Ok(Caller::holder(Token { name, role, ..Token::default() }, secret));
        }
        let found = match secret.starts_with(PREFIX) {
            true => self.look_up(|directory| credential(directory, &hash, now_us())).await?,
            false => None,
        };
        match found {
            Some(Credential::Token(token)) => Ok(Caller::holder(token, secret)),
            Some(Credential::Session(stored)) => {
                let session = self.master.settings().api.oidc.session(&stored);
                if session.roles.is_empty() {
                    let message = format!("no group of {} maps to a role any more", session.name);
                    return Err(Status::unauthenticated(message));
                }
                Ok(Caller::person(session, secret))
            }
            Some(Credential::Ended(reason)) => Err(Status::unauthenticated(reason)),
            None => Err(Status::unauthenticated(self.why_unknown(&hash))),
        }
    }

    fn why_unknown(&self, hash: &[u8; 32]) -> String {
        let revoked = || Some(format!("token {:?} was revoked", self.uses.former_name(hash)?));
        (self.access.why_replaced(hash).or_else(revoked))
            .unwrap_or("the token is unknown: check that it is whole, and of this cluster".into())
    }

    /// Resolves once the caller's token has been revoked or replaced, or has expired. Until then
    /// it calls `still_valid` now and then.
    pub(super) async fn ended(&self, caller: &Caller, still_valid: impl Fn()) {
        let hash = hash(caller.secret().unwrap_or_default());
        let mut directory = self.master.partitions()[0].directory();
        loop {
            let replaced = self.access.why_replaced(&hash);
            replaced.into_iter().for_each(|reason| caller.end(reason));
            if caller.ending(&directory.borrow_and_update()).is_some() {
                return;
            }
            still_valid();
            tokio::select! {
                Ok(()) = directory.changed() => {}
                () = sleep(CHECK_EVERY) => {}
            }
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
