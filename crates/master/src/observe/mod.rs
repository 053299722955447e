//! What a master tells the outside about itself: Prometheus metrics, and alerts.

mod alerts;
mod exposition;
mod guards;
mod metrics;
mod process;
mod storage;

use duely_proto::v1::Queue;

pub use alerts::{ObserveArgs, alerts};
pub(crate) use alerts::{note_unusable_secrets, send_test};
pub use metrics::metrics;

use crate::{Master, Partition};

/// How long the leader's loop may take to answer. A scrape must not hang on a stuck commit.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

fn leads(partition: &Partition) -> bool {
    partition.leadership().borrow().leading
}

fn namespaces(master: &Master, partition: &Partition) -> Vec<String> {
    let all = master.directory().namespaces().into_iter();
    all.filter(|it| it.partition == partition.number()).map(|it| it.name).collect()
}

/// The queues of all of a partition's namespaces, if this master leads it and can commit.
async fn queues(master: &Master, partition: &Partition) -> Option<Vec<Queue>> {
    if !leads(partition) {
        return None;
    }
    let namespaces = namespaces(master, partition);
    let queues = partition.inspect(move |leader, now| {
        namespaces.iter().flat_map(|namespace| leader.queues(namespace, now)).collect()
    });
    Some(tokio::time::timeout(PATIENCE, queues).await.ok()?.ok()?.0)
}
