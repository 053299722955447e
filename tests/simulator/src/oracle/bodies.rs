//! Every reference can be expanded, from committed chunks of a body that its run holds.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::bodies::{Part, Reference, has_reference, parts};
use duely_proto::limits;
use duely_proto::store::BodyChunk;
use duely_proto::store::event::Kind;

use super::Oracle;

#[derive(Default)]
pub struct Bodies {
    /// By body and position.
    chunks: BTreeMap<(u64, u32), BodyChunk>,
    /// Each run with each body that it holds.
    held: BTreeSet<(u64, u64)>,
    /// What handlers have written, by reference.
    written: BTreeMap<String, String>,
}

impl Bodies {
    /// Those that the run which wrote them still holds.
    pub fn chunks(&self) -> impl Iterator<Item = &BodyChunk> {
        self.chunks.values().filter(|chunk| self.held.contains(&(chunk.run, chunk.body)))
    }

    /// History takes a batch whole, so a chunk may follow the event that refers to it.
    pub(super) fn read_ahead(&mut self, event: &Kind) {
        match event {
            Kind::BodyChunk(chunk) => {
                self.held.insert((chunk.run, chunk.body));
                let earlier = self.chunks.insert((chunk.body, chunk.position), chunk.clone());
                let is_sound = earlier.is_none_or(|earlier| earlier == *chunk)
                    && chunk.data.len() <= limits::BODY_CHUNK;
                check!(
                    is_sound,
                    "body-is-kept",
                    "body {} changes at {}",
                    chunk.body,
                    chunk.position
                );
            }
            Kind::BodyHeld(held) => drop(self.held.insert((held.run, held.body))),
            _ => {}
        }
    }

    /// The text that a text of this run's stands for.
    pub(super) fn expand(&self, run: u64, text: &str) -> String {
        let expand = |part| match part {
            Part::Text(text) => text.as_bytes().to_vec(),
            Part::Body(reference) => self.read(run, reference),
        };
        String::from_utf8(parts(text).flat_map(expand).collect()).expect("a body is text")
    }

    fn read(&self, run: u64, Reference { body, size }: Reference) -> Vec<u8> {
        check!(self.held.contains(&(run, body)), "body-is-kept", "r-{run} does not hold {body}");
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunks.get(&(body, bytes.len() as u32)) {
            bytes.extend(&chunk.data);
        }
        let has = bytes.len();
        check!(has == size as usize, "body-is-kept", "body {body} has {has} of {size} bytes");
        bytes
    }

    /// What a worker makes of a value that it is handed.
    pub(super) fn received(&self, run: u64, text: &str, reference: &str) -> String {
        check!(!has_reference(text), "body-is-kept", "r-{run} is handed {text} as text");
        text.to_owned() + &self.expand(run, reference)
    }

    /// What a handler meant by a value in its report.
    pub(super) fn meant<'a>(&'a self, text: &'a str, reference: &str) -> &'a str {
        self.written.get(reference).map_or(text, String::as_str)
    }
}

pub fn written(oracle: &mut Oracle, reference: Reference, text: &str) {
    oracle.bodies.written.insert(reference.to_string(), text.into());
}

/// History obeys only if it does not have the run either.
pub(super) fn dropped(oracle: &mut Oracle, run: u64) {
    check!(!oracle.unfinished.contains(&run), "body-is-kept", "r-{run} loses its bodies");
    if oracle.in_history(run).is_none() {
        oracle.bodies.held.retain(|(holder, _)| *holder != run);
        oracle.count("bodies dropped");
    }
}
