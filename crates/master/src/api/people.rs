//! People's sessions: signing in through the identity provider, and out.

use duely_core::{AccessChange, Command, Credential, Directory, credential};
use duely_proto::store::stored_secret::Kind;
use duely_proto::time::timestamp;
use duely_proto::v1::*;
use duely_service::now_us;
use tonic::Status;

use super::auth::{self, Caller};
use super::call::Call;
use super::error::Result;
use super::oidc::Provider;
use super::shared::Api;
use super::table::methods;
use super::tenants::await_visible;

methods! {
    BeginSignIn: Nothing, here, begin, body_limit(BODY_BYTES);
    FinishSignIn: Nothing, directory, finish, body_limit(BODY_BYTES);
    SignOut: Viewer, here, sign_out;
    EndSessions: ClusterAdmin, here, end;
}

const BODY_BYTES: usize = 16 * 1024;
pub(super) const LOWEST_PORT: u16 = 1024;

pub(super) fn provider(api: &Api) -> Result<&Provider> {
    api.provider.as_ref().ok_or_else(|| {
        let name = &api.master.me().name;
        Status::failed_precondition(format!(
            "master {name} has no identity provider: use a token, or give it --oidc-issuer"
        ))
    })
}

async fn begin(call: Call, request: BeginSignInRequest) -> Result<BeginSignInResponse> {
    let provider = provider(&call.api)?;
    let port = (u16::try_from(request.loopback_port).ok().filter(|port| *port >= LOWEST_PORT))
        .ok_or_else(|| Status::invalid_argument("loopback_port: it must be 1024 to 65535"))?;
    let [url, state, verifier] = provider.begin(&format!("{port}.")).await?;
    Ok(BeginSignInResponse { url, state, verifier })
}

/// The leader asks the provider itself, since it cannot take another master's word.
async fn finish(call: Call, request: FinishSignInRequest) -> Result<FinishSignInResponse> {
    let (provider, oidc) = (provider(&call.api)?, &call.api.master.settings().api.oidc);
    if request.code.is_empty() || request.verifier.is_empty() {
        return Err(Status::invalid_argument("code, verifier: give both"));
    }
    let person = provider.finish(request.code, request.verifier).await?;
    let (secret, lifetime_us) = (auth::new_secret(), oidc.session_lifetime.as_micros() as i64);
    let session = Session {
        name: person.name,
        roles: oidc.roles_of(&person.groups),
        groups: person.groups.clone(),
        created: Some(timestamp(now_us())),
        expires: Some(timestamp(now_us() + lifetime_us)),
    };
    let (groups, hash) = (person.groups, auth::hash(&secret));
    let call = Call { caller: Caller::person(session.clone(), &secret), ..call.clone() };
    call.perform(Command::Access(AccessChange::SignIn { groups, lifetime_us, hash })).await?;
    Ok(FinishSignInResponse { session: Some(session), secret })
}

fn own_hash(call: &Call) -> Result<[u8; 32]> {
    let secret = call.caller.session().and(call.caller.secret());
    secret.map(auth::hash).ok_or_else(|| {
        Status::failed_precondition("only a person's session can be ended; a token is revoked")
    })
}

async fn sign_out(call: Call, request: Everything) -> Result<Done> {
    let hash = own_hash(&call)?;
    let serve = |call: Call, _| {
        Box::pin(async move {
            call.perform(Command::Access(AccessChange::SignOut { hash: own_hash(&call)? })).await
        }) as _
    };
    SignOut.at_leader(&call.in_partition(0)?, request, serve).await?;
    let is_open =
        |it: &Directory| matches!(credential(it, &hash, now_us()), Some(Credential::Session(_)));
    await_visible(&call, |directory| !is_open(directory)).await;
    Ok(Done::default())
}

async fn end(call: Call, request: EndSessionsRequest) -> Result<Done> {
    let name = request.name.clone();
    let serve = |call: Call, EndSessionsRequest { name }| {
        let command = Command::Access(AccessChange::EndSessions { name });
        Box::pin(async move { call.perform(command).await }) as _
    };
    EndSessions.at_leader(&call.in_partition(0)?, request, serve).await?;
    await_visible(&call, |directory| {
        let mut own = directory.secrets().filter(|secret| secret.name == name);
        own.all(|secret| secret.kind() != Kind::Session || secret.ends_us <= now_us())
    })
    .await;
    Ok(Done::default())
}
