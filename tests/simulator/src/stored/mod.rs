//! A stored data set: journals that together use every kind of event of a format, and snapshots of
//! them that use every kind of entry. The kinds are read from the format's protobuf descriptors.
//!
//! The first journal lies in the set's directory, and the others in `2`, `3` and so on within it.

mod busy;
mod part;
mod restored;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use prost_reflect::DescriptorPool;

use self::part::{ENTRY, EVENT, Kind, Part};

/// How many different kinds and states of step one snapshot has at least.
const STEP_VARIETY: usize = 6;

/// How many simulations may be tried.
const SEEDS: u64 = 300;

/// What a data set turned out to hold.
pub struct Opened {
    /// The format's kinds of event and of entry that it lacks, by name.
    pub missing: Vec<String>,
    /// The state at each snapshot and at the end of each journal, in words.
    pub contents: String,
}

/// The names of the kinds that these descriptors have, and `covered` lacks.
fn missing(descriptors: &[u8], covered: &BTreeSet<Kind>) -> BTreeMap<Kind, String> {
    let (pool, mut all) =
        (DescriptorPool::decode(descriptors).expect("it is sound"), BTreeMap::new());
    for name in [EVENT, ENTRY] {
        for field in pool.get_message_by_name(name).expect("every format has it").fields() {
            all.insert((name, field.number().into()), field.full_name().to_owned());
        }
    }
    all.retain(|kind, _| !covered.contains(kind));
    all
}

fn places(dir: &Path) -> impl Iterator<Item = PathBuf> {
    [dir.to_owned()].into_iter().chain((2..).map(|number: u32| dir.join(number.to_string())))
}

/// Opens a data set of the format that has these descriptors.
pub fn open(dir: &Path, descriptors: &[u8]) -> io::Result<Opened> {
    let (mut covered, mut contents) = (BTreeSet::new(), String::new());
    for place in places(dir).take_while(|place| place.exists()) {
        let part = Part::read(&place)?;
        covered.extend(part.kinds());
        contents += &part.contents()?;
    }
    Ok(Opened { missing: missing(descriptors, &covered).into_values().collect(), contents })
}

/// Writes a data set of the newest format, in the place of any that `dir` has.
pub fn write(dir: &Path) -> io::Result<()> {
    let parts = cover().map_err(io::Error::other)?;
    let old = Vec::from_iter(places(dir).skip(1).take_while(|place| place.exists()));
    old.into_iter().try_for_each(fs::remove_dir_all)?;
    parts.iter().zip(places(dir)).try_for_each(|(part, place)| part.write(&place))?;
    fs::write(dir.join("contents.txt"), open(dir, duely_proto::DESCRIPTORS)?.contents)
}

/// A simulation, a restore of it, and then each simulation that has something more.
fn cover() -> Result<Vec<Part>, String> {
    let (mut parts, mut covered, mut variety) = (Vec::new(), BTreeSet::new(), 0);
    for seed in 0..SEEDS {
        let (part, own_variety) = busy::simulate(seed);
        let restored = parts.is_empty().then(|| restored::of(&part));
        if !part.kinds().is_subset(&covered) || (variety + 1..=own_variety).contains(&STEP_VARIETY)
        {
            variety = own_variety.max(variety);
            parts.extend([part].into_iter().chain(restored));
            covered = parts.iter().flat_map(Part::kinds).collect();
        }
        let mut names = Vec::from_iter(missing(duely_proto::DESCRIPTORS, &covered).into_values());
        names.extend((variety < STEP_VARIETY).then(|| "a snapshot with varied steps".into()));
        if names.is_empty() {
            return Ok(parts);
        }
        eprintln!("after seed {seed}, these are missing: {}", names.join(", "));
    }
    Err(format!("none of {SEEDS} simulations has those: make one of them use them"))
}
