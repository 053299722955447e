//! The faults. Each is struck, held for a while and healed.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use duely_harness::{Host, Node};
use duely_proto::time::MILLI;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha12Rng;

use crate::failovers::Blow;
use crate::site::{DISK, Role, Site};
use crate::{network, now_us, sandbox, say};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillLeader,
    FreezeLeader,
    StopLeader,
    FullDisk,
    CorruptIndex,
    /// Of a master that holds a direct worker's stream: a standby, if one does.
    KillGateway,
    FreezeGateway,
    /// Of one of the workers of this kind.
    KillWorker(Role),
    FreezeWorker(Role),
    /// A direct worker hears no master, though they hear it.
    Deafen,
    /// No master hears a direct worker.
    Mute,
    LoseBroker,
    LoseEtcdMember,
    /// Packets are lost from the first role to the second.
    Cut(Role, Role),
    KafkaDown(Duration),
    EtcdDown(Duration),
    /// Of the masters and the workers, and if set, of the brokers and etcd too.
    RollingRestart(bool),
}

/// What the checker and the report need to know of the faults. Times are Unix microseconds.
#[derive(Default)]
pub struct FaultLog {
    pub struck: Vec<Blow>,
    pub freezes: Vec<(String, Range<i64>)>,
    pub etcd_outages: Vec<Range<i64>>,
}

impl Fault {
    /// A cut each way between each pair of roles that talk.
    pub fn cuts() -> Vec<Fault> {
        use Role::{Client, DirectWorker, Etcd, Kafka, Master, Worker};
        let pairs = [(Master, Worker), (Master, Kafka), (Master, Etcd), (Worker, Kafka)];
        let pairs = pairs.into_iter().chain([(Worker, Etcd), (Client, Master), (Client, Kafka)]);
        let pairs = pairs.chain([(Master, DirectWorker)]);
        let within = [Master, Kafka, Etcd].map(|role| Fault::Cut(role, role));
        pairs.flat_map(|(a, b)| [Fault::Cut(a, b), Fault::Cut(b, a)]).chain(within).collect()
    }

    /// Whether the site has the kinds of worker that it concerns.
    pub fn applies(self, site: &Site) -> bool {
        let has = |role| !site.hosts(role).is_empty();
        match self {
            Fault::KillGateway | Fault::FreezeGateway | Fault::Deafen | Fault::Mute => {
                has(Role::DirectWorker)
            }
            Fault::KillWorker(role) | Fault::FreezeWorker(role) => has(role),
            Fault::Cut(from, to) => has(from) && has(to),
            _ => true,
        }
    }

    pub fn kind(self) -> String {
        format!("{self:?}").split('(').next().unwrap_or_default().into()
    }

    /// `longest` bounds how long it is held, unless it says so itself.
    pub fn strike(
        self,
        site: &Site,
        rng: &mut ChaCha12Rng,
        longest: Duration,
        fault_log: &Mutex<FaultLog>,
    ) {
        let hold = rng.random_range(longest / 8..longest);
        let leader = site.leader().unwrap_or_else(|| rng.random_range(0..site.masters.len()));
        let (master, service) = (&site.masters[leader], rng.random_range(0..3));
        let workers = match self {
            Fault::KillWorker(role) | Fault::FreezeWorker(role) => site.workers_of(role),
            Fault::Deafen | Fault::Mute => site.workers_of(Role::DirectWorker),
            _ => &site.workers,
        };
        let chosen = rng.random_range(0..workers.len());
        let worker = &workers[chosen];
        let (began, fault_log) = (now_us(), || fault_log.lock().expect("no panic"));
        say(format_args!(
            "{self:?} for {hold:.1?}: m{leader}, {}, service {service}",
            worker.name()
        ));
        let master = match self {
            Fault::KillGateway | Fault::FreezeGateway => gateway(site, master),
            _ => master,
        };
        match self {
            Fault::KillLeader | Fault::KillGateway => kill(master, hold),
            Fault::KillWorker(_) => kill(worker, hold),
            Fault::FreezeLeader | Fault::FreezeGateway => freeze(master, hold),
            Fault::FreezeWorker(_) => {
                freeze(worker, hold);
                // It takes a moment after the thaw to stop what it should no longer run.
                fault_log().freezes.push((worker.name().into(), began..now_us() + 500 * MILLI));
            }
            Fault::StopLeader => site.restart_gently(master),
            Fault::FullDisk => fill_disk(site, master, hold),
            Fault::CorruptIndex => corrupt_index(site, master, rng),
            Fault::LoseBroker => {
                site.kafka.node(service).kill9();
                sleep(hold);
                site.kafka.restart();
            }
            Fault::LoseEtcdMember => {
                site.etcd.node(service).kill9();
                sleep(hold);
                site.etcd.restart();
            }
            Fault::Cut(from, to) => cut(&pairs(site, (from, to), leader, rng), hold),
            Fault::Deafen | Fault::Mute => {
                let lone = &site.hosts(Role::DirectWorker)[chosen];
                let pair = |master: &Host| match self {
                    Fault::Deafen => (master.clone(), lone.clone()),
                    _ => (lone.clone(), master.clone()),
                };
                cut(&site.hosts(Role::Master).iter().map(pair).collect::<Vec<_>>(), hold);
            }
            Fault::KafkaDown(span) => {
                site.kafka.kill();
                sleep(span);
                site.kafka.restart();
            }
            Fault::EtcdDown(span) => {
                site.etcd.kill();
                let began = now_us();
                sleep(span);
                fault_log().etcd_outages.push(began..now_us());
                site.etcd.restart();
            }
            Fault::RollingRestart(with_services) => roll(site, with_services),
        }
        fault_log().struck.push((self, master.name().into(), began..now_us()));
    }
}

