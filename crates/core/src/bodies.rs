//! Keeping large values out of the state.
//!
//! Such a value goes into the journal as a body, in chunks that only history reads, and the state
//! gets a [reference](duely_proto::bodies). Each run that has the reference is on record as holding
//! the body.

use duely_proto::bodies::{Reference, has_reference, needs_body, references};
use duely_proto::store::event::Kind;
use duely_proto::store::{BodyChunk, BodyHeld};
use duely_proto::wire::AttemptRef;
use duely_proto::{RunId, formats, limits};
use rand::Rng;

use crate::command::Reply;
use crate::context::Context;
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;

/// The most bytes of a step's value or a signal's data that the state holds itself.
pub(crate) const SMALL: usize = 256;

/// A body that is not on record yet.
pub(crate) struct Body {
    id: u64,
    text: String,
}

/// Refuses a user's text that is too large, or that needs a body while the journal cannot have one.
pub(crate) fn check(
    cx: &Context,
    formats: &Formats,
    field: &str,
    (text, inline): (&str, usize),
) -> Result<(), Refusal> {
    Refusal::check_size(field, text, limits::BODY)?;
    match needs_body(text, inline) {
        true => formats.check_steps(cx, field, &format!("values of over {inline} bytes")),
        false => Ok(()),
    }
}

impl Body {
    /// Puts a reference in the place of a user's text, if that must be a body.
    pub fn take(cx: &mut Context, text: &mut String, inline: usize) -> Option<Body> {
        needs_body(text, inline).then(|| {
            let reference = Reference { body: cx.rng().next_u64(), size: text.len() as u32 };
            Body { id: reference.body, text: std::mem::replace(text, reference.to_string()) }
        })
    }

    pub fn record(self, cx: &mut Context, run: RunId) {
        let chunks = self.text.as_bytes().chunks(limits::BODY_CHUNK);
        for (data, position) in chunks.zip((0..).step_by(limits::BODY_CHUNK)) {
            record_chunk(cx, BodyChunk { run: run.0, body: self.id, position, data: data.into() });
        }
    }
}

/// Gives what the state is to hold for a user's text.
pub(crate) fn store(cx: &mut Context, run: RunId, mut text: String, inline: usize) -> String {
    Body::take(cx, &mut text, inline).into_iter().for_each(|body| body.record(cx, run));
    text
}

/// Gives what the state is to hold for a text of another run's, which may have references.
pub(crate) fn share(cx: &mut Context, run: RunId, text: String, inline: usize) -> String {
    if !has_reference(&text) {
        return store(cx, run, text, inline);
    }
    hold(cx, run, &text);
    text
}

/// Has the run hold the bodies that the text refers to.
pub(crate) fn hold(cx: &mut Context, run: RunId, text: &str) {
    for Reference { body, .. } in references(text) {
        cx.record(Kind::BodyHeld(BodyHeld { run: run.0, body }));
    }
}

/// Checks a value that a worker reports: JSON, or else a reference to a body that it has written.
pub(crate) fn check_reported(field: &str, json: &str, reference: &str) -> Result<(), Refusal> {
    if reference.is_empty() {
        Refusal::check_size(field, json, limits::BODY)?;
        return Refusal::check_json(field, json);
    }
    match Reference::parse(reference) {
        Some(reference) if reference.size as usize <= limits::BODY => Ok(()),
        _ => Err(Refusal::invalid(format!("{field}_reference: it is not from WriteValue"))),
    }
}

/// Takes a chunk of a value that a running attempt writes.
pub(crate) fn add_chunk(
    cx: &mut Context,
    formats: &Formats,
    attempt: &AttemptRef,
    chunk: BodyChunk,
) -> Result<Reply, Refusal> {
    cx.state()
        .task_of_attempt(attempt)
        .ok_or_else(|| Refusal::not_found("the attempt has ended"))?;
    formats.check_steps(cx, "result", &format!("values of over {} bytes", limits::VALUE))?;
    record_chunk(cx, chunk);
    Ok(Reply::Done)
}

/// Writes a chunk again, so that its run does not keep the journal from being trimmed.
pub(crate) fn renew_chunk(cx: &mut Context, chunk: BodyChunk) -> Reply {
    match cx.state().has_run(RunId(chunk.run)) {
        true => record_chunk(cx, chunk),
        false => cx.record(Kind::BodiesDropped(chunk.run)),
    }
    Reply::Done
}

fn record_chunk(cx: &mut Context, chunk: BodyChunk) {
    raise_to(cx, formats::STEPS);
    cx.record(Kind::BodyChunk(chunk));
}
