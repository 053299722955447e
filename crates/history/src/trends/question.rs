//! A request for trends, checked.

use duely_proto::or_default;
use duely_proto::store::WorkerServed;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{Attempt, GetTrendsRequest};

use super::cell::round_down;
use super::fact::By;
use super::intervals::TIERS;
use crate::error::{Error, Result};

const DEFAULT_WINDOW: i64 = 24 * 3600 * SECOND;
const DEFAULT_ROWS: usize = 100;
const MOST_ROWS: usize = 1_000;

/// What the leader knows of a namespace now, and the index does not.
#[derive(Clone, Debug, Default)]
pub struct Present {
    /// Unix microseconds.
    pub now: i64,
    /// The attempts that hold a slot.
    pub running: Vec<Attempt>,
    /// The workers that have not left.
    pub workers: Vec<WorkerServed>,
}

pub(crate) struct Question {
    pub(super) namespace: String,
    pub(super) by: By,
    pub(super) name: Option<String>,
    /// A multiple of `step`.
    pub(super) from: i64,
    pub(super) step: i64,
    pub(super) limit: usize,
    /// The window was longer than the retention.
    pub(super) is_cut: bool,
}

impl Question {
    pub fn new(request: GetTrendsRequest, retention: i64, now: i64) -> Result<Question> {
        let invalid = |text: &str| Err(Error::Invalid(text.into()));
        let by = match request.by.trim().to_ascii_lowercase().as_str() {
            "" | "job" => By::Job,
            "worker" => By::Worker,
            "queue" => By::Queue,
            _ => return invalid("by: use job, worker or queue"),
        };
        let asked = match request.window.micros() {
            ..0 => return invalid("window: it must not be negative"),
            0 => DEFAULT_WINDOW.min(retention),
            asked => asked,
        };
        let limit = match request.limit as usize {
            0 => DEFAULT_ROWS,
            limit @ ..=MOST_ROWS => limit,
            _ => return invalid(&format!("limit: use {MOST_ROWS} at most")),
        };
        let window = asked.min(retention);
        let step = TIERS.iter().find(|tier| window <= tier.reach).unwrap_or(&TIERS[2]).step;
        Ok(Question {
            namespace: or_default(&request.namespace).into(),
            by,
            name: Some(request.name.trim()).filter(|name| !name.is_empty()).map(String::from),
            from: round_down((now - window).max(0), step),
            step,
            limit,
            is_cut: asked > retention,
        })
    }
}
