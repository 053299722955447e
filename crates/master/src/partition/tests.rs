//! What only a test inside the master can stage: a scheduling loop that hangs or dies.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::inbox::Call;
use super::*;
use crate::{Master, Settings, layout, presence};

const PATIENCE: Duration = Duration::from_secs(60);

async fn master(backend: &Backend, dir: &Path, port: u16, supervisor: &Supervisor) -> Master {
    let settings = Settings { watchdog: Duration::from_secs(2), ..Settings::default() };
    let partitions = layout::prepare(&settings, backend, &watch::Sender::default()).await.unwrap();
    let me = settings.identity(([127, 0, 0, 1], port).into(), false);
    let (held, lease) = watch::channel(None);
    let (backend, (problems, sentries, stopping)) = (backend.clone(), <_>::default());
    let host = Host { settings, backend, me, partitions, problems, sentries, stopping };
    supervisor.task("the lease", presence::hold_lease(&host, held));
    crate::start(host, &dir.join(port.to_string()), &lease, supervisor).unwrap()
}

async fn wait_leading(master: &Master, leading: bool) {
    let mut leadership = master.partitions()[0].leadership();
    timeout(PATIENCE, leadership.wait_for(|now| now.leading == leading)).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_loop_gives_the_key_up_though_the_lease_lives() {
    let dir = tempfile::tempdir().unwrap();
    let backend = Backend::embedded(dir.path().join("log")).unwrap();
    let (supervisor, _tasks) = Supervisor::new();
    let first = master(&backend, dir.path(), 1, &supervisor).await;
    wait_leading(&first, true).await;
    let second = master(&backend, dir.path(), 2, &supervisor).await;

    let (release, released) = std::sync::mpsc::sync_channel::<()>(0);
    let hang = Call::Peek(Box::new(move |_| _ = released.recv()));
    first.partitions()[0].0.inbox.calls.send(hang).await;
    wait_leading(&second, true).await;
    assert_eq!(first.readiness().unwrap_err(), "the scheduling loop of partition 0 is stuck");

    drop(release);
    wait_leading(&first, false).await;
    let ready = async {
        while first.readiness().is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, ready).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_read_spares_the_loop_and_one_in_the_loop_fails_the_master() {
    let dir = tempfile::tempdir().unwrap();
    let backend = Backend::embedded(dir.path().join("log")).unwrap();
    let (supervisor, _tasks) = Supervisor::new();
    let master = master(&backend, dir.path(), 1, &supervisor).await;
    wait_leading(&master, true).await;
    let partition = &master.partitions()[0];

    let refusal = partition.inspect(|_, _| panic!("in a read")).await.map(|((), _)| ());
    assert!(refusal.unwrap_err().message.contains("a bug"));
    assert_eq!(partition.inspect(|leader, _| leader.epoch()).await.unwrap().0, 1);

    partition.0.inbox.calls.send(Call::Peek(Box::new(|_| panic!("in the loop")))).await;
    timeout(PATIENCE, supervisor.failed()).await.unwrap();
    assert_eq!(supervisor.failure(), Some("schedule-0 stopped on a bug in Duely: in the loop"));
}
