//! A direct worker's lease and keys.

use std::time::Duration;

use duely_backend::{Backend, Contender, LeaseId, Renewal, Result};
use duely_gateway::{LEASE_TTL, LockKey};
use duely_proto::LOCK_OWNER;
use duely_proto::wire::WorkerInfo;
use futures::future::try_join_all;
use sha2::{Digest, Sha256};

pub(super) struct Registration {
    backend: Backend,
    /// The same on every master, so that each can keep it alive.
    lease: LeaseId,
    key: String,
    name: String,
    namespace: String,
}

impl Registration {
    pub fn new(backend: Backend, partition: u32, worker: &WorkerInfo) -> Registration {
        let key = backend.names.worker(partition, &format!("{:016x}", worker.id));
        // With the namespace in it, a token cannot reach the lease of another namespace's worker.
        let hash = Sha256::new().chain_update(&key).chain_update(&worker.namespace).finalize();
        let bits = i64::from_be_bytes(*hash.first_chunk().expect("a hash has 32 bytes"));
        let lease = LeaseId((bits & i64::MAX).max(1));
        let (name, namespace) = (worker.name.clone(), worker.namespace.clone());
        Registration { backend, lease, key, name, namespace }
    }

    /// Does what [`duely_gateway::Effect::Renew`] asks for.
    pub async fn renew(&self, check_keys: bool) -> Result<Vec<LockKey>, String> {
        let checked = match self.backend.coordinator.renew(self.lease).await {
            Renewal::Alive if !check_keys => return Ok(Vec::new()),
            Renewal::Alive => self.check_keys().await,
            Renewal::Gone => self.register().await,
            Renewal::Unreachable => return Err("etcd is unreachable".into()),
        };
        checked.map_err(|cause| cause.to_string())
    }

    async fn register(&self) -> Result<Vec<LockKey>> {
        let ttl = Duration::from_micros(LEASE_TTL as u64);
        self.backend.coordinator.grant_as(self.lease, ttl).await?;
        self.check_keys().await
    }

    async fn check_keys(&self) -> Result<Vec<LockKey>> {
        let etcd = &self.backend.coordinator;
        let keys = etcd.keys_under(self.lease).await?;
        if !keys.contains(&self.key) {
            etcd.put(&self.key, self.name.as_bytes(), self.lease).await?;
        }
        let prefix = self.backend.names.lock(&self.namespace, "");
        let read = |key: &String| {
            let (name, _) = key.strip_prefix(&prefix)?.rsplit_once('/')?;
            let (name, key) = (name.to_owned(), key.clone());
            Some(async move {
                let owner =
                    etcd.get(&key).await?.map(|it| String::from_utf8_lossy(&it.value).into());
                Ok(owner.map(|owner| LockKey { name, owner }))
            })
        };
        let found: Result<Vec<_>> =
            try_join_all(keys.iter().filter_map(read).collect::<Vec<_>>()).await;
        Ok(found?.into_iter().flatten().collect())
    }

    pub async fn lock(&self, key: LockKey) -> Result<(), String> {
        self.contender(key).take(&*self.backend.coordinator, LOCK_OWNER).await
    }

    pub async fn unlock(&self, key: LockKey) {
        self.contender(key).release(&*self.backend.coordinator).await;
    }

    /// One try is enough, since the lease runs out by itself.
    pub async fn revoke(&self) {
        let _ = self.backend.coordinator.revoke(self.lease).await;
    }

    fn contender(&self, LockKey { name, owner }: LockKey) -> Contender {
        Contender {
            name: self.backend.names.lock(&self.namespace, &name),
            owner,
            lease: self.lease,
        }
    }
}
