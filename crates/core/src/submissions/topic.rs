//! Reading the `submit` topic. A message that is refused goes to `rejects`.

use duely_proto::limits;
use duely_proto::store::event::Kind;
use duely_proto::v1::{Reject, SubmitMessage, submit_message};
use prost::Message;

use super::accept::{accept, check};
use crate::checks::{NO_SUBMITTER, find_namespace, no_unfinished_run};
use crate::command::Reply;
use crate::context::Context;
use crate::dispatch::Dispatch;
use crate::formats::Formats;
use crate::io::{Effect, Notice};
use crate::operator::cancel;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::Source;
use crate::steps::signals;
use crate::triggers::{Triggers, sources};
use crate::words::shortened;

/// The topic waits while this many refusals are not yet on `rejects`.
const MOST_REJECTS: usize = 1_000;
/// How much of a refused message its reject repeats.
const REJECT_QUOTE: usize = 64 << 10;

pub(crate) struct SubmitTopic {
    /// The next offset to read, which the open batch will record.
    next_offset: i64,
}

impl SubmitTopic {
    /// Sends again the rejects that an earlier leader may not have delivered.
    pub fn inherit(cx: &mut Context) -> SubmitTopic {
        for reject in cx.state().rejects.clone().values() {
            cx.send_now(Effect::Reject((**reject).clone()));
        }
        SubmitTopic { next_offset: cx.state().submit_offset }
    }

    pub fn has_room(&self, cx: &Context) -> bool {
        cx.state().rejects.len() < MOST_REJECTS
    }

    pub fn rewind(&mut self, cx: &mut Context, offset: i64) {
        self.next_offset = offset;
        cx.record(Kind::SubmitRead(offset));
    }

    /// Puts in the open batch how far the topic has been read, so that both count or neither.
    pub fn record_offset(&self, cx: &mut Context) {
        if self.next_offset != cx.state().submit_offset {
            cx.record(Kind::SubmitRead(self.next_offset));
        }
    }

    pub fn reject_sent(&self, cx: &mut Context, offset: i64) {
        if cx.state().rejects.contains_key(&offset) {
            cx.record(Kind::RejectSent(offset));
        }
    }

    /// Takes the next message. An offset that was seen before is ignored.
    pub fn take(
        &mut self,
        cx: &mut Context,
        (triggers, runs): (&mut Triggers, &mut Runs),
        (dispatch, formats): (&Dispatch, &Formats),
        offset: i64,
        payload: &[u8],
    ) {
        if offset < self.next_offset {
            return;
        }
        self.next_offset = offset + 1;
        cx.write_soon();
        let outcome = match SubmitMessage::decode(payload) {
            Ok(SubmitMessage { namespace, kind: Some(kind) }) => {
                carry_out(cx, (triggers, runs), (dispatch, formats), &namespace, kind)
            }
            undecodable => {
                let cause = undecodable.map_or_else(
                    |error| error.to_string(),
                    |_| "it holds none of `submit`, `cancel`, `signal` and `emit`".into(),
                );
                let cause = format!("not a duely.v1.SubmitMessage: {cause}");
                cx.notice(Notice::Corrupt { topic: "submit", offset, cause: cause.clone() });
                Err(Refusal::invalid(cause))
            }
        };
        if let Err(Refusal { message, .. }) = outcome {
            let message = shortened(&message, limits::TEXT);
            let quote = payload[..payload.len().min(REJECT_QUOTE)].to_vec();
            let reject = Reject { offset, reason: message, message: quote };
            cx.record(Kind::RejectQueued(reject.clone()));
            cx.send_after_commit(Effect::Reject(reject));
        }
    }
}

/// These leave no audit entry: Kafka does not say who wrote a message.
fn carry_out(
    cx: &mut Context,
    (triggers, runs): (&mut Triggers, &mut Runs),
    (dispatch, formats): (&Dispatch, &Formats),
    namespace: &str,
    kind: submit_message::Kind,
) -> Result<(), Refusal> {
    let namespace = find_namespace(cx.state(), namespace)?;
    match kind {
        submit_message::Kind::Submit(run) => {
            let checked = check(cx, formats, NO_SUBMITTER, &namespace.name, run)?;
            accept(cx, runs, Source::Topic, vec![checked])?;
        }
        submit_message::Kind::Emit(event) => {
            sources::emit(cx, (triggers, runs), formats, (NO_SUBMITTER, &namespace.name), event)?;
        }
        submit_message::Kind::Signal(signal) => {
            if let Reply::NotUnfinished(id) =
                signals::send(cx, formats, None, &namespace.name, signal)?
            {
                return Err(no_unfinished_run(id));
            }
        }
        submit_message::Kind::Cancel(key) => {
            cancel::by_key(
                cx,
                runs,
                dispatch,
                &namespace.name,
                &key,
                "cancelled through the submit topic".into(),
            )?;
        }
    }
    Ok(())
}
