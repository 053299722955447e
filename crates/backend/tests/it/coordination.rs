//! The contract of leases, keys and locks.

use std::time::{Duration, Instant};

use duely_backend::{Created, Error, LeaseId, Lock, Renewal};
use duely_harness::PATIENCE;

use crate::support::*;

contract!(
    one_candidate_wins_a_key,
    keys_go_with_their_lease,
    a_renewed_lease_outlives_one_left_alone,
    waiting_ends_at_a_change_and_not_before,
    a_lock_has_one_owner,
    a_lease_of_a_given_id_keeps_its_keys_until_it_ends,
);

async fn lease(fixture: &Fixture) -> LeaseId {
    patiently(async || fixture.coordinator.grant(LONG).await).await
}

async fn one_candidate_wins_a_key(fixture: &Fixture) {
    let (etcd, key) = (&fixture.coordinator, &fixture.names.leader(0));
    let (a, b) = (lease(fixture).await, lease(fixture).await);
    let create =
        async |value: &[u8], lease| patiently(async || etcd.create(key, value, lease).await).await;
    let (won, lease, holder) = match tokio::join!(create(b"a", a), create(b"b", b)) {
        (Created::Yes, Created::Taken(holder)) => (b"a", a, holder),
        (Created::Taken(holder), Created::Yes) => (b"b", b, holder),
        other => panic!("{other:?}"),
    };
    assert_eq!((&holder.value[..], holder.lease), (&won[..], lease));
    assert_eq!(create(won, lease).await, Created::Yes);
    assert_eq!(etcd.delete_if(key, b"other").await, Ok(false));
    assert_eq!(etcd.get(key).await, Ok(Some(holder)));
    assert_eq!(etcd.delete_if(key, won).await, Ok(true));
    assert_eq!(etcd.get(key).await, Ok(None));
}

async fn a_lease_of_a_given_id_keeps_its_keys_until_it_ends(fixture: &Fixture) {
    let (etcd, key) = (&fixture.coordinator, fixture.names.worker(0, "a"));
    // An id that no other test has.
    let id = lease(fixture).await;
    patiently(async || etcd.revoke(id).await).await;
    let grant = async || patiently(async || etcd.grant_as(id, LONG).await).await;
    let keys = async || patiently(async || etcd.keys_under(id).await).await;
    grant().await;
    patiently(async || etcd.put(&key, b"", id).await).await;
    grant().await;
    assert_eq!(keys().await, [key.as_str()]);
    patiently(async || etcd.revoke(id).await).await;
    assert_eq!(keys().await, [""; 0]);
    grant().await;
    assert_eq!(keys().await, [""; 0]);
    patiently(async || etcd.put(&key, b"", id).await).await;
}

async fn keys_go_with_their_lease(fixture: &Fixture) {
    let (etcd, names) = (&fixture.coordinator, &fixture.names);
    let (a, b) = (lease(fixture).await, lease(fixture).await);
    for (p, id, lease) in [(1, "y", a), (1, "x", b), (10, "z", b)] {
        patiently(async || etcd.put(&names.worker(p, id), id.as_bytes(), lease).await).await;
    }
    let listed = async || -> Vec<_> {
        etcd.list(&names.workers(1)).await.unwrap().into_iter().map(|entry| entry.value).collect()
    };
    assert_eq!(listed().await, ["x", "y"]);
    patiently(async || etcd.revoke(a).await).await;
    assert_eq!(listed().await, ["x"]);
    assert_eq!(etcd.revoke(a).await, Ok(()));
    assert_eq!(answer(fixture, a).await, Renewal::Gone);
    assert_eq!(etcd.put(&names.master("m"), b"", a).await, Err(Error::LeaseGone));
    assert_eq!(etcd.create(&names.leader(0), b"", a).await, Err(Error::LeaseGone));
    assert_eq!(etcd.try_lock(&names.lock("n", "k"), "o", a).await, Err(Error::LeaseGone));
}

async fn answer(fixture: &Fixture, lease: LeaseId) -> Renewal {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let renewal = fixture.coordinator.renew(lease).await;
        if renewal != Renewal::Unreachable || Instant::now() > deadline {
            return renewal;
        }
    }
}

async fn a_renewed_lease_outlives_one_left_alone(fixture: &Fixture) {
    let (etcd, key, ttl) =
        (&fixture.coordinator, fixture.names.master("m"), Duration::from_secs(4));
    let start = Instant::now();
    let (renewed, left) = (etcd.grant(ttl).await.unwrap(), etcd.grant(ttl).await.unwrap());
    etcd.put(&key, b"", left).await.unwrap();
    let seen = etcd.get(&key).await.unwrap().map(|entry| entry.revision);
    let expiry = async {
        while patiently(async || etcd.get(&key).await).await.is_some() {
            etcd.wait_change(&key, seen, PATIENCE).await;
        }
    };
    let renewals = async {
        while answer(fixture, renewed).await == Renewal::Alive {
            tokio::time::sleep(4 * TICK).await;
        }
    };
    tokio::select! {
        () = expiry => assert!((ttl..PATIENCE).contains(&start.elapsed())),
        () = renewals => panic!("the renewed lease ended"),
    }
    assert_eq!(answer(fixture, left).await, Renewal::Gone);
    assert_eq!(answer(fixture, renewed).await, Renewal::Alive);
}

async fn waiting_ends_at_a_change_and_not_before(fixture: &Fixture) {
    let (etcd, key, lease) = (&fixture.coordinator, fixture.names.leader(0), lease(fixture).await);
    let start = Instant::now();
    etcd.wait_change(&key, None, 4 * TICK).await;
    assert!(start.elapsed() >= 4 * TICK);

    let put = async {
        tokio::time::sleep(2 * TICK).await;
        patiently(async || etcd.put(&key, b"a", lease).await).await;
    };
    tokio::join!(etcd.wait_change(&key, None, PATIENCE), put);
    // The change came before this wait.
    etcd.wait_change(&key, None, PATIENCE).await;
    assert!(start.elapsed() < PATIENCE, "a wait ran to its timeout");
}

async fn a_lock_has_one_owner(fixture: &Fixture) {
    let etcd = &fixture.coordinator;
    let (a, b) = (lease(fixture).await, lease(fixture).await);
    let (name, nested) =
        (fixture.names.lock("shop", "budget"), fixture.names.lock("shop", "budget/42"));
    let holder = async |name: &str, owner: &str, lease| match patiently(async || {
        etcd.try_lock(name, owner, lease).await
    })
    .await
    {
        Lock::Held => owner.as_bytes().to_vec(),
        Lock::Busy(holder) => holder.value.to_vec(),
    };
    assert_eq!(holder(&nested, "inner", b).await, b"inner");
    assert_eq!(holder(&name, "one", a).await, b"one");
    assert_eq!(etcd.try_lock(&name, "one", a).await, Ok(Lock::Held));
    assert_eq!(holder(&name, "same lease", a).await, b"one");
    assert_eq!(holder(&name, "two", b).await, b"one");
    assert_eq!(etcd.list(&name).await.unwrap().len(), 2, "a refused contender left its key");

    etcd.unlock(&name, "same lease", a).await.unwrap();
    assert_eq!(holder(&name, "two", b).await, b"one");
    etcd.unlock(&name, "one", a).await.unwrap();
    assert_eq!(holder(&name, "two", b).await, b"two");
    etcd.revoke(b).await.unwrap();
    assert_eq!(holder(&name, "three", a).await, b"three");
}
