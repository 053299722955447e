use std::process::Command;

use duely_proto::v1::action::Kind;
use duely_proto::v1::{JobSpec, Overlap};
use duely_spec::crontab::{Import, Options, import};
use proptest::prelude::*;

use crate::{jobs, savings, seeded};

const CRONTAB: &str = "\
MAILTO=ops@example.com
# Nightly backup
30 2 * * mon-fri  cd /srv && nice -n 5 ./backup.sh >log 2>&1

SHELL=/bin/bash
HOME = '/srv/app'
CRON_TZ=asia/tokyo
RANDOM_DELAY=5
# m h dom mon dow command
@daily\tFULL=1 python3 backup.py $(date +\\%F)
@reboot ./start
";

fn in_oslo(file_name: &str, text: impl AsRef<[u8]>) -> Result<Import, String> {
    let options = Options { timezone: Some("Europe/Oslo".into()), ..Options::default() };
    import(file_name, text.as_ref(), &options).map_err(|errors| errors[0].to_string())
}

fn shell(job: &JobSpec) -> &str {
    let Some(Kind::Shell(command)) = &job.run.as_ref().unwrap().kind else { panic!() };
    command
}

#[test]
fn settings_apply_to_the_lines_below_them() {
    let imported = in_oslo("tab", CRONTAB).unwrap();
    let expected = jobs(
        "
defaults: {overlap: allow, misfire: skip, retry: {lost: 0}}
jobs:
  - name: backup
    description: Nightly backup
    schedule: {cron: 30 2 * * mon-fri, timezone: Europe/Oslo}
    run: {shell: cd /srv && nice -n 5 ./backup.sh >log 2>&1, workdir: '~'}
  - name: backup-2
    schedule: {cron: '@daily', timezone: Asia/Tokyo, jitter: 5m}
    run:
      exec: [/bin/bash, -c, FULL=1 python3 backup.py $(date +%F)]
      env: {SHELL: /bin/bash, HOME: /srv/app}
      workdir: /srv/app
",
    );
    assert_eq!(jobs(&imported.yaml), expected);
    let [mail, zone, reboot] = &imported.warnings[..] else { panic!("{:?}", imported.warnings) };
    assert!(mail.starts_with("tab:1: MAILTO") && reboot.starts_with("tab:11: @reboot"));
    assert!(zone.starts_with("tab:7: CRON_TZ") && zone.contains("Debian"));
    for bytes in savings(CRONTAB) {
        assert_eq!(in_oslo("tab", bytes).as_ref(), Ok(&imported));
    }
}

#[test]
fn what_follows_a_percent_sign_reaches_the_commands_input() {
    let imported = in_oslo("tab", r"@hourly echo 5\%; cat # note%it's $HOME%%a\b 9\%%").unwrap();
    let output = Command::new("sh").args(["-c", shell(&jobs(&imported.yaml)[0])]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "5%\nit's $HOME\n\na\\b 9%\n");
}

#[test]
fn the_user_column_is_found_or_asked_about() {
    for (file_name, rest, command, warning) in [
        ("/etc/cron.d/app", "deploy /srv/run", "/srv/run", "the user `deploy`"),
        ("tab", "root /srv/run", "/srv/run", "system crontab"),
        ("tab", "deploy /srv/run", "deploy /srv/run", "--system"),
        ("tab", "python3 /srv/run", "python3 /srv/run", ""),
        ("roll.cron.d", "stats test -x /a && /a", "stats test -x /a && /a", "--system"),
        ("tab", "git /srv/gc", "git /srv/gc", "--system"),
        ("tab", "git gc", "git gc", ""),
        ("tab", "cd /srv/app && ./tidy", "cd /srv/app && ./tidy", ""),
        ("tab", "tidy --all >log", "tidy --all >log", ""),
        ("/etc/cron.d/app", "cd /srv && ./tidy", "/srv && ./tidy", "--no-system"),
    ] {
        let imported = in_oslo(file_name, format!("0 0 * * * {rest}")).unwrap();
        assert_eq!(shell(&jobs(&imported.yaml)[0]), command);
        assert_eq!(imported.warnings.is_empty(), warning.is_empty());
        assert!(imported.warnings.concat().contains(warning), "{:?}", imported.warnings);
    }
    let options = Options { system: Some(true), prefix: "web-".into(), timezone: None };
    let imported = import("tab", b"@daily deploy run", &options).unwrap();
    assert_eq!(jobs(&imported.yaml)[0].name, "web-run");
    assert!(imported.warnings[0].contains("the jobs use UTC"));
}

