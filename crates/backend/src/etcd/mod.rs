//! [`Coordinator`] on etcd.

mod endpoints;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{
    Client, Compare, CompareOp, GetOptions, KeyValue, LeaseGrantOptions, LeaseTimeToLiveOptions,
    PutOptions, Txn, TxnOp, TxnOpResponse, WatchOptions, WatchStream,
};
use tokio::time::{sleep, timeout};

use self::endpoints::{Endpoints, EtcdResult};
use crate::coordinator::{contends_for, lock_key};
use crate::{
    BackendArgs, Coordinator, Created, Entry, Error, LeaseId, Lock, Names, Problem, Renewal,
    Result, Revision,
};

const RENEW_TIMEOUT: Duration = Duration::from_millis(950);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps a caller that waits in a loop from spinning through an outage.
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);
const WATCH_SETUP_TIMEOUT: Duration = Duration::from_millis(800);
const MAX_LIST_BYTES: usize = 64 << 20;

pub(crate) struct Etcd(Arc<Endpoints>);

impl Etcd {
    pub(crate) fn connect(args: &BackendArgs, names: &Names) -> Result<Self> {
        let endpoints = Arc::new(Endpoints::new(args)?);
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::Invalid("connecting to etcd needs a Tokio runtime".into()))?;
        runtime.spawn(probe(Arc::downgrade(&endpoints), names.leader(0)));
        Ok(Self(endpoints))
    }

    /// Puts the key if it is absent, and in the same transaction reads what `read` selects.
    async fn put_if_absent(
        &self,
        key: &str,
        value: &[u8],
        lease: LeaseId,
        read: TxnOp,
    ) -> Result<Vec<KeyValue>> {
        let txn = Txn::new()
            .when([Compare::create_revision(key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, value, under(lease)), read.clone()])
            .or_else([read]);
        let txn = &txn;
        let answer =
            self.0.call("create", key, |mut etcd| async move { etcd.txn(txn.clone()).await });
        match answer.await?.op_responses().pop() {
            Some(TxnOpResponse::Get(mut found)) => Ok(found.take_kvs()),
            _ => Err(incomplete(key)),
        }
    }
}

async fn probe(endpoints: Weak<Endpoints>, key: String) {
    while let Some(endpoints) = endpoints.upgrade() {
        let pause = if endpoints.probe(&key).await { PROBE_INTERVAL } else { PROBE_INTERVAL / 2 };
        drop(endpoints);
        sleep(pause).await;
    }
}

fn seconds(ttl: Duration) -> i64 {
    (ttl.as_secs_f64().ceil() as i64).max(2)
}

fn under(lease: LeaseId) -> Option<PutOptions> {
    Some(PutOptions::new().with_lease(lease.0))
}

fn entry(kv: &KeyValue) -> Entry {
    Entry {
        key: String::from_utf8_lossy(kv.key()).into_owned(),
        value: Bytes::copy_from_slice(kv.value()),
        lease: LeaseId(kv.lease()),
        revision: Revision(kv.mod_revision()),
    }
}

fn incomplete(key: &str) -> Error {
    Error::unavailable(format!("create {key} in etcd"), "the answer lacks the key")
}

/// A watch of what happens to the key from now on, or `None` if it has changed already.
///
/// It starts from this read and not from `seen`, which may have been compacted long ago.
async fn watch(
    mut etcd: Client,
    key: &str,
    seen: Option<Revision>,
) -> EtcdResult<Option<WatchStream>> {
    let now = etcd.get(key, None).await?;
    if now.kvs().first().map(|kv| Revision(kv.mod_revision())) != seen {
        return Ok(None);
    }
    let next = now.header().map_or(0, |header| header.revision() + 1);
    etcd.watch(key, Some(WatchOptions::new().with_start_revision(next))).await.map(Some)
}

/// Whether the watch reported a change, as opposed to breaking.
async fn saw_change(mut stream: WatchStream) -> bool {
    while let Ok(Some(response)) = stream.message().await {
        if response.canceled() || !response.events().is_empty() {
            return !response.canceled();
        }
    }
    false
}

