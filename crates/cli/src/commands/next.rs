//! `next`: an expression's fire times, from the code that fires jobs.

use anyhow::{Result, anyhow};
use duely_proto::v1::{self, schedule::Kind};
use duely_schedule::Zone;
use duely_spec::{Timetable, format_time};

use crate::global::Format;
use crate::out::table::{Table, cells};
use crate::out::text::{instant, now, relative};
use crate::usage::Usage;
use crate::{out, values};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("expression").required(true))]
pub struct Next {
    /// 5 fields, or 6 with seconds first, or a macro such as @daily
    #[arg(long, value_name = "EXPR", group = "expression", allow_hyphen_values = true)]
    cron: Option<String>,
    /// 6 or 7 fields, as Quartz has them
    #[arg(long, value_name = "EXPR", group = "expression", allow_hyphen_values = true)]
    quartz: Option<String>,
    /// 6 fields or a macro, as Spring's @Scheduled has them
    #[arg(long, value_name = "EXPR", group = "expression", allow_hyphen_values = true)]
    spring: Option<String>,
    /// An IANA name, such as Asia/Shanghai
    #[arg(long, visible_alias = "tz", value_name = "TZ", default_value = "UTC")]
    timezone: String,
    /// Start strictly after this time; one with no offset is in --timezone
    #[arg(long, value_name = "TIME", default_value = "now")]
    after: String,
    /// How many times to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100_000))]
    count: u32,
}

impl Next {
    pub fn run(self, format: Format) -> Result<()> {
        let zone = Zone::named(&self.timezone)?;
        let after = (values::time_in(&self.after, &zone))
            .map_err(|cause| Usage(format!("--after: {cause}")))?;
        let kind = self.cron.map(Kind::Cron).or(self.quartz.map(Kind::Quartz));
        let kind = kind.or(self.spring.map(Kind::Spring));
        let schedule = v1::Schedule { kind, timezone: self.timezone, ..Default::default() };
        let timetable = Timetable::new(&schedule, now(), None).map_err(|bad| anyhow!(bad.cause))?;
        if let Some(warning) = duely_spec::warnings::of_expression(&schedule) {
            out::warning(warning.cause);
        }
        let times =
            std::iter::successors(timetable.next_after(after), |&at| timetable.next_after(at));
        let times: Vec<i64> = times.take(self.count as usize).collect();
        if format == Format::Json {
            return out::json::print(&Vec::from_iter(times.into_iter().map(out::json::time)));
        }

        let mut text = format!("Fires {}.\n", duely_spec::describe(&schedule));
        let rows = times.iter().map(|&at| {
            let local = instant(at).to_zoned_datetime(zone.time_zone().clone());
            let when = relative(Some(duely_proto::time::timestamp(at)));
            cells![format_time(at), local.strftime("%a %Y-%m-%d %H:%M:%S %Z"), when]
        });
        if !times.is_empty() {
            text += &format!("\n{}", Table::new(["UTC", "LOCAL", ""], rows));
        }
        if times.len() < self.count as usize {
            let last = format_time(times.last().copied().unwrap_or(after));
            text += &format!("It does not fire after {last}.\n");
        }
        out::print(text)
    }
}
