//! Job files, crontabs and schedules.

use duely_proto::time::SECOND;
use duely_proto::v1::{JobSpec, Schedule, schedule::Kind};
use duely_spec::{JobFile, Timetable, crontab};

use super::mutate;
use crate::jobs;
use crate::random::Random;
use crate::world::START_TIME;

const FILE: &str = r#"
calendars:
  - {name: open, exclude_weekdays: [sat, sun], include_dates: [2030-01-05]}
defaults: &common
  timeout: 1m30s
  retry: {attempts: 3, backoff: 250ms}
jobs:
  - name: report
    schedule: {cron: "30 6 * * MON-FRI", timezone: Europe/Berlin, calendar: open}
    memory: 512MiB
    rate: 10/s
    run:
      shell: |
        echo "$DUELY_RUN"
  - name: release
    steps:
      - {name: build, run: {shell: make}, lock: tree, stall_timeout: 5m}
      - {name: settle, after: [build], sleep: 2h}
      - {name: tested, after: [build], wait_for: green, timeout: 1d}
      - {name: allow, after: [settle, tested], approval: {count: 2, role: admin, not_submitter: true}}
  - name: ping
    schedule: {at: 2031-03-30T02:30:00+02:00}
    run: {http: {url: "https://service.test/ping", headers: {Accept: text/plain}}}
"#;

const CRONTAB: &str = "SHELL=/bin/bash\nMAILTO=\"\"\nCRON_TZ=Asia/Shanghai\n# nightly\n\
    30 2 * * 1-5 /opt/backup.sh >> /var/log/backup.log 2>&1\n\
    */15 9-17 1,15 JAN-JUN * root date +\\%F % one % two\n@hourly echo 'é'\n@reboot start\n";

const CRONS: [&str; 4] = ["30 2 * * *", "*/7 1-23/2 1,15 JAN-JUN MON-FRI", "0 0 29 2 *", "@weekly"];
const QUARTZES: [&str; 4] =
    ["0 15 10 ? * 6L 2030-2035", "0 0 12 L-3W * ?", "*/5 * * ? * 2#5", "0 30 1 LW 2/3 ? *"];
const ZONES: [&str; 4] = ["", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia"];
const TIMES: [i64; 6] = [i64::MIN, -1, 0, START_TIME, 253_370_764_000 * SECOND, i64::MAX];

/// A file that is accepted holds valid jobs, and comes back the same from its export.
pub fn job_file(rng: &mut Random) -> bool {
    let file = JobFile {
        jobs: vec![jobs::job(
            rng,
            1,
            START_TIME,
            jobs::Features { workflows: 60, events: 60, pods: 20 },
        )],
        calendars: vec![jobs::calendar(rng)],
    };
    let sound = if rng.percent(30) { FILE.into() } else { duely_spec::export(&file) };
    let sound = match rng.percent(5) {
        true => "\u{feff}"
            .encode_utf16()
            .chain(sound.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect(),
        false => sound.into_bytes(),
    };
    let Ok(file) = duely_spec::parse("f.yaml", &mutate::text(rng, sound)) else { return false };
    file.jobs.iter().for_each(|job| assert_eq!(duely_spec::validate(job), Ok(())));
    let exported = duely_spec::export(&file);
    assert_eq!(duely_spec::parse("f.yaml", exported.as_bytes()), Ok(file), "{exported}");
    true
}

/// An import is a job file.
pub fn crontab(rng: &mut Random) -> bool {
    let options =
        crontab::Options { system: rng.of(&[None, Some(false), Some(true)]), ..<_>::default() };
    let text = mutate::text(rng, CRONTAB.into());
    let Ok(import) = crontab::import("crontab", &text, &options) else { return false };
    let parsed = duely_spec::parse("f.yaml", import.yaml.as_bytes());
    assert!(parsed.is_ok(), "{parsed:?} from\n{}", import.yaml);
    true
}

/// A schedule that is accepted only moves forward, and counts what it fires.
pub fn schedule(rng: &mut Random) -> bool {
    let changed = |rng: &mut Random, choices: &[&str]| {
        let sound = rng.of(choices).into();
        String::from_utf8_lossy(&mutate::text(rng, sound)).into_owned()
    };
    let kind = match rng.below(10) {
        0 => duely_spec::parse_time(&changed(rng, &["2030-01-02T03:04:05.678+08:00"]))
            .map(|at| Kind::At(duely_proto::time::timestamp(at))),
        1 => duely_spec::parse_duration(&changed(rng, &["1d2h3m4s5ms"]))
            .map(|span| Kind::Every(duely_proto::time::duration(span))),
        2..6 => Ok(Kind::Cron(changed(rng, &CRONS))),
        _ => Ok(Kind::Quartz(changed(rng, &QUARTZES))),
    };
    let schedule = Schedule { kind: kind.ok(), timezone: rng.of(&ZONES).into(), ..<_>::default() };
    duely_spec::describe(&schedule);
    duely_spec::to_yaml(&JobSpec { schedule: Some(schedule.clone()), ..<_>::default() });
    let Ok(timetable) = Timetable::new(&schedule, START_TIME, None) else { return false };
    let after = rng.of(&TIMES);
    if let Some(next) = timetable.next_after(after) {
        assert!(next > after, "{schedule:?} after {after}");
        assert_eq!(
            timetable.count_between(after, next),
            (1, Some(next)),
            "{schedule:?} after {after}"
        );
    }
    true
}
