//! A worker, its back end and its leader, in one process.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use duely_backend::{Backend, Retention, TopicSpec};
use duely_harness::{PATIENCE, eventually};
use duely_proto::time::SECOND;
use duely_proto::v1::{Action, action};
use duely_proto::wire::link_server::LinkServer;
use duely_proto::wire::{self, Grant, Outcome, report, to_worker};
use duely_worker::{CancellationToken, Error, Settings, Worker};
use prost::Message;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::leader::Leader;

pub struct Rig {
    pub leader: Leader,
    pub backend: Backend,
    pub runtime: Runtime,
    pub stop: CancellationToken,
    worker: Option<JoinHandle<Result<(), Error>>>,
    runs: Cell<u64>,
    dir: TempDir,
}

pub fn grant(kind: action::Kind) -> Grant {
    Grant {
        job: "job".into(),
        task_name: "main".into(),
        task_key: "key-1".into(),
        number: 1,
        lost_after_us: 120 * SECOND,
        action: Some(Action { kind: Some(kind), ..Action::default() }),
        ..Grant::default()
    }
}

pub fn shell(script: &str) -> Grant {
    grant(action::Kind::Shell(script.into()))
}

pub fn handler(name: &str) -> Grant {
    grant(action::Kind::Handler(name.into()))
}

pub fn in_phase(phase: wire::Phase, grant: Grant) -> Grant {
    Grant { phase: phase.into(), ..grant }
}

pub fn mapping(first: u32, count: u32, grant: Grant) -> Grant {
    let items = Some(wire::ItemRange { list: 1, first, count, batched: count > 1 });
    Grant { items, ..in_phase(wire::Phase::Map, grant) }
}

