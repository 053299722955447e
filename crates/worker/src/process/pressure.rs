//! Stops the largest attempt before all of them together end the worker.
//!
//! On cgroup v2 the kernel kills a whole container for one process that is out of memory, and
//! Kubernetes evicts a pod for a volume that is past its size.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::host::lock;
use crate::node::resources::{self, field};
use crate::node::room::Room;
use crate::node::scratch;
use crate::{Error, Settings};

/// The bytes a second at which processes can take memory, and fill a volume. The less room is left,
/// the sooner the next look.
const MEMORY_SPEED: f64 = 4e9;
const DISK_SPEED: f64 = 2e9;
const IDLE: Duration = Duration::from_millis(100);
/// How long attempts have to say what they use.
const ANSWER: Duration = Duration::from_millis(100);
/// How long a stopped attempt's processes and files are waited for.
const EXIT: Duration = Duration::from_secs(2);

/// With `--temp-size`, the attempt's `TMPDIR`: its files are then known as its own, and go with it.
pub(super) const OWN_TEMP: &str = "tmp";

/// What is asked of an attempt.
pub(super) enum Ask {
    Measure(Answer),
    /// Kill its processes, and fail with this error.
    Stop(String),
}

pub(super) struct Answer(u32, mpsc::Sender<Usage>);

impl Answer {
    pub fn give(self, memory: u64, pids: Vec<i32>) {
        let _ = self.1.send(Usage { id: self.0, memory, pids });
    }
}

struct Usage {
    id: u32,
    memory: u64,
    pids: Vec<i32>,
}

pub(super) struct Pressure {
    settings: Settings,
    is_on: bool,
    /// Each running attempt's directory and ear, by its first process's id.
    attempts: Mutex<BTreeMap<u32, (PathBuf, UnboundedSender<Ask>)>>,
}

/// An attempt is watched until this is dropped.
pub(super) struct Watched<'a>(&'a Pressure, u32);

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        lock(&self.0.attempts).remove(&self.1);
    }
}

impl Pressure {
    /// Starts a thread for each limit that there is. A slow disk must not hold up a look at memory.
    pub fn start(settings: &Settings) -> Result<Arc<Pressure>, Error> {
        let memory = settings.memory_limit.is_some() || resources::group_room().is_some();
        let disk = settings.temp_size.is_some();
        let (settings, attempts) = (settings.clone(), Mutex::default());
        let this = Arc::new(Pressure { settings, is_on: memory || disk, attempts });
        if memory {
            repeat("duely-memory", Arc::downgrade(&this), Pressure::guard_memory)?;
        }
        if disk {
            repeat("duely-scratch", Arc::downgrade(&this), Pressure::guard_scratch)?;
        }
        Ok(this)
    }

    /// With no limit, the channel is closed from the start.
    pub fn watch(&self, id: u32, dir: PathBuf) -> (Watched<'_>, UnboundedReceiver<Ask>) {
        let (ear, asks) = unbounded_channel();
        if self.is_on {
            lock(&self.attempts).insert(id, (dir, ear));
        }
        (Watched(self, id), asks)
    }

    fn has(&self, id: u32) -> bool {
        lock(&self.attempts).contains_key(&id)
    }

    fn measure(&self) -> Vec<Usage> {
        let (answer, answers) = mpsc::channel();
        for (id, (_, ear)) in &*lock(&self.attempts) {
            let _ = ear.send(Ask::Measure(Answer(*id, answer.clone())));
        }
        drop(answer);
        let end = Instant::now() + ANSWER;
        let next = || answers.recv_timeout(end.saturating_duration_since(Instant::now())).ok();
        std::iter::from_fn(next).collect()
    }

    fn stop(&self, id: u32, why: String) {
        if let Some((_, ear)) = lock(&self.attempts).get(&id) {
            let _ = ear.send(Ask::Stop(why.clone()));
        }
        tracing::warn!(pid = id, cause = why, "stopping an attempt, to save the worker");
    }

    /// `stopped` has what each attempt that was stopped will free. Returns the time to the next look.
    fn guard_memory(&self, stopped: &mut BTreeMap<u32, u64>) -> Duration {
        let pause = |room: Room| {
            let time = Duration::from_secs_f64(room.left() as f64 / MEMORY_SPEED);
            time.clamp(Duration::from_millis(5), IDLE)
        };
        stopped.retain(|id, _| self.has(*id));
        let freeing: u64 = stopped.values().sum();
        let of_group = || {
            let room = resources::group_room()?;
            Some(Room { used: room.used.saturating_sub(freeing), ..room })
        };
        // The kernel's count is exact. Adding up processes is only for a limit that it does not have.
        let group = of_group();
        let limit = self.settings.memory_limit.filter(|it| group.is_none_or(|own| own.limit > *it));
        if let Some(room) = group.filter(|room| limit.is_none() && room.left() > 0) {
            return pause(room);
        }
        let mut usages = self.measure();
        usages.retain(|usage| !stopped.contains_key(&usage.id));
        let all: u64 = usages.iter().map(|usage| usage.memory).sum();
        let added = limit.map(|limit| Room { limit, used: all + resources::own_memory() });
        let Some(room) = of_group().into_iter().chain(added).min_by_key(|it| it.left()) else {
            return IDLE;
        };
        if room.left() > 0 {
            return pause(room);
        }
        // When something else has the memory, stopping small attempts would save nothing.
        let largest = usages.iter().max_by_key(|usage| usage.memory);
        let Some(largest) = largest.filter(|_| all >= room.reserve() / 2) else {
            return pause(room).max(IDLE / 5);
        };
        let why = format!(
            "used {} MiB of memory, the most of any attempt, when its worker was at {} of its {} MiB",
            mib(largest.memory),
            mib(room.used),
            mib(room.limit),
        );
        self.stop(largest.id, why);
        stopped.insert(largest.id, largest.memory);
        Duration::ZERO
    }

