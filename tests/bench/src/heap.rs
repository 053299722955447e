//! A master that counts the bytes it has allocated and not yet freed.
//!
//! Resident memory cannot show that something was freed, since an allocator keeps what it gets back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Duration;

use duely_backend::BackendArgs;
use duely_harness::{Cluster, Node};
use duely_master::Settings;
use duely_service::LogArgs;

/// Makes this program that master.
const MASTER: &str = "BENCH_COUNTING_MASTER";
/// The file in the cluster's directory that gets a line for each sample.
const SAMPLES: &str = "heap";
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// Off in every other use of this program, whose threads would contend for the counter.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        LIVE_BYTES.fetch_add(bytes, Relaxed);
    }
}

#[allow(unsafe_code, reason = "each call goes to the system's allocator as it came")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, size) }
    }
}

#[derive(clap::Parser)]
struct Args {
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    log: LogArgs,
}

pub fn is_master() -> bool {
    std::env::var_os(MASTER).is_some()
}

pub fn serve() -> ExitCode {
    IS_COUNTING.store(true, Relaxed);
    let mut file = std::fs::File::create(SAMPLES).expect("a file for the samples");
    std::thread::spawn(move || {
        while writeln!(file, "{}", LIVE_BYTES.load(Relaxed)).is_ok() {
            std::thread::sleep(SAMPLE_EVERY);
        }
    });
    let Args { backend, settings, log } = duely_service::parse();
    log.init();
    duely_service::install_crypto();
    tokio::runtime::Runtime::new().expect("a runtime").block_on(async {
        let stop = duely_service::stop_on_signal().expect("a signal handler");
        let backend = backend.connect().expect("etcd and Kafka");
        duely_master::run(settings, backend, stop).await.expect("the master to run");
    });
    ExitCode::SUCCESS
}

/// Starts it as the cluster's `m1`.
pub fn start(cluster: &Cluster) -> Node {
    let mut command = cluster.command(std::env::current_exe().expect("this program's path"));
    command.env(MASTER, "1");
    cluster.master_from(command, "m1", &[])
}

/// Its live bytes at each moment so far.
pub fn samples(cluster: &Cluster) -> Vec<i64> {
    cluster.lines(SAMPLES).iter().map(|line| line.parse().expect("a number")).collect()
}
