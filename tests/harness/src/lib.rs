//! Starts etcd, Kafka and Duely's programs for tests.
//!
//! Everything blocks, panics with a full explanation when it fails, and cleans up when dropped.
//! Tests share one etcd and one Kafka, which `make test` starts, and keep apart by cluster name. A
//! test that harms a service starts its own [`Etcd`] or [`Kafka`].
//!
//! ```no_run
//! use duely_harness::Cluster;
//!
//! let cluster = Cluster::new();
//! cluster.master("m1", &[]);
//! cluster.worker("w1", &["--allow-shell"]);
//! cluster.apply("{name: hello, run: {shell: echo hi >> out}}");
//! let run = cluster.run("hello", &[]);
//! cluster.wait_state(&run, "succeeded");
//! assert_eq!(cluster.lines("out"), ["hi"]);
//! ```

mod certificates;
mod cluster;
mod etcd;
mod host;
pub mod http;
mod jobs;
mod kafka;
mod kafka_client;
mod listener;
mod nginx;
mod ports;
mod process;
mod proxy;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

pub use certificates::Certificates;
pub use cluster::{Cluster, Node};
pub use etcd::{Etcd, EtcdOptions, etcdctl};
pub use host::Host;
pub use jobs::daily_jobs;
pub use kafka::{Kafka, KafkaOptions};
pub use kafka_client::{KafkaClient, kafka_tool};
pub use nginx::Nginx;
pub use ports::free_port;
pub use process::{Output, Process, output};
pub use proxy::Proxy;

/// A deadline for what should happen at once, long enough for an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The client URL of the shared etcd.
pub fn shared_etcd() -> String {
    service("DUELY_TEST_ETCD")
}

/// The address of the shared Kafka broker.
pub fn shared_kafka() -> String {
    service("DUELY_TEST_KAFKA")
}

fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set: use `make test` or `scripts/services.sh run cargo test`")
    })
}

/// A cluster name that no other test has, now or in an earlier run.
pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("t{:x}-{:x}-{}", now_ms(), std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The time in Unix milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_millis() as i64
}

/// A program that cargo built, such as `duely-master`: beside the test, or in `DUELY_TEST_BIN`.
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    let profile = test.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).expect("a directory");
    let path = std::env::var_os("DUELY_TEST_BIN").map_or(profile.into(), PathBuf::from).join(name);
    assert!(path.exists(), "no {}: run `cargo build --workspace --bins`", path.display());
    path
}

/// The root of the checkout.
pub fn repository() -> PathBuf {
    // Cargo sets the variable again at run time, where it holds even for a moved build.
    let package = std::env::var_os("CARGO_MANIFEST_DIR");
    let package = PathBuf::from(package.unwrap_or(env!("CARGO_MANIFEST_DIR").into()));
    let root = package.ancestors().find(|dir| dir.join("Cargo.lock").exists());
    root.expect("a workspace above the package").to_owned()
}

/// Something that `scripts/setup.sh services` fetched.
pub fn cached(name: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let path = cache.expect("HOME is set").join("duely").join(name);
    assert!(path.exists(), "no {}: run `scripts/setup.sh services`", path.display());
    path
}

/// What a check in [`eventually`] may return: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    /// What the check gives when it passes.
    type Value;

    /// The value, or what was seen instead.
    fn passed(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn passed(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn passed(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: std::fmt::Display> Outcome for Result<T, E> {
    type Value = T;

    fn passed(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Repeats `check` until it passes, and returns its value. At the deadline it panics with `what`
/// and the last thing seen, so an `Err` makes the best failure message.
#[track_caller]
pub fn eventually<O: Outcome>(
    what: &str,
    deadline: Duration,
    mut check: impl FnMut() -> O,
) -> O::Value {
    let start = Instant::now();
    let mut pause = Duration::from_millis(10);
    loop {
        let (last_try, began) = (start.elapsed() > deadline, Instant::now());
        match check().passed() {
            Ok(value) => return value,
            Err(seen) if last_try => panic!("waited {deadline:?} for {what}; last saw: {seen}"),
            // On a loaded machine, slow checks would starve the programs that they wait for.
            Err(_) => std::thread::sleep(pause.max(began.elapsed().min(Duration::from_secs(2)))),
        }
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Destructors lock while a test panics, and must not panic again.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn temp_dir() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("duely-test-").tempdir().expect("a temporary directory")
}
