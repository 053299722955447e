//! `approve`, `reject` and `approvals`.

use anyhow::Result;
use duely_proto::v1;

use super::pages::pages;
use super::steps::approvers;
use crate::context::Context;
use crate::out::table::cells;
use crate::out::text::{clip, neutral, relative};

/// How much of a description the list shows; `steps RUN STEP` has all of it.
const DESCRIPTION: usize = 100;

#[derive(clap::Args)]
pub struct Decide {
    /// A run's id, such as r-42
    run: String,
    /// Which step, if several of the run's wait for approval
    #[arg(long)]
    step: Option<String>,
    /// Why; kept with the step, and in the audit trail
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Decide {
    pub async fn approve(self, cx: &Context) -> Result<()> {
        let step = cx.api().approve_step(self.request()).await?;
        self.report(cx, &step)
    }

    pub async fn reject(self, cx: &Context) -> Result<()> {
        let step = cx.api().reject_step(self.request()).await?;
        self.report(cx, &step)
    }

    fn request(&self) -> v1::DecideRequest {
        v1::DecideRequest {
            id: self.run.clone(),
            step: self.step.clone().unwrap_or_default(),
            note: self.note.clone().unwrap_or_default(),
            ..Default::default()
        }
    }

    fn report(&self, cx: &Context, step: &v1::RunStep) -> Result<()> {
        let standing = match step.state() {
            v1::StepState::Waiting => {
                let needed = step.approval.as_ref().map_or(1, v1::Approval::approvers);
                format!("has {} of {needed} approvals", step.decisions.len())
            }
            _ if step.decisions.iter().any(|decision| !decision.approved) => "is rejected".into(),
            _ => "is approved".into(),
        };
        cx.print(step, || {
            neutral(&format!("Step {} of run {} {standing}.", step.name, self.run)) + "\n"
        })
    }
}

#[derive(clap::Args)]
pub struct Approvals {
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Approvals {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let approvals = pages(self.limit, async |limit, page| {
            let request = v1::ListApprovalsRequest { limit, page, ..Default::default() };
            cx.api().list_approvals(request).await.map(|list| (list.approvals, list.next_page))
        });
        let headings = [
            "RUN",
            "JOB",
            "STEP",
            "SUBMITTER",
            "SINCE",
            "TIMEOUT",
            "NEEDS",
            "APPROVED BY",
            "ABOUT",
        ];
        cx.list(approvals.await?, "Nothing waits for approval.", headings, |pending| {
            let step = pending.step.clone().unwrap_or_default();
            let approval = step.approval.unwrap_or_default();
            let so_far: Vec<_> =
                step.decisions.into_iter().map(|decision| decision.actor).collect();
            cells![
                &pending.run,
                &pending.job,
                step.name,
                &pending.submitter,
                relative(step.started),
                relative(step.until),
                approvers(&approval),
                so_far.join(", "),
                clip(&approval.description, DESCRIPTION),
            ]
        })
    }
}
