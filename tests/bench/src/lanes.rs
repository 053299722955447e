//! The fast lane, while the batch lane works through a burst.

use crate::rig::{Rig, bench};
use crate::table;

pub fn during_a_burst() {
    let rig = Rig::start(&[], &["--fast-slots", "64"]);
    // The fast runs' warm-up ends as the burst begins, and the rest fall due within it.
    let (batch, fast) = std::thread::scope(|scope| {
        let fast = || bench(&rig.cluster, 800, 500, &["--lane", "fast", "--lead", "2600ms"]);
        let fast = scope.spawn(fast);
        (bench(&rig.cluster, 100_000, 0, &["--lead", "3s"]), fast.join().expect("the fast runs"))
    });
    let (median, p99) = (batch.get("p50_ms"), fast.get("p99_ms"));
    table("The burst's median, ms | The fast lane's p99, ms | Ratio | Target");
    println!("| {median:.0} | {p99:.1} | {:.3} | 0.1 |", p99 / median);
}
