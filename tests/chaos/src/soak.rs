//! A long steady load with short retention, under which nothing may keep growing.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use duely_harness::Node;

use crate::load::Load;
use crate::site::{Site, direct_count};
use crate::{failovers, say, witness};

/// Each thing's name, and how large it is.
type Sample = BTreeMap<String, f64>;

const RETENTION: [[&str; 2]; 4] = [
    ["--history-retention", "2m"],
    ["--log-retention", "2m"],
    ["--key-window", "1m"],
    ["--snapshot-interval", "1m"],
];
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub struct Soak {
    /// How long it lasts. Things take about ten minutes to reach their size.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// Runs submitted a second.
    #[arg(long, default_value_t = 50)]
    rate: u64,
    /// How many of the four workers are direct.
    #[arg(long, default_value_t = 0, value_parser = direct_count())]
    direct: usize,
}

impl Soak {
    pub fn run(self) {
        let site = Site::start(RETENTION.as_flattened(), self.direct);
        let (load, began) = (Load::start(&site, self.rate, 2), Instant::now());
        let (span, mut thirds) =
            (Duration::from_secs(self.minutes * 60), [(); 3].map(|()| Sample::new()));
        while let third @ 0..3 = (began.elapsed().as_millis() * 3 / span.as_millis()) as usize {
            for (name, size) in sample(&site) {
                let most = thirds[third].entry(name).or_default();
                *most = most.max(size);
            }
            std::thread::sleep(Duration::from_secs(5));
        }
        say("waiting for the work to end");
        let told = load.finish(&site);
        site.check_alive();
        let starts = witness::read(&site.witness_file()).iter().filter(|it| it.is_start).count();
        println!(
            "{} runs were acknowledged, and {starts} attempts started\n",
            told.submitted.len()
        );
        println!("| The most in each third | First | Second | Last |\n|---|---|---|---|");
        let mut growing = Vec::new();
        for name in thirds[2].keys() {
            let [first, second, last] =
                thirds.each_ref().map(|it| it.get(name).map_or(0.0, |it| *it));
            println!("| {name} | {first:.1} | {second:.1} | {last:.1} |");
            // What grew steadily would be half as large again.
            if last > second * 1.2 + 1.0 {
                growing.push(name);
            }
        }
        println!();
        let needless = failovers::needless(&site, &[]);
        assert!(needless.is_empty(), "the leader changed with no fault: {needless:#?}");
        assert!(growing.is_empty(), "these did not level off: {growing:?}");
    }
}

/// Of several masters or workers, it takes the largest.
fn sample(site: &Site) -> Sample {
    let mut sample = Sample::new();
    let most =
        |nodes: &[Node], size: &dyn Fn(&Node) -> f64| nodes.iter().map(size).fold(0.0, f64::max);
    for (role, nodes) in [("master", &site.masters), ("worker", &site.workers)] {
        let files = |node: &Node| files(format!("/proc/{}/fd", node.pid()).as_ref()).count() as f64;
        sample.insert(format!("A {role}'s memory, MiB"), most(nodes, &resident));
        sample.insert(format!("A {role}'s file descriptors"), most(nodes, &files));
    }
    let index = |node: &Node| size(&site.cluster.data_dir(node.name()).join("history-0"));
    sample.insert("A master's index, MiB".into(), most(&site.masters, &index));
    let prefix = site.cluster.topic("");
    for partition in files(&site.kafka.data_dir(0)) {
        let name = partition.file_name().to_string_lossy().into_owned();
        if let Some((topic, _)) = name.strip_prefix(&prefix).and_then(|rest| rest.split_once('.')) {
            let name = format!("`{topic}` on a broker's disk, MiB");
            *sample.entry(name).or_default() += size(&partition.path());
        }
    }
    sample
}

fn files(dir: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(dir).expect("a directory").flatten()
}

/// In MiB of disk, which leaves out the holes in Kafka's index files.
fn size(dir: &Path) -> f64 {
    use std::os::unix::fs::MetadataExt;
    let blocks: u64 = files(dir).filter_map(|file| Some(file.metadata().ok()?.blocks())).sum();
    blocks as f64 * 512.0 / MIB
}

fn resident(node: &Node) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid()));
    let status = status.unwrap_or_else(|_| panic!("{} has ended", node.name()));
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the resident size") / 1024.0
}