fn kill(node: &Node, hold: Duration) {
    assert!(node.is_running(), "{} ended with {:?}", node.name(), node.exit_status());
    node.kill9();
    sleep(hold);
    node.restart();
    node.wait_ready();
}

fn freeze(node: &Node, hold: Duration) {
    node.stop();
    sleep(hold);
    node.cont();
}

fn gateway<'a>(site: &'a Site, leader: &'a Node) -> &'a Node {
    let direct = site.workers_of(Role::DirectWorker).iter();
    let mut gateways = direct.filter_map(|worker| site.gateway_of(worker));
    let gateway = gateways.find(|master| master.name() != leader.name()).unwrap_or(leader);
    say(format_args!("the gateway is {}", gateway.name()));
    gateway
}

fn cut(pairs: &[(Host, Host)], hold: Duration) {
    pairs.iter().for_each(|(from, to)| network::cut(from, to));
    sleep(hold);
    pairs.iter().for_each(|(from, to)| network::mend(from, to));
}

/// One host is cut off from all of the other role: the leader if masters take part, or else a
/// worker, or else the first of the two roles.
fn pairs(
    site: &Site,
    (from, to): (Role, Role),
    leader: usize,
    rng: &mut ChaCha12Rng,
) -> Vec<(Host, Host)> {
    let lone = [Role::Master, Role::Worker, from].into_iter().find(|it| [from, to].contains(it));
    let (lone, hosts) = lone.map(|role| (role, site.hosts(role))).expect("the first is a role");
    let one =
        if lone == Role::Master { &hosts[leader] } else { hosts.choose(rng).expect("a host") };
    let others = site.hosts(if lone == from { to } else { from }).iter().filter(|it| *it != one);
    let pair = |other: &Host| match lone == from {
        true => (one.clone(), other.clone()),
        false => (other.clone(), one.clone()),
    };
    others.map(pair).collect()
}

fn fill_disk(site: &Site, master: &Node, hold: Duration) {
    let disk = site.cluster.data_dir(master.name());
    let resize =
        |size: &str| sandbox::run(&format!("mount -o remount,size={size} {}", disk.display()));
    let space = nix::sys::statvfs::statvfs(&disk).expect("the disk's size");
    let used = (space.blocks() - space.blocks_free()) * space.fragment_size();
    resize(&(used + (64 << 20)).to_string());
    let (path, block) = (disk.join("filler"), vec![0; 1 << 16]);
    let mut filler = File::create(&path).expect("a file");
    // The master frees a little as it trims its files, and that is taken too.
    for _ in 0..hold.as_millis() / 20 {
        while filler.write_all(&block).is_ok() {}
        sleep(Duration::from_millis(20));
    }
    std::fs::remove_file(path).expect("the filler is removed");
    resize(DISK);
}

/// Overwrites pages of the index, whether or not the master is using it.
fn corrupt_index(site: &Site, master: &Node, rng: &mut ChaCha12Rng) {
    const PAGE: u64 = 4096;
    let is_killed = rng.random();
    if is_killed {
        master.kill9();
    }
    let path = site.cluster.data_dir(master.name()).join("history-0/runs.db");
    let file = File::options().write(true).open(path).expect("the index");
    let pages = file.metadata().expect("its size").len() / PAGE;
    for _ in 0..20 {
        let junk: [u8; PAGE as usize] = rng.random();
        file.write_all_at(&junk, rng.random_range(0..pages.max(1)) * PAGE).expect("a write");
    }
    if is_killed {
        master.restart();
        master.wait_ready();
    }
}

fn roll(site: &Site, with_services: bool) {
    for index in (0..3).filter(|_| with_services) {
        for service in [site.kafka.node(index), site.etcd.node(index)] {
            service.term();
            service.wait();
        }
        site.etcd.restart();
        site.kafka.restart();
    }
    for node in site.masters.iter().chain(&site.workers) {
        site.restart_gently(node);
    }
}
