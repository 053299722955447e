//! `steps`, and the table of steps that `show` has too.

use anyhow::{Result, anyhow};
use duely_proto::v1;

use super::lists::took;
use crate::context::{Context, List};
use crate::out::style::BOLD;
use crate::out::table::{Cell, Table, cells, fields};
use crate::out::text::{absolute, between, clip, count, neutral_lines, relative, size};
use crate::values;

const HEADINGS: [&str; 7] = ["STEP", "KIND", "STATE", "STARTED", "TOOK", "RESULT", "REMARK"];
/// How much of a result, and of a remark, a row shows. `steps RUN STEP` has all of both.
const RESULT: usize = 40;
const REMARK: usize = 120;
/// `show` lists this many of the first steps, of the last, and of the others that did not succeed.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Steps {
    /// A run's id, such as r-42
    run: String,
    /// Show only this step, with the whole of its result and its error
    #[arg(conflicts_with_all = ["state", "limit"])]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    step: Option<String>,
    /// Only steps in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = values::step_state())]
    state: Vec<v1::StepState>,
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
}

impl Steps {
    pub async fn run(self, cx: &Context) -> Result<()> {
        if let Some(name) = self.step {
            return print_one(cx, self.run, name).await;
        }
        let mut rows = all(cx, &self.run).await?.steps;
        let none = if rows.is_empty() { "The run has no steps." } else { "No steps match." };
        rows.retain(|step| self.state.is_empty() || self.state.contains(&step.state()));
        let more = self.limit != 0 && rows.len() > self.limit;
        if more {
            rows.truncate(self.limit);
        }
        cx.list(List { rows, more }, none, HEADINGS, row)
    }
}

/// Every step of a run, as one page.
pub async fn all(cx: &Context, id: &str) -> duely_client::Result<v1::ListStepsResponse> {
    let (mut steps, mut page) = (Vec::new(), String::new());
    loop {
        let request =
            v1::ListStepsRequest { id: id.into(), limit: 1000, page, ..Default::default() };
        let mut list = cx.api().list_steps(request).await?;
        steps.append(&mut list.steps);
        if list.next_page.is_empty() {
            return Ok(v1::ListStepsResponse { steps, ..list });
        }
        page = list.next_page;
    }
}

/// The steps that tell how a run stands, which in a long run are not all.
pub fn overview(id: &str, steps: &[v1::RunStep]) -> String {
    if steps.len() <= 3 * SHOWN {
        return Table::new(HEADINGS, steps.iter().map(row)).to_string();
    }
    let (first, rest) = steps.split_at(SHOWN);
    let (middle, last) = rest.split_at(rest.len() - SHOWN);
    let notable = middle.iter().filter(|step| step.state() != v1::StepState::Succeeded).take(SHOWN);
    let shown: Vec<_> = first.iter().chain(notable).chain(last).map(row).collect();
    let (hidden, all) = (steps.len() - shown.len(), steps.len());
    let table = Table::new(HEADINGS, shown);
    format!(
        "{table}{hidden} of {all} steps are left out; `duely steps {id} --limit 0` lists all.\n"
    )
}

fn row(step: &v1::RunStep) -> [Cell; 7] {
    let result = match step.result_size {
        0 => clip(&step.result, RESULT),
        bytes => format!("({})", size(bytes)),
    };
    let (kind, state) = (step.kind().word(), Cell::word(step.state().word()));
    let remark = clip(&remark(step), REMARK);
    cells![&step.name, kind, state, relative(step.started), duration(step), result, remark]
}

fn duration(step: &v1::RunStep) -> String {
    let measure = if step.state().is_final() { between } else { took };
    measure(step.started, step.ended)
}

