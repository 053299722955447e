mod conditions;
mod cronjob;
mod cronjob_times;
mod crontab;
mod file;
mod keys;
mod labels;
mod lists;
mod mistakes;
mod periods;
mod pods;
mod roundtrip;
mod steps;
mod timetable;
mod triggers;
mod units;
mod validate;
mod warnings;

use duely_proto::v1::JobSpec;
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() }
}

#[track_caller]
fn jobs(text: &str) -> Vec<JobSpec> {
    duely_spec::parse("jobs.yaml", text.as_bytes()).unwrap().jobs
}

/// A valid job with these fields, in flow style, besides its name and its `run`.
#[track_caller]
fn job(fields: &str) -> JobSpec {
    jobs(&format!("{{name: a, run: {{shell: x}}, {fields}}}")).remove(0)
}

/// A file's errors, one a line.
#[track_caller]
fn refusal(text: impl AsRef<[u8]>) -> String {
    let errors = duely_spec::parse("jobs.yaml", text.as_ref()).unwrap_err();
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

/// Checks that each of these fields of a job is refused with one error, which holds the text.
#[track_caller]
fn refused_once(cases: &[(&str, &str)]) {
    for (fields, expected) in cases {
        let found = refusal(format!("{{name: a, run: {{shell: x}}, {fields}}}"));
        assert!(found.contains(expected) && found.lines().count() == 1, "{fields}: {found}");
    }
}

/// The warnings about a job with these fields, one a line.
#[track_caller]
fn warned(fields: &str) -> String {
    let warnings = duely_spec::warnings::of_job(&job(fields));
    warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

/// The same text as editors and shells save it.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    vec![
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
        text.replace('\n', "\r").into(),
        text.trim_end().into(),
        format!("{text}\u{1a}").into(),
        windows.into(),
    ]
}
