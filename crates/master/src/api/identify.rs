//! Finds out who sent a request.

use std::sync::Arc;

use axum::http::HeaderMap;
use duely_proto::limits;
use duely_proto::v1::{Role, Token};
use tonic::Status;

use super::auth::{Caller, PREFIX, USER_HEADER, bearer, hash, no_token};
use super::cookie;
use super::error::Result;
use super::shared::Api;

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
        let token = if self.access.admin == Some(hash) {
            Some(Token {
                name: duely_core::ADMIN_TOKEN_NAME.into(),
                role: Role::Admin.into(),
                ..Token::default()
            })
        } else if secret.starts_with(PREFIX) {
            self.look_up(|directory| directory.token(&hash).cloned()).await?
        } else {
            None
        };
        let token =
            token.ok_or_else(|| Status::unauthenticated("the token is unknown or was revoked"))?;
        Ok(Caller::holder(token, secret))
    }

    /// Resolves once the caller's token has been revoked.
    pub(super) async fn revoked(self: Arc<Self>, caller: Caller) {
        let stored = caller.secret().map(hash).filter(|hash| self.access.admin != Some(*hash));
        let Some(hash) = stored else { return std::future::pending().await };
        let mut directory = self.master.partitions()[0].directory();
        let _ = directory.wait_for(|directory| directory.token(&hash).is_none()).await;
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