#[async_trait]
impl Coordinator for Etcd {
    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let request = |mut etcd: Client| async move { etcd.lease_grant(seconds(ttl), None).await };
        Ok(LeaseId(self.0.call("grant", "a lease", request).await?.id()))
    }

    async fn grant_as(&self, lease: LeaseId, ttl: Duration) -> Result<()> {
        let request = |mut etcd: Client| async move {
            let options = LeaseGrantOptions::new().with_id(lease.0);
            match etcd.lease_grant(seconds(ttl), Some(options)).await {
                Err(etcd_client::Error::GRpcStatus(status))
                    if status.message().ends_with("lease already exists") =>
                {
                    Ok(())
                }
                answer => answer.map(drop),
            }
        };
        self.0.call("grant", "a lease", request).await
    }

    async fn keys_under(&self, lease: LeaseId) -> Result<Vec<String>> {
        let request = |mut etcd: Client| async move {
            etcd.lease_time_to_live(lease.0, Some(LeaseTimeToLiveOptions::new().with_keys())).await
        };
        let answer = self.0.call("read", "a lease", request).await?;
        Ok(answer.keys().iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect())
    }

    async fn renew(&self, lease: LeaseId) -> Renewal {
        // Opening the stream renews the lease once, and waits for the answer.
        let request = |mut etcd: Client| async move {
            match etcd.lease_keep_alive(lease.0).await {
                Ok(_) => Ok(Renewal::Alive),
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why == "lease not found" => {
                    Ok(Renewal::Gone)
                }
                Err(error) => Err(error),
            }
        };
        let answer = timeout(RENEW_TIMEOUT, self.0.hedge(request)).await;
        answer.ok().flatten().unwrap_or(Renewal::Unreachable)
    }

    async fn unrenewed_for(&self, lease: LeaseId) -> Result<Duration> {
        let request =
            |mut etcd: Client| async move { etcd.lease_time_to_live(lease.0, None).await };
        match self.0.call("read", "a lease", request).await? {
            answer if answer.granted_ttl() == 0 => Err(Error::LeaseGone),
            // The time that is left comes rounded down.
            answer => {
                Ok(Duration::from_secs((answer.granted_ttl() - answer.ttl() - 1).max(0) as u64))
            }
        }
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let request = |mut etcd: Client| async move { etcd.lease_revoke(lease.0).await };
        match self.0.call("revoke", "a lease", request).await {
            Ok(_) | Err(Error::LeaseGone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn put(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<()> {
        let request = |mut etcd: Client| async move { etcd.put(key, value, under(lease)).await };
        self.0.call("put", key, request).await.map(drop)
    }

    async fn create(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<Created> {
        let found = self.put_if_absent(key, value, lease, TxnOp::get(key, None)).await?;
        let holder = entry(found.first().ok_or_else(|| incomplete(key))?);
        let ours = holder.lease == lease && holder.value == value;
        Ok(if ours { Created::Yes } else { Created::Taken(holder) })
    }

    async fn replace(&self, seen: &Entry, value: &[u8], lease: LeaseId) -> Result<()> {
        let key = &seen.key[..];
        // Revisions start again when etcd is wiped, so the value is compared too.
        let is_unchanged = [
            Compare::mod_revision(key, CompareOp::Equal, seen.revision.0),
            Compare::value(key, CompareOp::Equal, &seen.value[..]),
        ];
        let txn = &Txn::new().when(is_unchanged).and_then([TxnOp::put(key, value, under(lease))]);
        let request = |mut etcd: Client| async move { etcd.txn(txn.clone()).await };
        self.0.call("replace", key, request).await.map(drop)
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let request = |mut etcd: Client| async move { etcd.get(key, None).await };
        Ok(self.0.call("read", key, request).await?.kvs().first().map(entry))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let request = |etcd: Client| async move {
            let mut kv = etcd.kv_client().max_decoding_message_size(MAX_LIST_BYTES);
            kv.get(prefix, Some(GetOptions::new().with_prefix())).await
        };
        Ok(self.0.call("list", prefix, request).await?.kvs().iter().map(entry).collect())
    }

    async fn delete_if(&self, key: &str, value: &[u8]) -> Result<bool> {
        let request = |mut etcd: Client| async move {
            let holds = Compare::value(key, CompareOp::Equal, value);
            etcd.txn(Txn::new().when([holds]).and_then([TxnOp::delete(key, None)])).await
        };
        Ok(self.0.call("delete", key, request).await?.succeeded())
    }

    async fn wait_change(&self, key: &str, seen: Option<Revision>, limit: Duration) {
        let wait = async {
            let setup = self.0.hedge(|etcd| watch(etcd, key, seen));
            let changed = match timeout(WATCH_SETUP_TIMEOUT, setup).await {
                Ok(Some(None)) => true,
                Ok(Some(Some(stream))) => tokio::select! {
                    changed = saw_change(stream) => changed,
                    () = self.0.monitor.next_failure() => true,
                },
                _ => false,
            };
            if !changed {
                sleep(OUTAGE_PAUSE).await;
            }
        };
        let _ = timeout(limit, wait).await;
    }

    async fn try_lock(&self, name: &str, owner: &str, lease: LeaseId) -> Result<Lock> {
        // Each contender has a key under the name, and the oldest key holds the lock.
        let key = lock_key(name, lease);
        let all = TxnOp::get(format!("{name}/"), Some(GetOptions::new().with_prefix()));
        let found = self.put_if_absent(&key, owner.as_bytes(), lease, all).await?;
        let contenders =
            found.iter().filter(|kv| contends_for(name, &String::from_utf8_lossy(kv.key())));
        let oldest = contenders.min_by_key(|kv| kv.create_revision());
        let holder = entry(oldest.ok_or_else(|| incomplete(&key))?);
        if holder.key != key {
            self.unlock(name, owner, lease).await?;
        } else if holder.value == owner {
            return Ok(Lock::Held);
        }
        Ok(Lock::Busy(holder))
    }

    fn outage(&self) -> Option<String> {
        self.0.monitor.outage()
    }

    fn problems(&self) -> Vec<Problem> {
        self.0.problems.current()
    }
}
