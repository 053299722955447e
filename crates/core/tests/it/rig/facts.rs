//! Events, and what history knows of other jobs' runs.

use duely_core::{Command, Effect, Input, Reply};
use duely_proto::v1::{self, EventEffect, RunState};

use super::Rig;

impl Rig {
    /// A rig whose journal can have events, with one worker.
    pub fn for_facts(yaml: &str, slots: u32) -> Rig {
        let mut rig = Rig::new();
        rig.list_masters(&[]);
        rig.apply(yaml);
        rig.and_workers(1, slots)
    }

    pub fn emit_with_id(&mut self, name: &str, data: &str, id: &str) -> v1::EmitResponse {
        let event = Some(v1::Emission { name: name.into(), data: data.into(), id: id.into() });
        match self.ask(Command::Emit(v1::EmitRequest { event, ..<_>::default() })) {
            Ok(Reply::Emitted(response)) => response,
            other => panic!("emit gave {other:?}"),
        }
    }

    /// What the event came to, for each job.
    pub fn emit(&mut self, name: &str, data: &str) -> Vec<EventEffect> {
        let event = self.emit_with_id(name, data, "").event.unwrap();
        event.outcomes.iter().map(v1::EventOutcome::effect).collect()
    }

    pub fn rerun(&mut self, job: &str, day: &str, dry_run: bool) -> Vec<v1::PlannedRun> {
        let (job, day) = (job.into(), day.into());
        match self.ask(Command::Rerun(v1::RerunRequest { job, day, dry_run, ..<_>::default() })) {
            Ok(Reply::Rerun(response)) => response.runs,
            other => panic!("rerun gave {other:?}"),
        }
    }

    /// History answers what the leader has asked about upstream runs.
    pub fn answer_from_history(&mut self) {
        let finished = self.finished();
        let is_question = |effect: &mut Effect| matches!(effect, Effect::FindUpstream { .. });
        for effect in Vec::from_iter(self.effects.extract_if(.., is_question)) {
            let Effect::FindUpstream { probe, want, .. } = effect else { continue };
            let about = finished.iter().filter(|run| want.is_about(run));
            let run = about.max_by_key(|run| run.state() == RunState::Succeeded);
            self.send(Input::UpstreamFound { probe, run: run.cloned().map(Box::new) });
        }
    }
}
