//! A step's `if`.

use duely_proto::store::Verdict;
use duely_proto::v1::RunState;

use crate::conditions::Scope;
use crate::state::{Progress, Run, outputs};

/// What becomes of the step instead of running, if its `if` does not hold.
pub(super) fn verdict(run: &Run, progress: &Progress, stage: usize) -> Option<Verdict> {
    let condition = &run.definition.spec.steps.get(stage)?.condition;
    if condition.is_empty() {
        return None;
    }
    let (state, reason) = match run.definition.expressions().holds(condition, &scope(run, progress))
    {
        Ok(true) => return None,
        Ok(false) => (RunState::Skipped, "its `if` is false".into()),
        Err(cause) => (RunState::Failed, format!("if: {cause}")),
    };
    Some(Verdict { state: state.into(), reason, may_undo: false })
}

/// A step that has no result is `null`.
fn scope(run: &Run, progress: &Progress) -> Scope {
    let (mut scope, extras, mut members) = (Scope::default(), run.extras(), Vec::new());
    for stage in &progress.stages {
        let result = outputs::of_stage(stage).ok().filter(|_| stage.opened);
        match &result {
            Some(result) => scope.check_body("steps", Some(stage.name.as_str()), result),
            None if stage.opened => scope.leave_out("steps", Some(stage.name.as_str())),
            None => {}
        }
        let result = result.filter(|result| !result.is_empty());
        let name = serde_json::Value::from(stage.name.as_str());
        members.push(format!("{name}:{}", result.as_deref().unwrap_or("null")));
    }
    scope.add("steps", &format!("{{{}}}", members.join(",")));
    scope.check_body("input", None, &extras.input);
    scope.add("input", &extras.input);
    scope.add_strings("params", &run.params_with(extras.params));
    scope
}
