//! Values that must be bodies, and what workers and history do with their chunks.

use std::cell::Cell;
use std::rc::Rc;

use duely_core::{Command, Refusal, Reply};
use duely_proto::bodies::Reference;
use duely_proto::time::SECOND;

use crate::clients::{self, Expecting};
use crate::handlers::{HandlerId, working};
use crate::oracle;
use crate::world::World;

/// A user's text that looks like a reference. It makes a body of a value of any size.
pub const FALSE_REFERENCE: Reference = Reference { body: 7, size: 7 };
/// Far below the limit, so that small values have several chunks.
const CHUNK: usize = 200;
const WRITE_AGAIN: i64 = SECOND / 2;

/// A value as a report has it: its text, or else a reference.
pub type Reported = (String, String);
type Continuation = Rc<Cell<Option<Box<dyn FnOnce(&mut World, Reported)>>>>;

/// JSON that no other value equals.
pub fn any_value(world: &mut World, label: &str) -> String {
    let text = format!("{label} {}", world.clients.next_number());
    match world.rng.below(12) {
        0..2 => format!(r#""{text} {}""#, "é".repeat(130)),
        2 => format!(r#"["{text}",{FALSE_REFERENCE}]"#),
        _ => format!(r#""{text}""#),
    }
}

/// Goes on with what a report is to hold. Now and then the value is first written as a large one is.
pub fn hand_over(
    world: &mut World,
    id: HandlerId,
    value: String,
    then: impl FnOnce(&mut World, Reported) + 'static,
) {
    match value.len() > CHUNK && world.rng.percent(50) {
        true => write(world, id, value.into(), Rc::new(Cell::new(Some(Box::new(then))))),
        false => then(world, (value, String::new())),
    }
}

/// Writes the value as a new body, again and again until one is whole.
fn write(world: &mut World, id @ (member, _): HandlerId, value: Rc<str>, then: Continuation) {
    let Some(go_on) = then.take().filter(|_| working(world, id).is_some()) else { return };
    then.set(Some(go_on));
    let reference = Reference { body: world.clients.next_number() << 8, size: value.len() as u32 };
    oracle::bodies::written(world.oracle(member.partition), reference, &value);
    write_chunk(world, id, (reference, 0), value.clone(), then.clone());
    world.on(member.pid, WRITE_AGAIN, move |world| write(world, id, value, then));
}

fn write_chunk(
    world: &mut World,
    id @ (member, _): HandlerId,
    (reference, position): (Reference, usize),
    value: Rc<str>,
    then: Continuation,
) {
    let Some(attempt) = working(world, id).map(|handler| handler.attempt.clone()) else { return };
    let Some(data) = value.as_bytes().chunks(CHUNK).nth(position / CHUNK).map(Vec::from) else {
        world.count("values written in chunks");
        return then
            .take()
            .into_iter()
            .for_each(|it| it(world, (String::new(), reference.to_string())));
    };
    let command =
        Command::AddChunk { attempt, body: reference.body, position: position as u32, data };
    let take_reply = move |world: &mut World, reply: Result<Reply, Refusal>| {
        if reply.is_ok() {
            let next = (reference, position + CHUNK);
            world.on(member.pid, 0, move |world| write_chunk(world, id, next, value, then));
        }
    };
    clients::request_expecting(
        world,
        member.partition,
        command,
        Expecting::Then(Box::new(take_reply)),
    );
}

/// As history does with an old chunk: it has it written again, unless it has forgotten its run.
pub fn renew_any(world: &mut World, partition: usize) {
    let is_quiet = !world.clients.are_reopening(partition);
    let oracle = &mut world.partitions[partition].oracle;
    let Some(chunk) = world.rng.any(oracle.bodies.chunks()).cloned() else { return };
    if is_quiet {
        oracle.forget(chunk.run);
        clients::request(world, partition, Command::RenewChunk(chunk));
    }
}
