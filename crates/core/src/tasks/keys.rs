//! What a task's parameters and item come to, for its gates, its placement and its turn.

use duely_proto::TaskId;
use duely_proto::wire::Phase;
use duely_spec::template;

use crate::state::{Name, Run, Stage, State};

#[derive(Default)]
pub(super) struct TaskKeys {
    /// Of its lock, its limit, its job's concurrency and its job's rate.
    pub gates: [Option<Name>; 4],
    pub hash: Option<Name>,
    pub fair: Option<Name>,
    pub priority: i32,
}

impl TaskKeys {
    pub fn of(state: &State, run: &Run, stage: &Stage, task: TaskId) -> TaskKeys {
        let [lock, limit, hash] = run.definition.plan(task.stage()).templates().map(|(_, it)| it);
        // These follow the job's current version, as their limits do.
        let current = state.jobs.get(&run.definition.job).map(|job| job.spec());
        let [concurrency, rate, fair] = (current.as_deref()).map_or([""; 3], |it| {
            [&it.concurrency_key, &it.rate_key, &it.fair].map(String::as_str)
        });
        let extras = run.extras();
        let priority = extras.priority.unwrap_or(run.definition.spec.priority);
        if [lock, limit, hash, concurrency, rate, fair] == [""; 6] {
            return TaskKeys { priority, ..TaskKeys::default() };
        }
        let params = run.params_with(extras.params);
        // A key that uses the item binds only the tasks that have one.
        let item = stage.keys.get(&task.index()).filter(|_| task.phase() == Phase::Map);
        let fill = |text: &str, of_item: Option<&String>| match text {
            "" => None,
            _ if template::uses_item(text) => {
                of_item.filter(|it| !it.is_empty()).map(|it| Name::from(&**it))
            }
            _ => Some(template::render(text, &params, None).unwrap_or_else(|_| text.into()).into()),
        };
        TaskKeys {
            gates: [
                fill(lock, item.map(|keys| &keys.lock)),
                fill(limit, item.map(|keys| &keys.limit)),
                fill(concurrency, None),
                fill(rate, None),
            ],
            hash: fill(hash, item.map(|keys| &keys.hash)),
            fair: fill(fair, None),
            priority,
        }
    }
}
