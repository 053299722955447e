//! Which of a pipeline's steps may go on, by what has become of the steps before them.

use duely_proto::v1::{RunState, When};

use super::definition::Definition;
use super::stage::Stage;

/// What has become of a step, as those after it see it.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Pending,
    Succeeded,
    /// Or it cannot run, because a step before it has failed.
    Failed,
    Skipped,
}

/// What is to become of a step that has not been opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readiness {
    /// A step before it is not over.
    NotYet,
    /// It runs, if its `if` holds.
    Ready,
    /// By its `when`.
    PassOver,
    /// A step before it has failed. It stays unopened, so that a retry comes to it.
    Blocked,
}

/// Works out each step's fate once.
pub(crate) struct Branches<'a> {
    definition: &'a Definition,
    stages: &'a [Stage],
    known: Vec<Option<Fate>>,
}

impl<'a> Branches<'a> {
    pub fn new(definition: &'a Definition, stages: &'a [Stage]) -> Branches<'a> {
        Branches { definition, stages, known: Vec::new() }
    }

    pub fn readiness(&mut self, stage: usize) -> Readiness {
        let (definition, plan) = (self.definition, self.definition.plan(stage));
        let before = plan.after.iter().filter_map(|step| definition.stage_named(step));
        let (mut has_failed, mut has_skipped) = (false, false);
        for number in before {
            match self.fate(number) {
                Fate::Pending => return Readiness::NotYet,
                Fate::Succeeded => {}
                Fate::Failed => has_failed = true,
                Fate::Skipped => has_skipped = true,
            }
        }
        match plan.when {
            When::Always => Readiness::Ready,
            When::Failed if has_failed => Readiness::Ready,
            When::Failed => Readiness::PassOver,
            _ if has_failed => Readiness::Blocked,
            _ if has_skipped => Readiness::PassOver,
            _ => Readiness::Ready,
        }
    }

    fn fate(&mut self, number: usize) -> Fate {
        let Some(stage) = self.stages.get(number) else { return Fate::Pending };
        match stage.state(self.definition.plan(number).fanout.max_failed) {
            RunState::Succeeded => Fate::Succeeded,
            RunState::Failed => Fate::Failed,
            RunState::Skipped => Fate::Skipped,
            // Only a `when` tells a step that is blocked from one that is yet to come.
            RunState::Scheduled if self.definition.has_branches() => self.fate_of_unopened(number),
            _ => Fate::Pending,
        }
    }

    fn fate_of_unopened(&mut self, number: usize) -> Fate {
        self.known.resize(self.stages.len(), None);
        if self.known[number].is_none() {
            // A circle, which only a damaged record could bring, ends here.
            self.known[number] = Some(Fate::Pending);
            if self.readiness(number) == Readiness::Blocked {
                self.known[number] = Some(Fate::Failed);
            }
        }
        self.known[number].unwrap_or(Fate::Pending)
    }
}
