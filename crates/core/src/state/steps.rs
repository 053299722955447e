//! The steps of one run: those that its handlers made, and the waits of its job file.

use std::sync::Arc;

use duely_proto::TaskId;
use duely_proto::store::StoredStep;
use duely_proto::v1::{Approval, StepState};
use imbl::{OrdMap, OrdSet};

use super::ids::Name;
use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Steps {
    by_number: OrdMap<u32, Arc<StoredStep>>,
    by_name: OrdMap<(TaskId, Name), u32>,
    // The rest index the steps that wait.
    deadlines: OrdSet<(Time, u32)>,
    /// Those that wait for signals, an approval or the first of some children.
    listening: OrdSet<u32>,
    waiting: u32,
}

impl Steps {
    pub fn from_stored(stored: &[StoredStep]) -> Steps {
        let mut steps = Steps::default();
        stored.iter().for_each(|step| steps.put(step.clone()));
        steps
    }

    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_number.is_empty()
    }

    pub fn next_number(&self) -> u32 {
        self.by_number.get_max().map_or(1, |(number, _)| number.saturating_add(1))
    }

    /// In the order in which they were first recorded.
    pub fn all(&self) -> impl Iterator<Item = &StoredStep> {
        self.by_number.values().map(Arc::as_ref)
    }

    pub fn get(&self, number: u32) -> Option<&StoredStep> {
        self.by_number.get(&number).map(Arc::as_ref)
    }

    pub fn named(&self, task: TaskId, name: &str) -> Option<&StoredStep> {
        self.get(*self.by_name.get(&(task, name.into()))?)
    }

    /// In order of name.
    pub fn of_task(&self, task: TaskId) -> impl Iterator<Item = &StoredStep> {
        let own = self.by_name.range((task, Name::default())..);
        own.take_while(move |((of, _), _)| *of == task).filter_map(|(_, number)| self.get(*number))
    }

    pub fn any_waits(&self) -> bool {
        self.waiting > 0
    }

    /// The steps that wait until some time, the earliest first.
    pub fn deadlines(&self) -> impl Iterator<Item = (Time, u32)> {
        self.deadlines.iter().copied()
    }

    /// The steps that wait for signals, an approval or the first of some children, oldest first.
    pub fn listening(&self) -> impl Iterator<Item = &StoredStep> {
        self.listening.iter().filter_map(|number| self.get(*number))
    }

    pub fn awaiting_approval(&self) -> impl Iterator<Item = (&StoredStep, &Approval)> {
        self.listening().filter_map(|step| Some((step, step.wait.as_ref()?.approval.as_ref()?)))
    }

    /// Adds the step, or replaces the one of its number.
    pub fn put(&mut self, step: StoredStep) {
        self.remove(step.number);
        self.by_name.insert((TaskId(step.task), step.name.as_str().into()), step.number);
        if step.state() == StepState::Waiting {
            self.waiting += 1;
            self.deadlines.extend(Time(step.until_us).if_set().map(|until| (until, step.number)));
            self.listening.extend(step.wait.as_ref().map(|_| step.number));
        }
        self.by_number.insert(step.number, Arc::new(step));
    }

    pub fn remove(&mut self, number: u32) {
        let Some(step) = self.by_number.remove(&number) else { return };
        self.by_name.remove(&(TaskId(step.task), step.name.as_str().into()));
        if step.state() == StepState::Waiting {
            self.waiting -= 1;
            self.deadlines.remove(&(Time(step.until_us), number));
            self.listening.remove(&number);
        }
    }

    /// Notes that the step's error has failed its task.
    pub fn mark_uncaught(&mut self, number: u32) {
        if let Some(step) = self.get(number).cloned() {
            self.put(StoredStep { uncaught: true, ..step });
        }
    }

    /// Has the step run anew, with all its tries, when its handler next comes to it.
    pub fn requeue(&mut self, number: u32) {
        let Some(old) = self.get(number).cloned() else { return };
        let StoredStep { task, name, kind, revision, started_us, error, tries, undoes, .. } = old;
        self.put(StoredStep {
            number,
            task,
            name,
            kind,
            state: StepState::Queued.into(),
            revision: revision.saturating_add(1),
            started_us,
            error,
            tries,
            undoes,
            ..StoredStep::default()
        });
    }
}