#[test]
fn times_that_only_cron_takes_keep_their_meaning() {
    let imported = in_oslo("tab", "*/90 3~5 */40 * * ./a\n0 0 31 2 * ./b").unwrap();
    assert!(imported.yaml.contains("\"*/60 3 */31 * *\""), "{}", imported.yaml);
    assert_eq!(jobs(&imported.yaml)[1].schedule, None);
    assert_eq!(imported.warnings.len(), 2);
}

#[test]
fn a_bad_line_refuses_the_file() {
    for (line, expected) in [
        ("61 * * * * x", "tab:2:1: the minute field"),
        ("* * * * *", "and then a command"),
        ("* * * * * * x", "this line has more"),
        ("0 0 3 * * 1-5 /a", "this line has more: `1-5`"),
        ("0 30 2 * * MON-FRI /a", "this line has more: `MON-FRI`"),
        ("0 0 3 * * 2030 /a", "this line has more"),
        ("0 0 * * * -x /a", "`-x` is neither a command nor"),
        ("export A=b", "neither NAME=value"),
        ("CRON_TZ=Europe/Olso", "did you mean `Europe/Oslo`?"),
    ] {
        let error = in_oslo("tab", format!("@daily ./fine\n{line}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_doubtful_user_is_found_among_plain_commands() {
    let imported = in_oslo("tab", "@daily ./a\n@daily root ./b").unwrap();
    assert!(imported.warnings[0].starts_with("tab:2: `root` was read as a command"));
}

#[test]
fn a_name_comes_from_the_program_or_the_file() {
    for (file_name, command, name) in [
        ("/etc/cron.d/a", "root if true; then /opt/a/clean; fi", "a-clean"),
        ("b.cron", "if pgrep x && test -e y; then nice /opt/b/clean.sh; fi", "b-clean"),
        ("<stdin>", "for f in *.log; do gzip $f; done", "gzip"),
        ("tab", "set -e; ./report", "report"),
        ("dir/wake.cron", "true", "wake"),
    ] {
        let imported = in_oslo(file_name, format!("0 3 1 1 * {command}")).unwrap();
        assert_eq!(jobs(&imported.yaml)[0].name, name);
    }
}

#[test]
fn the_flag_for_a_single_run_becomes_overlap_skip() {
    for (flags, overlap) in
        [("-s", Overlap::Skip), ("-n -qs", Overlap::Skip), ("-n", Overlap::Allow)]
    {
        let job =
            jobs(&in_oslo("tab", format!("*/5 * * * * {flags} /bin/poll")).unwrap().yaml).remove(0);
        assert_eq!((shell(&job), job.overlap()), ("/bin/poll", overlap));
    }
}

#[test]
fn a_crontab_that_gives_no_job_is_refused() {
    for text in ["", " \n", "# no crontab\nMAILTO=a\n", "@reboot ./start"] {
        assert!(in_oslo("tab", text).unwrap_err().contains("no jobs to import"), "{text}");
    }
}

#[test]
fn what_debians_cron_reads_otherwise_gets_a_warning() {
    for (line, warning) in [
        (r"@daily /a 'x\\y'", "Debian's cron makes it one"),
        ("30 1-3 * * * /a", "when clocks go back"),
        ("0 22-1 * * * /a", "the range `22-1` wraps"),
        ("30 1,2,3 * * * /a", ""),
        ("30 9-17 * * * /a", ""),
        ("30 */2 * * * /a", ""),
    ] {
        let warnings = in_oslo("tab", line).unwrap().warnings.concat();
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{line}");
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn an_import_is_a_valid_job_file_with_a_job_for_each_line(
        lines in prop::collection::vec(
            prop::collection::vec(
                prop::sample::select(vec!["x", "x-2", " ", "%", "\\", "'", "\"", "#", ": ", "é", "/", ".", "&&", "=", "\t"]),
                0..8,
            ),
            1..5,
        ),
    ) {
        let text: String = lines.iter().map(|pieces| format!("@daily ./x{}\n", pieces.concat())).collect();
        prop_assert_eq!(jobs(&in_oslo("tab", text).unwrap().yaml).len(), lines.len());
    }
}
