//! Applying jobs. A large apply is planned here, and reaches the scheduling thread in small steps.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_core::{ApplyStep, CheckedApply, Command, Reply};
use duely_proto::or_default;
use duely_proto::v1::{ApplyRequest, ApplyResponse};
use prost::Message;
use tokio::time::sleep;

use super::call::{Call, off_thread};
use super::check;
use super::error::{Result, refused, unexpected};

/// An apply that has no more jobs than this to look at takes the scheduling thread a few milliseconds.
const SMALL: u64 = 250;
/// How often it is planned before it goes in one step, which nothing can outdate.
const PLANS: usize = 3;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(super) async fn apply(call: Call, request: ApplyRequest) -> Result<ApplyResponse> {
    let (state, namespace) =
        (call.partition.state().await, or_default(&request.namespace).to_owned());
    let stored = if request.prune { state.counts(&namespace).jobs } else { 0 };
    let is_large = stored + request.jobs.len() as u64 > SMALL;
    let (warnings, encoded, checked) = off_thread(move || {
        // Decoded, a copy to plan again from would take ten times the memory.
        let encoded = if is_large { request.encode_to_vec() } else { Vec::new() };
        (check::warnings(&state, &request), encoded, CheckedApply::new(request))
    })
    .await?;
    let checked = checked.map_err(refused)?;
    let mut answer = match is_large {
        true => apply_large(&call, &namespace, checked, encoded.into()).await?,
        false => {
            wait_for_large(&call, &namespace).await;
            applied(&call, Command::Apply(checked)).await?
        }
    };
    answer.warnings.extend(warnings);
    Ok(answer)
}

pub(super) async fn applied(call: &Call, command: Command) -> Result<ApplyResponse> {
    match call.command(command).await? {
        Reply::Applied(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

/// Holds a change to a namespace's jobs back while a large apply is under way there, which it would
/// send back to its planning.
pub(super) async fn wait_for_large(call: &Call, namespace: &str) {
    let mut applying = call.api.large_applies[call.partition.number() as usize].1.subscribe();
    let _ = applying.wait_for(|name| name != or_default(namespace)).await;
}

async fn apply_large(
    call: &Call,
    namespace: &str,
    mut checked: CheckedApply,
    encoded: prost::bytes::Bytes,
) -> Result<ApplyResponse> {
    let (turn, applying) = &call.api.large_applies[call.partition.number() as usize];
    let _turn = turn.lock().await;
    applying.send_replace(namespace.into());
    let named = Named(applying);
    for _ in 0..PLANS {
        call.partition.list_masters().await;
        let (name, id) = (namespace.to_owned(), NEXT_ID.fetch_add(1, Relaxed));
        let (basis, _) = call.inspect(move |leader, _| leader.apply_basis(&name)).await?;
        let (steps, answer) =
            off_thread(move || basis.plan(id, checked)).await?.map_err(refused)?;
        if take_steps(call, steps).await? {
            drop(named);
            // The apply stands, so losing the lead now is no failure: the next leader sets the timers.
            while let Ok((true, _)) = call.inspect(|leader, _| leader.is_settling_apply()).await {
                sleep(Duration::from_millis(50)).await;
            }
            return Ok(answer);
        }
        let encoded = encoded.clone();
        let again = move || ApplyRequest::decode(encoded).map(CheckedApply::new);
        checked = off_thread(again).await?.expect("it was encoded here").map_err(refused)?;
    }
    applied(call, Command::Apply(checked)).await
}

/// False if the plan has become outdated, and nothing has changed.
async fn take_steps(call: &Call, steps: Vec<ApplyStep>) -> Result<bool> {
    let mut steps = steps.into_iter();
    while let Some(step) = steps.next() {
        let reply = call.command(Command::ApplyStep(Box::new(step))).await;
        if !matches!(reply, Ok(Reply::Done)) {
            off_thread(move || drop(steps)).await?;
            return reply.map(|_| false);
        }
    }
    Ok(true)
}

/// Clears the name of the namespace that a large apply is under way in, however that ends.
struct Named<'a>(&'a tokio::sync::watch::Sender<String>);

impl Drop for Named<'_> {
    fn drop(&mut self) {
        self.0.send_replace(String::new());
    }
}
