//! TLS and passwords, against the real services.

use duely_backend::{BackendArgs, Renewal};
use duely_harness::{
    Certificates, Etcd, EtcdOptions, Kafka, KafkaOptions, PATIENCE, eventually, shared_etcd,
    shared_kafka, unique_name,
};

use crate::support::*;

const PASSWORD: &str = "right-horse-42";
const WRONG: &str = "wrong-horse-43";

/// Waits until the health names `cause`, and checks that no password has shown anywhere.
fn assert_refused(args: &BackendArgs, cause: &str) {
    let backend = args.connect().unwrap();
    let health = eventually(cause, PATIENCE, || {
        let health = backend.health().to_string();
        if health.contains(cause) { Ok(health) } else { Err(health) }
    });
    assert!(!format!("{health} {args:?} {backend:?}").contains("horse"));
    assert_eq!(logged("horse"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn kafka_with_tls_and_scram() {
    logged("");
    let tls = Certificates::generate();
    let kafka = Kafka::with(KafkaOptions {
        tls: Some(tls.clone()),
        scram: Some(("duely".into(), PASSWORD.into())),
        properties: vec!["listener.name.client.ssl.client.auth=required".into()],
        ..KafkaOptions::default()
    });
    let mut args = BackendArgs::new(&shared_etcd(), &kafka.brokers(), &unique_name());
    args.kafka_ca = Some(tls.ca().into());
    (args.kafka_cert, args.kafka_key) = (Some(tls.cert().into()), Some(tls.key().into()));
    (args.kafka_user, args.kafka_password) = (Some("duely".into()), Some(PASSWORD.into()));

    let backend = healthy(args.connect().unwrap());
    let topic = queue(&backend, 1).await;
    write(&backend, &topic, 0, 0..2).await;
    assert_eq!(numbers(&read(&mut *backend.topics.reader(&topic, 0).unwrap(), 2)), [0, 1]);
    assert_eq!(TestMember::join(&backend, &topic).take(2), [0, 1]);

    let mut wrong = args.clone();
    wrong.kafka_password = Some(WRONG.into());
    assert_refused(&wrong, "invalid credentials");
    assert_eq!(logged(&format!("{} refused the sign-in", kafka.brokers())).len(), 1);

    let stranger = Certificates::generate();
    args.kafka_ca = Some(stranger.ca().into());
    assert_refused(&args, "certificate");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn etcd_with_tls_and_a_password() {
    logged("");
    let tls = Certificates::generate();
    let etcd = Etcd::with(EtcdOptions {
        tls: Some(tls.clone()),
        password: Some(PASSWORD.into()),
        args: vec!["--client-cert-auth".into(), format!("--trusted-ca-file={}", tls.ca())],
        ..EtcdOptions::default()
    });
    let mut args = BackendArgs::new(&etcd.urls(), &shared_kafka(), &unique_name());
    args.etcd_ca = Some(tls.ca().into());
    (args.etcd_cert, args.etcd_key) = (Some(tls.cert().into()), Some(tls.key().into()));
    (args.etcd_user, args.etcd_password) = (Some("root".into()), Some(PASSWORD.into()));

    let backend = healthy(args.connect().unwrap());
    let (coordinator, key) = (&backend.coordinator, backend.names.master("m"));
    let lease = patiently(async || coordinator.grant(LONG).await).await;
    patiently(async || coordinator.put(&key, b"before", lease).await).await;
    // A restart forgets every token.
    etcd.kill();
    etcd.restart();
    patiently(async || coordinator.put(&key, b"after", lease).await).await;
    assert_ne!(coordinator.renew(lease).await, Renewal::Gone);
    assert_eq!(etcd.ctl(&["get", "--print-value-only", &key]).ok(), "after\n");

    let mut wrong = args.clone();
    wrong.etcd_password = Some(WRONG.into());
    assert_refused(&wrong, "refused the sign-in: authentication failed");
    let error = wrong.connect().unwrap().coordinator.get(&key).await.unwrap_err().to_string();
    assert!(!error.contains("horse"), "{error}");

    let stranger = Certificates::generate();
    args.etcd_ca = Some(stranger.ca().into());
    assert_refused(&args, "certificate");
}