/// Whether the process is gone, or only waits to be reaped.
pub fn is_dead(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(|_| {}, |worker| worker)
    }

    /// The worker has the secret `PIN`, and runs processes in the rig's directory.
    pub fn with(set: impl FnOnce(&mut Settings), register: impl FnOnce(Worker) -> Worker) -> Rig {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("secrets")).unwrap();
        std::fs::write(dir.path().join("secrets/PIN"), "\u{feff}open sesame\r\n").unwrap();
        let mut settings = Settings::default();
        settings.name = Some("w".into());
        settings.allow_shell = true;
        settings.kill_grace = Duration::from_millis(300);
        settings.secrets_dir = Some(dir.path().join("secrets"));
        settings.temp_dir = Some(dir.path().join("temp"));
        set(&mut settings);

        let runtime = Runtime::new().unwrap();
        let backend = runtime.block_on(async {
            let backend = Backend::embedded(dir.path().join("data")).unwrap();
            let names = &backend.names;
            for topic in [names.results(0), names.logs(0), names.dispatch("default", "default")] {
                backend.topics.ensure(&TopicSpec::log(topic, Retention::Forever)).await.unwrap();
            }
            backend
        });
        let stop = CancellationToken::new();
        let worker = register(Worker::new(settings)).run(backend.clone(), stop.clone());
        let worker = Some(runtime.spawn(worker));
        let (leader, runs) = (Leader::default(), Cell::new(0));
        let mut rig = Rig { leader: leader.clone(), backend, runtime, stop, worker, runs, dir };
        rig.elect(leader);
        rig
    }

    /// Gives the leader key to another master. The last one goes on serving.
    pub fn elect(&mut self, leader: Leader) {
        self.leader = leader.clone();
        self.runtime.block_on(async {
            let listener = duely_service::Listener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr();
            let router = tonic::service::Routes::new(LinkServer::new(leader)).into_axum_router();
            tokio::spawn(listener.serve(router, CancellationToken::new()));
            let (id, address) = (address.port().into(), address.to_string());
            let master = wire::MasterInfo { id, address, ..Default::default() }.encode_to_vec();
            let etcd = &self.backend.coordinator;
            let lease = etcd.grant(Duration::from_secs(3600)).await.unwrap();
            etcd.put(&self.backend.names.leader(0), &master, lease).await.unwrap();
        });
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Waits until the file ends with a whole line.
    pub fn wait_file(&self, name: &str) -> String {
        eventually(name, PATIENCE, || {
            std::fs::read_to_string(self.path(name)).ok().filter(|text| text.ends_with('\n'))
        })
    }

    /// Has the leader grant this, and returns its run.
    pub fn start(&self, mut grant: Grant) -> u64 {
        let run = self.runs.replace(self.runs.get() + 1) + 1;
        grant.attempt = Some(wire::AttemptRef { run, task: 0, secret: vec![7; 16] });
        let action = grant.action.as_mut().unwrap();
        if action.workdir.is_empty() {
            action.workdir = self.dir.path().display().to_string();
        }
        let mut script = self.leader.script();
        script.waiting.push_back(grant);
        script.offer();
        run
    }

    pub fn kill(&self, run: u64) {
        let script = self.leader.script();
        let claims = script.granted.iter().filter(|(_, of)| *of == run).map(|(claim, _)| *claim);
        script.send(to_worker::Kind::Kill(wire::Kill { claims: claims.collect() }));
    }

    fn read<M: Message + Default>(&self, topic: String) -> Vec<M> {
        let (mut reader, mut messages) =
            (self.backend.topics.reader(&topic, 0).unwrap(), Vec::new());
        let end = self.runtime.block_on(self.backend.topics.offsets(&topic)).unwrap().end;
        while reader.position() < end {
            let records = reader.poll(PATIENCE).unwrap();
            messages.extend(records.iter().map(|record| M::decode(&record.payload[..]).unwrap()));
        }
        messages
    }

    pub fn reports(&self, run: u64) -> Vec<report::Kind> {
        let reports = self.read::<wire::Reports>(self.backend.names.results(0));
        let reports = reports.into_iter().flat_map(|message| message.reports);
        let of_run = reports.filter(|report| report.attempt.as_ref().unwrap().run == run);
        of_run.filter_map(|report| report.kind).collect()
    }

    /// Waits for the run's outcome, and confirms it.
    #[track_caller]
    pub fn outcome(&self, run: u64) -> Outcome {
        let outcome = eventually("an outcome", PATIENCE, || {
            self.reports(run).into_iter().find_map(|report| match report {
                report::Kind::Outcome(outcome) => Some(outcome),
                _ => None,
            })
        });
        self.leader.script().ended.insert(run);
        outcome
    }

    #[track_caller]
    pub fn run(&self, grant: Grant) -> Outcome {
        self.outcome(self.start(grant))
    }

    /// Runs this, and returns its result.
    #[track_caller]
    pub fn result(&self, grant: Grant) -> String {
        let outcome = self.run(grant);
        assert_eq!(outcome.ending(), wire::Ending::Succeeded, "{outcome:?}");
        outcome.result
    }

    /// Runs this, and returns its error.
    #[track_caller]
    pub fn error(&self, grant: Grant) -> String {
        let outcome = self.run(grant);
        assert_eq!(outcome.ending(), wire::Ending::Failed, "{outcome:?}");
        outcome.error
    }

    /// The chunks of items that the run has sent.
    pub fn items(&self, run: u64) -> Vec<wire::Items> {
        let items = self.reports(run).into_iter().filter_map(|report| match report {
            report::Kind::Items(items) => Some(items),
            _ => None,
        });
        items.collect()
    }

    /// The run's log so far, and whether it has ended.
    pub fn log_so_far(&self, run: u64) -> (String, bool) {
        let chunks = self.read::<wire::LogChunks>(self.backend.names.logs(0));
        let chunks = chunks.into_iter().flat_map(|message| message.chunks);
        chunks.filter(|chunk| chunk.run == run).fold((String::new(), false), |(text, _), chunk| {
            (text + str::from_utf8(&chunk.data).unwrap(), chunk.last)
        })
    }

    #[track_caller]
    pub fn log(&self, run: u64) -> String {
        eventually("a whole log", PATIENCE, || Some(self.log_so_far(run)).filter(|log| log.1)).0
    }

    /// Waits for the worker to end by itself.
    pub fn exit(&mut self) -> Result<(), Error> {
        let worker = self.worker.take().unwrap();
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, worker).await })
            .unwrap()
            .unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.abort();
            let _ = self.runtime.block_on(worker);
        }
    }
}
