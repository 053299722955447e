//! The names that a task's parameters and item give to its lock, its limit and its placement.

use duely_proto::TaskId;
use duely_proto::wire::Phase;
use duely_spec::template;

use crate::state::{Run, Stage};

/// A task's lock, limit and placement key, filled in.
#[derive(Default)]
pub(super) struct TaskKeys {
    pub lock: Option<String>,
    pub limit: Option<String>,
    pub hash: Option<String>,
}

impl TaskKeys {
    pub fn of(run: &Run, stage: &Stage, task: TaskId) -> TaskKeys {
        let [lock, limit, hash] = run.definition.plan(task.stage()).templates().map(|(_, it)| it);
        if lock.is_empty() && limit.is_empty() && hash.is_empty() {
            return TaskKeys::default();
        }
        let params = run.params_with(run.extras().params);
        // A key that uses the item binds only the tasks that have one.
        let item = stage.keys.get(&task.index()).filter(|_| task.phase() == Phase::Map);
        let fill = |text: &str, of_item: Option<&String>| match text {
            "" => None,
            _ if template::uses_item(text) => of_item.filter(|key| !key.is_empty()).cloned(),
            _ => Some(template::render(text, &params, None).unwrap_or_else(|_| text.into())),
        };
        TaskKeys {
            lock: fill(lock, item.map(|keys| &keys.lock)),
            limit: fill(limit, item.map(|keys| &keys.limit)),
            hash: fill(hash, item.map(|keys| &keys.hash)),
        }
    }
}
