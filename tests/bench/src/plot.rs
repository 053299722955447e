//! Lateness against load, drawn by gnuplot.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

const SETUP: &str = "
set terminal svg size 720,420 font 'sans-serif,13' background 'white'
set logscale xy
set xrange [70:100000]
set xlabel 'Runs due a second'
set ylabel 'Lateness at the 99th percentile, ms'
set format xy '%.10g'
set grid
set key outside top center horizontal
";

pub fn draw(curves: &BTreeMap<&str, Vec<(u32, f64)>>, path: &Path) {
    let line = |name| format!("'-' with linespoints linewidth 2 title '{name}'");
    let lines: Vec<_> = curves.keys().map(line).collect();
    let mut script = format!("{SETUP}plot {}\n", lines.join(", "));
    for points in curves.values() {
        script.extend(points.iter().map(|(rate, ms)| format!("{rate} {ms}\n")));
        script.push_str("e\n");
    }
    let svg = duely_harness::output(Command::new("gnuplot"), script.as_bytes()).ok();
    std::fs::write(path, svg).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    eprintln!("The plot is in {}", path.display());
}
