//! Tokens: making, rotating and revoking them, and their last use.

use std::sync::Arc;

use duely_core::{AccessChange, Command, Directory, Reply, USE_WRITTEN_EVERY_US};
use duely_proto::store::stored_secret::Kind;
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::*;
use duely_service::now_us;

use super::auth::{self, Caller};
use super::call::Call;
use super::error::{Result, unexpected};
use super::shared::Api;
use super::table::methods;
use super::tenants::{await_visible, directory};

methods! {
    ListTokens: ClusterAdmin, directory, list;
    CreateToken: ClusterAdmin, directory, create;
    RotateToken: ClusterAdmin, here, rotate;
    RevokeToken: ClusterAdmin, here, revoke;
    NoteTokenUse: AnyRole, directory, take_use;
}

async fn list(call: Call, _: Everything) -> Result<ListTokensResponse> {
    let (directory, now) = (directory(&call).await?, now_us());
    let valid = || directory.secrets().filter(|secret| secret.ends_us > now);
    let mut tokens = Vec::from_iter(directory.hashed_tokens().map(|(hash, token)| {
        let last = token.last_used.micros().max(call.api.uses.last_us(hash));
        let overlap_ends = valid().filter(|it| it.successor == hash).map(|it| it.ends_us).max();
        Token {
            last_used: (last > 0).then(|| timestamp(last)),
            overlap_ends: overlap_ends.map(timestamp),
            ..token.clone()
        }
    }));
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    let oidc = &call.api.master.settings().api.oidc;
    let sessions = valid().filter(|secret| secret.kind() == Kind::Session);
    let mut sessions = Vec::from_iter(sessions.map(|stored| oidc.session(stored)));
    sessions.sort_by_key(|session| (session.name.clone(), session.created.micros()));
    Ok(ListTokensResponse { tokens, sessions })
}

/// Makes a secret, and has the core store its hash.
async fn issue(
    call: Call,
    command: impl FnOnce([u8; 32]) -> Command,
) -> Result<CreateTokenResponse> {
    let secret = auth::new_secret();
    match call.command(command(auth::hash(&secret))).await? {
        Reply::Token(token) => Ok(CreateTokenResponse { token: Some(token), secret }),
        other => Err(unexpected(other)),
    }
}

async fn create(call: Call, token: Token) -> Result<CreateTokenResponse> {
    issue(call, |hash| Command::CreateToken { token, hash }).await
}

async fn rotate(call: Call, request: RotateTokenRequest) -> Result<CreateTokenResponse> {
    let serve = |call, request| {
        Box::pin(issue(call, |hash| Command::Access(AccessChange::Rotate { request, hash }))) as _
    };
    let rotated = RotateToken.at_leader(&call.in_partition(0)?, request, serve).await?;
    let hash = auth::hash(&rotated.secret);
    await_visible(&call, |directory| directory.token(&hash).is_some()).await;
    Ok(rotated)
}

async fn revoke(call: Call, request: RevokeTokenRequest) -> Result<Done> {
    let name = request.name.clone();
    let serve = |call: Call, request| {
        Box::pin(async move { call.perform(Command::RevokeToken(request)).await }) as _
    };
    RevokeToken.at_leader(&call.in_partition(0)?, request, serve).await?;
    await_visible(&call, |directory| directory.tokens().iter().all(|token| token.name != name))
        .await;
    Ok(Done::default())
}

/// The hash of the caller's secret, and its token, if that is a stored one.
fn stored(caller: &Caller) -> Option<([u8; 32], &Token)> {
    let token = caller.token().filter(|token| token.created.is_some())?;
    Some((auth::hash(caller.secret()?), token))
}

/// Remembers that the caller's token is in use, and now and then tells the leader. Masters have no
/// credential of their own, so they tell it with that token.
pub(super) fn note_use(api: &Arc<Api>, caller: &Caller) {
    if stored(caller).is_some_and(|(hash, token)| api.uses.note(&hash, &token.name, now_us())) {
        let call = Call::on_behalf(api.clone(), caller.clone());
        tokio::spawn(async move {
            if let Err(cause) = NoteTokenUse.call(&call, Everything {}).await {
                tracing::debug!(
                    cause = cause.message(),
                    "the leader was not told of a token's use"
                );
            }
        });
    }
}

async fn take_use(call: Call, _: Everything) -> Result<Done> {
    let is_on_record = |directory: Directory, hash| {
        let written = directory.token(hash).map_or(0, |token| token.last_used.micros());
        now_us() - written < USE_WRITTEN_EVERY_US
    };
    match &stored(&call.caller) {
        Some((hash, _)) if !is_on_record(call.api.master.directory(), hash) => {
            call.perform(Command::Access(AccessChange::Used { hash: *hash })).await
        }
        _ => Ok(Done::default()),
    }
}
