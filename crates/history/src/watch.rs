//! Waiting for news of one run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use duely_proto::RunId;
use tokio::sync::watch;

use crate::lock;

/// The runs that someone waits on.
#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<u64, watch::Sender<()>>>);

impl Watches {
    pub fn watch(self: &Arc<Self>, run: RunId) -> RunWatch {
        let news = lock(&self.0).entry(run.0).or_default().subscribe();
        RunWatch { watches: self.clone(), run: run.0, news: Some(news) }
    }

    pub fn any(&self, runs: &[u64]) -> bool {
        let watched = lock(&self.0);
        !watched.is_empty() && runs.iter().any(|run| watched.contains_key(run))
    }

    pub fn tell(&self, runs: &[u64]) {
        let watched = lock(&self.0);
        runs.iter().filter_map(|run| watched.get(run)).for_each(|news| news.send_replace(()));
    }
}

/// News of one run, from [`History::watch`](crate::History::watch).
pub struct RunWatch {
    watches: Arc<Watches>,
    run: u64,
    /// Taken only by `drop`.
    news: Option<watch::Receiver<()>>,
}

impl RunWatch {
    /// Waits until the index has changed for this run since the watch was taken, or since this
    /// last returned. Cancel safe.
    pub async fn changed(&mut self) {
        if let Some(news) = &mut self.news {
            news.changed().await.expect("a sender stays while it has receivers");
        }
    }
}

impl Drop for RunWatch {
    fn drop(&mut self) {
        let mut watched = lock(&self.watches.0);
        self.news = None;
        if watched.get(&self.run).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.run);
        }
    }
}
