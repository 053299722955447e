//! An event that is yet to be emitted.

use serde::Serialize;

use crate::{Error, Result, v1};

/// An event to emit. It starts a run of each job that it triggers.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewEvent(v1::Emission);

impl NewEvent {
    /// An event of this name, with no data.
    pub fn named(name: impl Into<String>) -> NewEvent {
        NewEvent(v1::Emission { name: name.into(), ..Default::default() })
    }

    /// Gives the event this value as its data, in JSON.
    pub fn data(self, data: &impl Serialize) -> Result<NewEvent> {
        let subject = format!("the data of event {}", self.0.name);
        let text = serde_json::to_string(data).map_err(|source| Error::Json { subject, source })?;
        Ok(self.data_text(text))
    }

    /// Gives the event this JSON as its data.
    pub fn data_text(mut self, json: impl Into<String>) -> NewEvent {
        self.0.data = json.into();
        self
    }

    /// A second event with this name and id is dropped. Give one if your own program may emit the
    /// event twice.
    pub fn id(mut self, id: impl Into<String>) -> NewEvent {
        self.0.id = id.into();
        self
    }
}

impl From<NewEvent> for v1::Emission {
    fn from(event: NewEvent) -> v1::Emission {
        event.0
    }
}
