//! Which runs are worth a message, and what became of one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::Grade;

/// When a channel hears of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// It found something wrong, even if it did not check everything.
    Difference,
    /// It left something unchecked, or did not start.
    Error,
    /// It was good, and the one before was not.
    Recovery,
    Always,
}

/// What the end of a run means, given the run before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Success,
    Recovery,
    Difference,
    Error,
}

impl Event {
    pub fn of(grade: Grade, before: Option<Grade>) -> Self {
        match (grade, before) {
            (Grade::Good, None | Some(Grade::Good)) => Self::Success,
            (Grade::Good, Some(_)) => Self::Recovery,
            (Grade::Bad, _) => Self::Difference,
            (Grade::Unchecked, _) => Self::Error,
        }
    }
}

impl Trigger {
    pub fn fires(self, event: Event, found_differences: bool) -> bool {
        match self {
            Self::Difference => event == Event::Difference || (event == Event::Error && found_differences),
            Self::Error => event == Event::Error,
            Self::Recovery => event == Event::Recovery,
            Self::Always => true,
        }
    }
}

/// One run's message to one channel.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Delivery {
    pub job: String,
    pub run: u64,
    pub channel: String,
    pub state: DeliveryState,
    pub attempts: u64,
    pub last_attempt: Option<Timestamp>,
    /// The earliest time, while it is pending.
    pub next_attempt: Option<Timestamp>,
    /// Why the latest attempt failed. It holds no secret.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    /// It will not be tried again.
    Failed,
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}
