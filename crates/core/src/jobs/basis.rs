//! A large apply, as the steps that a master takes for it.
//!
//! The master plans it against a clone of the state, on another thread. If few jobs change, one step
//! carries the plan out. Otherwise the changes are staged a slice at a time, and one small step then
//! puts them all in place.

use duely_proto::formats::{self, NewerField};
use duely_proto::v1::ApplyResponse;

use super::plan::plan;
use crate::applies::{ApplyStep, JobChange, Plan, Stamp, StepKind};
use crate::command::CheckedApply;
use crate::context::Context;
use crate::formats::Formats;
use crate::refusal::Refusal;
use crate::state::State;

/// What an apply is planned against.
pub struct ApplyBasis {
    state: State,
    stamp: Stamp,
    may_stage: bool,
    slice: usize,
    most_at_once: usize,
}

impl ApplyBasis {
    pub(crate) fn new(cx: &Context, formats: &Formats, namespace: &str) -> ApplyBasis {
        ApplyBasis {
            state: cx.state().clone(),
            stamp: stamp_of(cx, namespace),
            may_stage: formats.obstacle(cx, formats::STEPS).is_none(),
            slice: 100,
            most_at_once: 1_000,
        }
    }

    /// Stages any apply of more changes than this, so many at a time. It lets a test be small.
    pub fn in_slices_of(self, slice: usize) -> ApplyBasis {
        ApplyBasis { slice, most_at_once: slice, ..self }
    }

    /// Gives the steps, and the answer for when they have all been taken. No other apply under this
    /// leader may have the same `id`.
    pub fn plan(
        self,
        id: u64,
        checked: CheckedApply,
    ) -> Result<(Vec<ApplyStep>, ApplyResponse), Refusal> {
        let (plan, answer) = plan(&self.state, checked)?;
        let step = |kind| ApplyStep { id, stamp: self.stamp.clone(), kind };
        let is_small = plan.changes.len() <= self.most_at_once;
        if is_small || !self.may_stage || !plan.head.renames.is_empty() {
            return Ok((vec![step(StepKind::Whole(plan))], answer));
        }
        let Plan { mut head, changes } = plan;
        head.newer_field.get_or_insert(NewerField { path: "jobs".into(), format: formats::STEPS });
        let is_new = |it: &&JobChange| matches!(it, JobChange::Put(put) if put.known.is_none());
        let (created, count) = (changes.iter().filter(is_new).count() as u32, changes.len());
        let mut steps = vec![step(StepKind::Begin { head: head.clone(), created })];
        let mut rest = changes.into_iter().peekable();
        while rest.peek().is_some() {
            steps.push(step(StepKind::Slice(rest.by_ref().take(self.slice).collect())));
        }
        steps.push(step(StepKind::Finish { head, changes: count }));
        Ok((steps, answer))
    }
}

pub(super) fn stamp_of(cx: &Context, name: &str) -> Stamp {
    let namespace = cx.state().directory.namespace(name);
    Stamp { epoch: cx.epoch(), name: name.into(), namespace, edits: cx.edits(name) }
}
