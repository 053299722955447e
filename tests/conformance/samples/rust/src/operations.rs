//! The operations that the handler `script` takes.

use std::collections::BTreeMap;

use duely_worker::Approval;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Operation {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(default)]
    pub length: bool,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Kind {
    Step(Step),
    Sleep {
        name: String,
        #[serde(default)]
        ms: u64,
        until_ms: Option<u64>,
    },
    Wait {
        name: String,
        timeout_ms: Option<u64>,
    },
    Approval {
        name: String,
        approval: Rule,
        timeout_ms: Option<u64>,
    },
    Call(Call),
    Start(Call),
    Result {
        name: String,
    },
    Many {
        name: String,
        job: String,
        inputs: Vec<Value>,
    },
    First {
        name: String,
        #[serde(default)]
        signals: Vec<String>,
        #[serde(default)]
        children: Vec<String>,
        approval: Option<Rule>,
        timeout_ms: Option<u64>,
    },
    All {
        branches: Vec<Vec<Operation>>,
    },
    Try {
        ops: Vec<Operation>,
        #[serde(default)]
        catch: Vec<Operation>,
    },
    Swallow {
        ops: Vec<Operation>,
    },
    Gate {
        gate: String,
    },
    Fail {
        message: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub name: String,
    pub value: Value,
    pub bytes: Option<usize>,
    pub gate: Option<String>,
    pub fail: Option<usize>,
    pub permanent: bool,
    pub retry: Option<StepRetry>,
    pub inner: Option<Box<Operation>>,
}

#[derive(Deserialize)]
pub struct StepRetry {
    pub attempts: u32,
    pub backoff_ms: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    pub name: String,
    pub job: String,
    pub input: Value,
    pub bytes: Option<usize>,
    pub params: BTreeMap<String, String>,
    pub key: String,
    pub timeout_ms: Option<u64>,
    pub detached: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    count: u32,
    role: String,
    not_submitter: bool,
    description: String,
}

impl Rule {
    pub fn rule(&self) -> Approval {
        let rule =
            Approval::new().count(self.count).role(&self.role).description(&self.description);
        if self.not_submitter { rule.not_submitter() } else { rule }
    }
}

/// A string of this many `x`, or else the value.
pub fn text_or(bytes: Option<usize>, value: &Value) -> Value {
    bytes.map_or_else(|| value.clone(), |bytes| "x".repeat(bytes).into())
}
