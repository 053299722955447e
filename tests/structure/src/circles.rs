//! Finds circles among the uses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

/// The file `from` names something that the file `to` defines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub from: PathBuf,
    pub to: PathBuf,
    pub name: String,
}

/// For each file or folder: those that it uses, each with one use as the example.
type Graph = BTreeMap<PathBuf, BTreeMap<PathBuf, Use>>;

/// The circles between the files under `within`, each as a line such as
/// `a.rs uses B of b.rs; b.rs uses A of a.rs`.
pub fn file_circles(uses: &BTreeSet<Use>, within: &Path) -> Vec<String> {
    circles(uses, within, Path::to_path_buf)
}

/// The same, with each folder that is directly under `within` taken as one module.
pub fn folder_circles(uses: &BTreeSet<Use>, within: &Path) -> Vec<String> {
    // `jobs.rs` belongs with `jobs/`.
    circles(uses, within, |file| file.iter().take(1).collect::<PathBuf>().with_extension(""))
}

fn circles(uses: &BTreeSet<Use>, within: &Path, unit: fn(&Path) -> PathBuf) -> Vec<String> {
    let mut graph = Graph::new();
    for Use { from, to, name } in uses {
        if let (Ok(from), Ok(to)) = (from.strip_prefix(within), to.strip_prefix(within))
            && unit(from) != unit(to)
        {
            let example = Use { from: from.into(), to: to.into(), name: name.clone() };
            graph.entry(unit(from)).or_default().entry(unit(to)).or_insert(example);
        }
    }
    let describe = |mut circle: Vec<&Use>| {
        // The same circle is found from each of its members, and must read the same.
        let first = (0..circle.len()).min_by_key(|index| circle[*index]).unwrap_or(0);
        circle.rotate_left(first);
        let step =
            |it: &&Use| format!("{} uses {} of {}", it.from.display(), it.name, it.to.display());
        circle.iter().map(step).collect::<Vec<_>>().join("; ")
    };
    let found = graph.keys().filter_map(|start| shortest_circle(&graph, start));
    found.map(describe).collect::<BTreeSet<_>>().into_iter().collect()
}

fn shortest_circle<'a>(graph: &'a Graph, start: &'a Path) -> Option<Vec<&'a Use>> {
    let (mut seen, mut queue) = (BTreeSet::new(), VecDeque::from([(start, Vec::new())]));
    while let Some((at, way)) = queue.pop_front() {
        for (next, example) in graph.get(at).into_iter().flatten() {
            let way = [&way[..], &[example]].concat();
            if next == start {
                return Some(way);
            }
            if seen.insert(next) {
                queue.push_back((next, way));
            }
        }
    }
    None
}
