//! A change to a namespace that lies in two journals: partition 0's, and its own partition's.

use duely_proto::v1::{Namespace, NamespaceRequest};

use crate::command::{Command, Reply};
use crate::refusal::{Refusal, RefusalKind};
use crate::state::Directory;

/// Says which partitions must take a change, and in which order. The order makes it safe to stop
/// between the two steps, and to repeat the change. The caller only delivers each step.
///
/// Each `directory` is partition 0's, as the caller's master has it.
#[derive(Clone, Debug)]
pub enum NamespaceChange {
    /// Partition 0 places the namespace, and then its own partition learns its quotas.
    Put(Namespace),
    /// The namespace's own partition checks that it is empty, and then partition 0 forgets it.
    Delete(NamespaceRequest),
}

impl NamespaceChange {
    pub fn first_partition(&self, directory: &Directory) -> u32 {
        match self {
            NamespaceChange::Put(_) => 0,
            NamespaceChange::Delete(request) => {
                partition_of(directory, &request.namespace).unwrap_or(0)
            }
        }
    }

    /// The step for the leader of this partition.
    pub fn command(self, partition: u32, directory: &Directory) -> Result<Command, Refusal> {
        match self {
            NamespaceChange::Put(namespace)
                if partition != 0
                    && partition_of(directory, &namespace.name) != Some(partition) =>
            {
                let message = "this master has not seen the namespace placed here";
                Err(Refusal::new(RefusalKind::NotLeader, message))
            }
            NamespaceChange::Put(namespace) => Ok(Command::PutNamespace(namespace)),
            NamespaceChange::Delete(request) => Ok(Command::DeleteNamespace(request)),
        }
    }

    /// Where the second step goes, if there is one, once `partition` has taken the first.
    pub fn second_partition(&self, partition: u32, reply: &Reply) -> Option<u32> {
        let second = match reply {
            Reply::Namespace(placed) => placed.partition,
            _ => 0,
        };
        (second != partition).then_some(second)
    }

    /// What to tell the user when the second step has failed for this cause.
    pub fn half_made(cause: &str) -> Refusal {
        Refusal::new(
            RefusalKind::Unknown,
            format!("the change is half made, so repeat it: {cause}"),
        )
    }

    /// Whether a master with this directory has seen the change, whose last step got `reply`.
    pub fn is_shown_by(&self, directory: &Directory, reply: &Reply) -> bool {
        match (self, reply) {
            (NamespaceChange::Delete(request), _) => {
                directory.namespace(&request.namespace).is_none()
            }
            (_, Reply::Namespace(placed)) => {
                directory.namespace(&placed.name).as_ref() == Some(placed)
            }
            _ => false,
        }
    }
}

fn partition_of(directory: &Directory, namespace: &str) -> Option<u32> {
    directory.namespace(namespace).map(|known| known.partition)
}
