//! The first of several waits.

use duely_proto::direct;
use duely_proto::v1::StepKind;
use serde::de::DeserializeOwned;

use super::Failure;
use super::approval::{Approval, Approver, approvers};
use super::child::ChildHandle;
use super::steps::decode;

/// What [`Context::first`](super::Context::first) waits for.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct First(pub(super) direct::First);

impl First {
    /// Nothing yet.
    pub fn new() -> First {
        First::default()
    }

    /// Adds a signal of this name.
    pub fn signal(mut self, name: impl Into<String>) -> First {
        self.0.signals.push(name.into());
        self
    }

    /// Adds the end of a child. If it loses, it goes on.
    pub fn child(mut self, child: &ChildHandle) -> First {
        self.0.children.push(child.step().into());
        self
    }

    /// Sets the one approval that may be among them.
    pub fn approval(mut self, approval: Approval) -> First {
        self.0.approval = Some(approval.0);
        self
    }
}

/// What came first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Winner {
    /// A signal.
    Signal {
        /// The signal's name.
        name: String,
        /// What was sent with it.
        data: Json,
    },
    /// A child has succeeded.
    Child {
        /// As in [`ChildHandle::step`].
        step: String,
        /// What the child returned.
        result: Json,
    },
    /// These people have approved.
    Approval(Vec<Approver>),
}

impl Winner {
    pub(super) fn new(
        step: &str,
        kind: StepKind,
        name: String,
        text: String,
    ) -> Result<Winner, Failure> {
        let json = Json { step: step.into(), text };
        match kind {
            StepKind::Signal => Ok(Winner::Signal { name, data: json }),
            StepKind::Child => Ok(Winner::Child { step: name, result: json }),
            StepKind::Approval => approvers(step, &json.text).map(Winner::Approval),
            _ => Err(Failure::new(format!(
                "step {step:?} ended in a way that this SDK does not know"
            ))),
        }
    }
}

/// A [`Winner`]'s value, whose type depends on what won.
#[derive(Clone, Debug)]
pub struct Json {
    step: String,
    text: String,
}

impl Json {
    /// Reads it as your type. No value reads as `null`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        decode(&self.step, &self.text)
    }
}