    /// `before` is the volume's use at the last look. Returns the time to the next.
    fn guard_scratch(&self, before: &mut u64) -> Duration {
        let Some(room) = scratch::room(&self.settings) else { return IDLE };
        let has_grown = room.used > std::mem::replace(before, room.used);
        if room.left() > 0 || !has_grown {
            let time = Duration::from_secs_f64(room.left() as f64 / DISK_SPEED);
            return time.clamp(IDLE / 5, 5 * IDLE);
        }
        let shares = self.shares();
        // Files that are closed, outside any attempt's directory, can only be told by who wrote most.
        let most = |by: fn(&Share) -> u64| {
            let share = shares.iter().max_by_key(|share| by(share))?;
            (shares.iter().map(by).sum::<u64>() >= room.reserve()).then(|| (share, by(share)))
        };
        let held = most(|share| share.held).filter(|(_, bytes)| *bytes >= room.reserve() / 8);
        let Some((share, bytes)) = held.or_else(|| most(|share| share.written)) else {
            return IDLE;
        };
        let why = format!(
            "wrote {} MiB of files, the most of any attempt, when its worker's temporary directory \
             was at {} of its {} MiB",
            mib(bytes),
            mib(room.used),
            mib(room.limit),
        );
        self.stop(share.id, why);
        let end = Instant::now() + EXIT;
        // Its directory has this other name while it is being emptied.
        let dirs = [share.dir.clone(), share.dir.with_extension("spare").join(OWN_TEMP)];
        while dirs.iter().any(|dir| dir.exists()) && Instant::now() < end {
            std::thread::sleep(Duration::from_millis(5));
        }
        if self.settings.clear_temp_dir {
            share.files.iter().for_each(|file| drop(std::fs::remove_file(file)));
        }
        scratch::forget(&self.settings);
        // What it wrote while it was being stopped is no growth of the others'.
        *before = scratch::room(&self.settings).map_or(0, |after| after.used);
        IDLE / 5
    }

    /// What each attempt has in the volume.
    fn shares(&self) -> Vec<Share> {
        let dirs = lock(&self.attempts).clone();
        let share = |usage: Usage| {
            let io = |pid| field(format!("/proc/{pid}/io").as_ref(), "write_bytes:");
            Some(Share {
                id: usage.id,
                dir: dirs.get(&usage.id)?.0.clone(),
                open: usage.pids.iter().flat_map(|pid| open_for_writing(*pid)).collect(),
                written: usage.pids.iter().filter_map(io).sum(),
                ..Share::default()
            })
        };
        let mut shares: Vec<_> = self.measure().into_iter().filter_map(share).collect();
        duely_service::each_file(&self.settings.temp_dir(), |path, found, bytes| {
            let file = (found.dev(), found.ino());
            let mut owners =
                shares.iter_mut().filter(|it| it.open.contains(&file) || path.starts_with(&it.dir));
            // A file that several have open, such as a shared log, is nobody's.
            if let (Some(owner), None) = (owners.next(), owners.next()) {
                owner.held += bytes;
                owner.files.extend(owner.open.contains(&file).then(|| path.to_owned()));
            }
        });
        shares
    }
}

#[derive(Default)]
struct Share {
    id: u32,
    dir: PathBuf,
    /// The devices and inodes of the files that it is writing. The volume may have other paths.
    open: HashSet<(u64, u64)>,
    /// Those of them that are in the volume.
    files: Vec<PathBuf>,
    /// The bytes of these files, and of its directory.
    held: u64,
    /// All that it has written, to any disk.
    written: u64,
}

fn open_for_writing(pid: i32) -> impl Iterator<Item = (u64, u64)> {
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    // A link's own mode is that of its descriptor.
    let links = links.filter(|link| link.metadata().is_ok_and(|own| own.mode() & 0o200 != 0));
    links.filter_map(|link| link.path().metadata().ok()).map(|file| (file.dev(), file.ino()))
}

/// Has a thread call `look` while any attempt runs, until the worker is gone.
fn repeat<S: Default + 'static>(
    name: &str,
    pressure: Weak<Pressure>,
    look: fn(&Pressure, &mut S) -> Duration,
) -> Result<(), Error> {
    let body = move || {
        duely_service::be_prompt();
        let mut state = S::default();
        while let Some(pressure) = pressure.upgrade() {
            let is_idle = lock(&pressure.attempts).is_empty();
            std::thread::sleep(if is_idle { IDLE / 5 } else { look(&pressure, &mut state) });
        }
    };
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(body).map(drop).map_err(Error::system("start a thread".to_owned()))
}

fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}
