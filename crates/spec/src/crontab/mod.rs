//! Turns a crontab into a job file whose jobs behave as its lines did.

mod command;
mod line;

use std::collections::{BTreeMap, HashMap, HashSet};

use command::{is_known_command, is_user_name, may_start_with_user, name_for};
use duely_proto::limits;
use duely_proto::time::{Duration, SECOND, duration};
use duely_proto::v1::{Action, Exec, JobSpec, Misfire, Overlap, Retry, Schedule, action, schedule};
use duely_schedule::{Cron, Dialect, Zone};
use line::{Line, first_word, is_time, plain_times, split_at_percent, take_flags, wrapping_range};
use prost::Message;

use crate::error::{Fault, Faults, Location, clip};
use crate::validate::check_variable;
use crate::{FileError, Invalid, JobFile, export, validate, yaml};

/// Users that give a system crontab away, because no command has their name.
const SYSTEM_USERS: [&str; 6] = ["root", "www-data", "nobody", "daemon", "ubuntu", "ec2-user"];

/// What a crontab does not say itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Whether a user stands before each command, as in `/etc/crontab`. With `None`, the file's
    /// path and its contents decide.
    pub system: Option<bool>,
    /// The zone of the machine that ran the crontab. With `None` it is UTC, with a warning.
    pub timezone: Option<String>,
    /// Put before each job's name, to keep several crontabs apart.
    pub prefix: String,
}

/// The result of an import.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    /// A job file.
    pub yaml: String,
    /// What could not be carried over, each as `file:line: text`.
    pub warnings: Vec<String>,
}

/// Imports a crontab. One with a line that cannot be read is refused whole, and so is one that
/// gives no job: applied with `--prune`, that would delete every job.
pub fn import(file_name: &str, bytes: &[u8], options: &Options) -> Result<Import, Vec<FileError>> {
    let refuse = |fault: Fault| vec![fault.in_file(file_name)];
    let text = yaml::decode(bytes).map_err(refuse)?;
    let zone = options.timezone.as_deref().map(Zone::named).transpose();
    let zone = zone.map_err(|error| refuse(Location::START.fault(error).within("timezone")))?;
    let mut importer =
        Importer { file_name, prefix: &options.prefix, line: 1, ..Importer::default() };
    importer.is_system = options.system.unwrap_or_else(|| importer.detect_system(&text));
    importer.is_guessed = options.system.is_none();
    importer.machine_zone = zone;

    let mut faults = Faults::default();
    for (text, line) in text.lines().zip(1..) {
        importer.line = line;
        if let Err(invalid) = importer.read(text) {
            faults.push(Location { line, column: 1 }.refuse(invalid));
        }
        if faults.is_full() || importer.size > limits::FILE {
            break;
        }
    }
    if !faults.0.is_empty() {
        return Err(faults.in_file(file_name));
    }
    if importer.jobs.is_empty() {
        let cause = match text.trim().is_empty() {
            true => "the crontab is empty, so there are no jobs to import",
            false => "there are no jobs to import: it has only comments, settings or @reboot lines",
        };
        return Err(refuse(Location::START.fault(cause)));
    }
    let yaml = export(&JobFile { jobs: importer.jobs, calendars: Vec::new() });
    Ok(Import { yaml, warnings: importer.warnings })
}

#[derive(Default)]
struct Importer<'a> {
    file_name: &'a str,
    prefix: &'a str,
    is_system: bool,
    /// The options did not say whether it is a system crontab.
    is_guessed: bool,
    machine_zone: Option<Zone>,
    line: u32,
    /// What the lines so far have set for those that follow.
    env: BTreeMap<String, String>,
    zone: Option<Zone>,
    jitter: Option<Duration>,
    comment: &'a str,
    jobs: Vec<JobSpec>,
    /// What the jobs take, encoded.
    size: usize,
    /// How often each name was wanted.
    names: HashMap<String, u32>,
    warnings: Vec<String>,
    /// A warning is given once, at the first line that it applies to.
    warned: HashSet<String>,
}

impl<'a> Importer<'a> {
    fn warn(&mut self, text: impl Into<String>) {
        let text = text.into();
        if self.warned.insert(text.clone()) {
            self.warnings.push(format!("{}:{}: {text}", self.file_name, self.line));
        }
    }