fn remark(step: &v1::RunStep) -> String {
    let is_waiting = step.state() == v1::StepState::Waiting;
    let until = match step.kind() {
        v1::StepKind::Sleep => "ends",
        v1::StepKind::Code | v1::StepKind::Task => "goes on",
        _ => "times out",
    };
    let waits_for = Some(&step.waits_for).filter(|words| is_waiting && !words.is_empty());
    let names_child = waits_for.is_some_and(|words| words.contains(&step.child));
    let remarks = [
        step.undoes.then(|| "after the cancel".to_owned()),
        (!step.child.is_empty() && !names_child).then(|| format!("run {}", step.child)),
        waits_for.map(|words| format!("waits for {words}")),
        step.until.filter(|_| is_waiting).map(|at| format!("{until} {}", relative(Some(at)))),
        (step.tries > 1).then(|| format!("{} tries", step.tries)),
        (!step.error.is_empty()).then(|| step.error.clone()),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// Such as `2 admins, not the submitter`.
pub fn approvers(approval: &v1::Approval) -> String {
    let role = if approval.least_role() == Some(v1::Role::Admin) { "admin" } else { "operator" };
    let except = if approval.not_submitter { ", not the submitter" } else { "" };
    count(approval.approvers(), role) + except
}

async fn print_one(cx: &Context, id: String, name: String) -> Result<()> {
    let request = v1::ListStepsRequest { id: id.clone(), name: name.clone(), ..Default::default() };
    let step = cx.api().list_steps(request).await?.steps.pop();
    let step = step.ok_or_else(|| anyhow!("run {id} has no step {name:?}"))?;
    cx.print(&step, || details(&step))
}

fn details(step: &v1::RunStep) -> String {
    let approval = step.approval.as_ref();
    let facts = [
        ("Step", Cell::styled(BOLD, &step.name)),
        ("Kind", step.kind().word().into()),
        ("State", Cell::word(step.state().word())),
        ("Waits for", (&step.waits_for).into()),
        ("Until", absolute(step.until).into()),
        ("Child", (&step.child).into()),
        ("Started", absolute(step.started).into()),
        ("Ended", absolute(step.ended).into()),
        ("Took", duration(step).into()),
        ("Tries", if step.tries > 0 { step.tries.into() } else { "".into() }),
        ("Needs", approval.map(approvers).unwrap_or_default().into()),
        ("About", approval.map_or("", |approval| &approval.description).into()),
    ];
    let decisions = step.decisions.iter().map(|decision| {
        let v1::Decision { actor, approved, note, time } = decision;
        let note = if note.is_empty() { String::new() } else { format!(": {note}") };
        let label = if *approved { "Approved" } else { "Rejected" };
        (label, format!("by {actor}, {}{note}", relative(*time)).into())
    });
    let mut text = fields(facts.into_iter().chain(decisions)).to_string();
    for (heading, body) in [("Error", &step.error), ("Result", &step.result)] {
        if !body.is_empty() {
            let heading = Table::bare([[Cell::styled(BOLD, heading)]]);
            text += &format!("\n{heading}{}\n", neutral_lines(body.trim_end()));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(number: usize, state: v1::StepState) -> v1::RunStep {
        v1::RunStep { name: format!("s{number}"), state: state.into(), ..Default::default() }
    }

    #[test]
    fn a_long_run_shows_both_ends_and_what_did_not_succeed() {
        let mut steps = Vec::from_iter((0..10_000).map(|n| step(n, v1::StepState::Succeeded)));
        steps[5000] = step(5000, v1::StepState::Failed);
        let text = overview("r-1", &steps);
        let names: Vec<_> = text.lines().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!((names.len(), &names[20..23]), (43, &["s19", "s5000", "s9980"][..]));
        assert!(text.contains("9959 of 10000 steps are left out; `duely steps r-1"), "{text}");
    }

    #[test]
    fn no_text_of_a_step_reaches_the_terminal_as_an_escape() {
        let text = || "a\x1b[2J\u{9b}".to_owned();
        let step = v1::RunStep {
            name: text(),
            result: text(),
            error: text(),
            waits_for: text(),
            approval: Some(v1::Approval { description: text(), ..Default::default() }),
            decisions: vec![v1::Decision { actor: text(), note: text(), ..Default::default() }],
            ..step(0, v1::StepState::Waiting)
        };
        let printed = details(&step) + &overview("r-1", &[step]);
        assert!(!printed.contains("\x1b[2J") && !printed.contains('\u{9b}'), "{printed}");
        assert_eq!(printed.matches(r"a\u{1b}[2J").count(), 11);
    }
}
