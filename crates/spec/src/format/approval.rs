//! The fields of a step's `approval`.

use duely_proto::limits;
use duely_proto::v1::Approval;
use serde_json::json;

use super::record::{Field, Form, Record, field};
use super::values::{Count, Flag, Text};
use crate::error::clip;
use crate::rules::{Checked, check_size, require};

impl Record for Approval {
    const NAME: &str = "approval";
    const EXAMPLE: &str = "`{}`, or a mapping such as {count: 2, role: admin}";
    const ELSEWHERE: &[(&str, &str)] =
        &[("approvers approvals", "count"), ("message prompt", "description")];
    const FIELDS: &[Field<Self>] = &[
        field!(count: Count, "How many different people must approve. Default: 1.", check_count),
        Field {
            check: check_role,
            schema: |_| json!({"enum": ["operator", "admin"]}),
            ..field!(role: Text, "The least role that each needs. Default: operator.")
        },
        field!(not_submitter: Flag, "Whoever submitted the run cannot approve."),
        field!(description: Text, "What approvers are shown.", check_description),
    ];
}

fn check_count(field: &str, count: &u32) -> Checked {
    require!(*count <= limits::APPROVERS, field, "must be at most {}", limits::APPROVERS);
    Ok(())
}

fn check_role(approval: &Approval) -> Checked {
    let (is_known, role) = (approval.least_role().is_some(), clip(&approval.role));
    require!(is_known, "role", "`{role}` cannot approve; use `operator` or `admin`");
    Ok(())
}

fn check_description(field: &str, text: &str) -> Checked {
    check_size(field, text.len(), limits::TEXT)
}