    fn detect_system(&mut self, text: &str) -> bool {
        if self.file_name.ends_with("etc/crontab") || self.file_name.contains("cron.d/") {
            return true;
        }
        let entries = text.lines().zip(1..).filter_map(|(text, number)| match line::read(text) {
            Ok(Line::Entry { rest, .. }) => Some((first_word(rest), number)),
            _ => None,
        });
        if !entries.clone().all(|((word, rest), _)| is_user_name(word) && !rest.is_empty()) {
            return false;
        }
        let known = entries.clone().find(|((word, _), _)| SYSTEM_USERS.contains(word));
        let Some(((word, _), number)) = known else { return false };
        self.line = number;
        self.warn(format!("`{word}` was read as a user, so this is taken for a system crontab"));
        true
    }

    fn read(&mut self, text: &'a str) -> Result<(), Invalid> {
        let comment = std::mem::take(&mut self.comment);
        match line::read(text).map_err(|cause| Invalid::new("", cause))? {
            Line::Blank => {}
            // A header of columns, or a line that was switched off, describes nothing.
            Line::Comment(text) => {
                let is_prose = text.starts_with(char::is_alphabetic) && !text.starts_with("m h ");
                self.comment = if is_prose && text.len() <= limits::TEXT { text } else { "" };
            }
            Line::Setting { name, value } => self.set(name, value)?,
            Line::Entry { times, rest } => self.add(&times, rest, comment)?,
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        match name {
            "CRON_TZ" => {
                let zone = (!value.is_empty()).then(|| Zone::named(value)).transpose();
                self.zone = zone.map_err(|error| Invalid::new(name, error))?;
                if self.zone.is_some() && self.zone != self.machine_zone {
                    self.warn(
                        "CRON_TZ became the `timezone` of the jobs below, as cronie reads it. \
                         Debian's and Ubuntu's cron ignore it, and use the machine's zone",
                    );
                }
            }
            "RANDOM_DELAY" => {
                let minutes = value.parse::<u16>();
                let minutes =
                    minutes.map_err(|_| Invalid::new(name, "must be a number of minutes"))?;
                self.jitter = (minutes > 0).then(|| duration(i64::from(minutes) * 60 * SECOND));
            }
            "MAILTO" | "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                if !value.is_empty() {
                    self.warn(format!(
                        "{name} is not carried over: Duely sends no mail. Output goes to the run's \
                         log, and `on_failure` can notify"
                    ));
                }
            }
            _ => {
                if let Err(invalid) = check_variable(name, value) {
                    self.warn(format!("{} is not carried over: {}", clip(name), invalid.cause));
                    return Ok(());
                }
                if name == "TZ" {
                    self.warn(
                        "TZ is only passed to the commands; CRON_TZ sets the schedule's zone",
                    );
                }
                self.env.insert(name.to_owned(), value.to_owned());
            }
        }
        Ok(())
    }

    fn add(&mut self, times: &[&str], mut command: &str, comment: &str) -> Result<(), Invalid> {
        if times[0].eq_ignore_ascii_case("@reboot") {
            let number = self.line;
            self.warn(format!(
                "@reboot is not carried over, so line {number} has no job: a cluster has no boot"
            ));
            return Ok(());
        }
        let (word, _) = first_word(command);
        let is_user = self.is_system && word.chars().all(|c| c.is_ascii_lowercase());
        if times.len() > 1 && is_time(word) && !is_user {
            let cause = format!(
                "a crontab has five times, but this line has more: `{}` is not a command. Write \
                 this job in a job file, where a schedule can have seconds and a year",
                clip(word)
            );
            return Err(Invalid::new("", cause));
        }
        let schedule = self.schedule(times)?;
        self.take_user(&mut command)?;
        let is_single = take_flags(&mut command).map_err(|cause| Invalid::new("", cause))?;
        let job = JobSpec {
            name: self.name(command),
            description: comment.to_owned(),
            schedule,
            run: Some(self.action(command)),
            // Cron starts a line whether or not it still runs, never catches up, and never reruns.
            overlap: if is_single { Overlap::Skip } else { Overlap::Allow }.into(),
            misfire: Misfire::Skip.into(),
            retry: Some(Retry { lost: Some(0), ..Retry::default() }),
            ..JobSpec::default()
        };
        self.size += job.encoded_len();
        if self.size > limits::FILE {
            let cause =
                format!("the jobs so far take over {} MiB; split the file", limits::FILE >> 20);
            return Err(Invalid::new("", cause));
        }
        validate(&job)?;
        self.jobs.push(job);
        Ok(())
    }

    fn take_user(&mut self, command: &mut &str) -> Result<(), Invalid> {
        let (user, rest) = first_word(command);
        if !self.is_system {
            if self.is_guessed && may_start_with_user(command) {
                let user = clip(user);
                self.warn(format!(
                    "`{user}` was read as a command; if it is a user, import with --system"
                ));
            }
            return Ok(());
        }
        if !is_user_name(user) || rest.is_empty() {
            return Err(Invalid::new("", "a system crontab has a user before each command"));
        }
        self.warn(match self.is_guessed && is_known_command(user) {
            true => {
                format!("`{user}` was read as a user; if it is a command, import with --no-system")
            }
            false => format!(
                "the user `{user}` is not carried over: a job runs as its worker's user. Give \
                 its jobs a `queue` whose workers run as `{user}`"
            ),
        });
        *command = rest;
        Ok(())
    }

    /// Warns of times that Duely and cron both take, and read differently.
    fn compare_with_cron(&mut self, times: &[&str], cron: &Cron) {
        let written = clip(&times.join(" "));
        if let Some(range) = wrapping_range(times) {
            self.warn(format!(
                "the range `{range}` wraps around here, while Debian's cron matches nothing for it"
            ));
        }
        let zone = self.zone.as_ref().or(self.machine_zone.as_ref());
        // Debian's cron repeats only the lines whose minute or hour starts with `*`.
        let is_fixed = !times.iter().take(2).any(|field| field.starts_with(['*', '@']));
        if is_fixed && zone.is_some_and(|zone| cron.fires_twice_in(zone)) {
            self.warn(format!(
                "when clocks go back, `{written}` fires twice in the repeated hour, and once in \
                 Debian's cron. To fire once, list the values, as in `1,2,3`"
            ));
        }
    }

    fn schedule(&mut self, times: &[&str]) -> Result<Option<Schedule>, Invalid> {
        let (written, text) = (times.join(" "), plain_times(times));
        if text != written {
            let why = "a step longer than its field matches once, and `~` is not random here";
            self.warn(format!("`{}` became `{}`: {why}", clip(&written), clip(&text)));
        }
        match Cron::parse(&text, Dialect::Unix) {
            Ok(cron) => self.compare_with_cron(times, &cron),
            Err(duely_schedule::Error::NeverFires) => {
                self.warn(format!(
                    "`{}` never fires, so its job runs on request only",
                    clip(&text)
                ));
                return Ok(None);
            }
            Err(error) => return Err(Invalid::new("", error)),
        }
        let zone =
            self.zone.as_ref().or(self.machine_zone.as_ref()).map(|zone| zone.name().to_owned());
        if zone.is_none() {
            self.warn("cron used its machine's time zone; with no --timezone, the jobs use UTC");
        }
        Ok(Some(Schedule {
            kind: Some(schedule::Kind::Cron(text)),
            timezone: zone.unwrap_or_default(),
            jitter: self.jitter,
            ..Schedule::default()
        }))
    }

    fn action(&mut self, text: &str) -> Action {
        let (mut command, input) = split_at_percent(text);
        if command.contains(r"\\") {
            let number = self.line;
            self.warn(format!(
                r"`\\` on line {number} stays two backslashes, as in cronie; Debian's cron makes it one"
            ));
        }
        if !input.is_empty() {
            let number = self.line;
            self.warn(format!(
                "as in cron, what follows `%` on line {number} is the command's input; `\\%` is \
                 a percent sign"
            ));
            let lines = input.iter().map(|line| format!("'{}'", line.replace('\'', r"'\''")));
            let lines = lines.collect::<Vec<_>>().join(" ");
            command = format!("printf '%s\\n' {lines} | (\n{}\n)", command.trim_end());
        }
        let kind =
            match self.env.get("SHELL").filter(|shell| !matches!(shell.as_str(), "" | "/bin/sh")) {
                Some(shell) => {
                    action::Kind::Exec(Exec { argv: vec![shell.clone(), "-c".into(), command] })
                }
                None => action::Kind::Shell(command),
            };
        // Cron starts a command in the home directory.
        let workdir = self.env.get("HOME").map_or("~", String::as_str).to_owned();
        Action { kind: Some(kind), env: self.env.clone(), workdir }
    }

    fn name(&mut self, command: &str) -> String {
        let file_name = Some(self.file_name).filter(|name| *name != "<stdin>");
        let mut name = format!("{}{}", self.prefix, name_for(command, file_name));
        loop {
            let wanted = self.names.entry(name.clone()).or_default();
            *wanted += 1;
            if *wanted == 1 {
                return name;
            }
            name += &format!("-{wanted}");
        }
    }
}
