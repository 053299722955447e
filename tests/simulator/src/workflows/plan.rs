//! The code of a workflow: random, but the same for every attempt of a task.

use std::collections::VecDeque;

use duely_proto::direct::{Child, First};
use duely_proto::time::duration;
use duely_proto::v1::{Approval, Retry, StepKind};

use super::SIGNALS;
use crate::jobs::job_name;
use crate::random::Random;

/// Calls that are made at once. The next round begins when all of them have returned.
pub type Round = Vec<Call>;

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub action: Action,
    pub timeout: Option<i64>,
    /// The handler catches its error.
    pub is_caught: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// `failures` is the chance of one, in percent.
    Code {
        retry: Option<Retry>,
        failures: u32,
    },
    Sleep(i64),
    /// Until this long after the function began, by its worker's clock.
    SleepUntil(i64),
    Signal(String),
    Approval(Approval),
    First(First),
    Child(Child),
    StartChild(Child),
    /// Waits for the child of the step with this call's name.
    AwaitChild,
}

impl Action {
    pub fn kind(&self) -> StepKind {
        match self {
            Action::Code { .. } => StepKind::Code,
            Action::Sleep(_) | Action::SleepUntil(_) => StepKind::Sleep,
            Action::Signal(_) => StepKind::Signal,
            Action::Approval(_) => StepKind::Approval,
            Action::First(_) => StepKind::First,
            Action::Child(_) | Action::StartChild(_) | Action::AwaitChild => StepKind::Child,
        }
    }
}

pub struct Plan {
    pub rounds: VecDeque<Round>,
    /// What it does once it has been given its run's cancellation.
    pub undo: VecDeque<Round>,
}

impl Plan {
    /// Its children are of the first `callable` jobs.
    pub fn new(rng: &mut Random, callable: usize) -> Plan {
        let rounds = rng.between(1, 4);
        let rounds = Author { rng, callable, prefix: "", started: Vec::new() }.rounds(rounds);
        let undo = rng.of(&[0, 1, 1, 2]);
        let undo = Author { rng, callable, prefix: "undo-", started: Vec::new() }.rounds(undo);
        Plan { rounds, undo }
    }
}

struct Author<'a> {
    rng: &'a mut Random,
    callable: usize,
    prefix: &'static str,
    /// The steps of earlier rounds that have started a child.
    started: Vec<String>,
}

impl Author<'_> {
    fn rounds(&mut self, count: u32) -> VecDeque<Round> {
        let round = |number| {
            let width = self.rng.of(&[1, 1, 1, 2, 3]);
            let round = Vec::from_iter((0..width).map(|branch| self.call(number, branch)));
            let starts =
                |call: &&Call| matches!(&call.action, Action::StartChild(it) if !it.detached);
            self.started.extend(round.iter().filter(starts).map(|call| call.name.clone()));
            round
        };
        (0..count).map(round).collect()
    }

    fn call(&mut self, round: u32, branch: u32) -> Call {
        let is_caught = self.rng.percent(60);
        if !self.started.is_empty() && self.rng.percent(25) {
            let name = self.rng.of(&self.started);
            return Call { name, action: Action::AwaitChild, timeout: None, is_caught };
        }
        let action = self.action();
        // Most names come again in later rounds, and so get numbers.
        let name = match action {
            Action::StartChild(_) => format!("{}start-{round}-{branch}", self.prefix),
            _ => format!("{}{}-{branch}", self.prefix, action.kind().word()),
        };
        let may_time_out = !matches!(action.kind(), StepKind::Code | StepKind::Sleep);
        let timeout = (may_time_out && self.rng.percent(60)).then(|| wait_span(self.rng));
        Call { name, action, timeout, is_caught }
    }

    fn action(&mut self) -> Action {
        let rng = &mut *self.rng;
        match rng.below(if self.started.is_empty() { 20 } else { 26 }) {
            0..7 => {
                let backoff = Some(duration(rng.of(&[0, 20_000, 150_000])));
                let retry = Retry { attempts: rng.between(2, 3), backoff, ..Retry::default() };
                let retry = rng.percent(60).then_some(retry);
                Action::Code { retry, failures: rng.of(&[0, 10, 50]) }
            }
            7..9 => Action::Sleep(wait_span(rng)),
            9 => Action::SleepUntil(rng.millis(-200, 800)),
            10..14 => Action::Signal(rng.of(&SIGNALS).into()),
            14 => Action::Approval(approval(rng)),
            15..17 => Action::Child(self.child(false)),
            17..19 => {
                let is_detached = rng.percent(25);
                Action::StartChild(self.child(is_detached))
            }
            _ => {
                let approval = rng.percent(25).then(|| approval(rng));
                let children = self.started.iter().filter(|_| rng.percent(80)).cloned().collect();
                let signals = SIGNALS[..1 + rng.below(2)].iter().map(|&name| name.into()).collect();
                Action::First(First { signals, children, approval })
            }
        }
    }

    fn child(&mut self, detached: bool) -> Child {
        let exists = self.callable > 0 && self.rng.percent(95);
        let job = if exists { job_name(self.rng.below(self.callable)) } else { "nobody".into() };
        let key = self.rng.percent(15).then(|| format!("key-{}", self.rng.below(4)));
        Child { job, key: key.unwrap_or_default(), detached, ..Child::default() }
    }
}

/// Some waits end while the handler keeps its slot, and some outlast a failover.
pub fn wait_span(rng: &mut Random) -> i64 {
    let most = rng.of(&[0, 60, 400, 400, 2_500]);
    rng.millis(0, most)
}

pub fn approval(rng: &mut Random) -> Approval {
    Approval {
        count: rng.between(0, 2),
        role: rng.of(&["", "operator", "admin"]).into(),
        not_submitter: rng.percent(40),
        description: String::new(),
    }
}
