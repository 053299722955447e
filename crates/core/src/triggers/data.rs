//! An event's data, as it becomes the input of runs.

use duely_proto::bodies::{full_size, has_reference};

use crate::bodies::Body;
use crate::context::Context;

pub(super) struct Data {
    /// JSON, or empty.
    pub text: String,
    /// The core made the text, so what looks like a reference is one.
    pub is_own: bool,
    /// The reference to the text, once one run has it as a body.
    reference: Option<String>,
}

/// The data as one run is to have it. Nothing is on record until [`Data::keep`].
pub(super) struct Prepared {
    pub text: String,
    body: Option<Body>,
}

impl Data {
    pub fn new(text: String, is_own: bool) -> Data {
        Data { text, is_own, reference: None }
    }

    pub fn size(&self) -> usize {
        if self.is_own { full_size(&self.text) } else { self.text.len() }
    }

    /// For a place where the state holds up to `inline` bytes itself.
    pub fn prepare(&self, cx: &mut Context, inline: usize) -> Prepared {
        if let Some(text) = self.reference.clone() {
            return Prepared { text, body: None };
        }
        let mut text = self.text.clone();
        let has_bodies = self.is_own && has_reference(&text);
        let body = if has_bodies { None } else { Body::take(cx, &mut text, inline) };
        Prepared { text, body }
    }

    /// The run has been given the prepared text.
    pub fn keep(
        &mut self,
        cx: &mut Context,
        run: duely_proto::RunId,
        Prepared { text, body }: Prepared,
    ) {
        if let Some(body) = body {
            body.record(cx, run);
            self.reference = Some(text);
        }
    }
}
