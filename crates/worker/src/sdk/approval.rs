//! What a step asks of approvers, and who has approved.

use duely_proto::v1;
use serde::{Deserialize, Serialize};

use super::Failure;
use super::steps::decode;

/// Who must approve a step. The default is one operator.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Approval(pub(super) v1::Approval);

impl Approval {
    /// One operator.
    pub fn new() -> Approval {
        Approval::default()
    }

    /// How many different people.
    pub fn count(mut self, count: u32) -> Approval {
        self.0.count = count;
        self
    }

    /// The least role that each needs: `operator` or `admin`.
    pub fn role(mut self, role: impl Into<String>) -> Approval {
        self.0.role = role.into();
        self
    }

    /// Whoever submitted the run cannot be one of them.
    pub fn not_submitter(mut self) -> Approval {
        self.0.not_submitter = true;
        self
    }

    /// What approvers are shown.
    pub fn description(mut self, description: impl Into<String>) -> Approval {
        self.0.description = description.into();
        self
    }
}

/// Someone who has approved a step.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Approver {
    /// The name that the audit log has.
    pub by: String,
    /// Empty if they left none.
    #[serde(default)]
    pub note: String,
}

/// Reads the value of an approval.
pub(super) fn approvers(step: &str, json: &str) -> Result<Vec<Approver>, Failure> {
    #[derive(Deserialize)]
    struct Approved {
        approvals: Vec<Approver>,
    }
    decode::<Approved>(step, json).map(|approved| approved.approvals)
}
