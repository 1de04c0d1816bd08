//! How often a channel may be sent to, and when a failed message is tried again.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::Error;
use rowcall_common::config::{Channel, Service};

use crate::store::{Fate, GIVE_UP_AFTER};

/// For one exchange with a server.
pub(super) const TIMEOUT: Duration = Duration::from_secs(20);
/// As long as DingTalk blocks a robot.
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
const DOUBTFUL_ATTEMPTS: u64 = 4;

/// Its message holds no secret, and so none of a server's words, which may echo the URL.
#[derive(Debug)]
pub(super) struct Failure {
    message: String,
    outlook: Outlook,
}

#[derive(Debug)]
enum Outlook {
    Lasting,
    /// Not known to pass, so it must not hold up the channel for long.
    Doubtful,
    Passing {
        wait: Duration,
    },
}

impl Failure {
    pub(super) fn lasting(message: impl Display) -> Self {
        Self { message: message.to_string(), outlook: Outlook::Lasting }
    }

    pub(super) fn doubtful(message: impl Display) -> Self {
        Self { message: message.to_string(), outlook: Outlook::Doubtful }
    }

    /// `wait` is what the server asked for.
    pub(super) fn passing(message: impl Display, wait: Option<Duration>) -> Self {
        Self { message: message.to_string(), outlook: Outlook::Passing { wait: wait.unwrap_or_default() } }
    }

    pub(super) fn silence() -> Self {
        Self::passing(format!("no answer within {TIMEOUT:?}"), None)
    }
}

/// A secret that cannot be read, or an address that is wrong.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::lasting(error)
    }
}

/// How long to wait, so as to stay under the service's rate.
pub(super) fn pause(channel: &Channel, last_tried: Option<Timestamp>, now: Timestamp) -> Duration {
    let (Channel::Web(channel), Some(last_tried)) = (channel, last_tried) else { return Duration::ZERO };
    let gap = Duration::from_millis(match channel.service {
        Service::Feishu => 650,
        Service::DingTalk => 3100,
        Service::Slack => 1050,
        Service::Webhook => 0,
    });
    gap.saturating_sub(now.duration_since(last_tried).try_into().unwrap_or_default())
}

pub(super) fn fate(sent: Result<(), Failure>, attempts: u64, queued: Timestamp, now: Timestamp) -> Fate {
    let Err(Failure { message: error, outlook }) = sent else { return Fate::Delivered };
    let asked = match outlook {
        Outlook::Passing { wait } => wait.min(GIVE_UP_AFTER),
        Outlook::Doubtful if attempts < DOUBTFUL_ATTEMPTS => Duration::ZERO,
        Outlook::Doubtful | Outlook::Lasting => return Fate::Failed { error },
    };
    if Duration::try_from(now.duration_since(queued)).is_ok_and(|age| age >= GIVE_UP_AFTER) {
        return Fate::Failed { error: format!("gave up after {} hours: {error}", GIVE_UP_AFTER.as_secs() / 3600) };
    }
    let backoff = Duration::from_secs(1 << (attempts.clamp(1, 16) - 1)).min(LONGEST_BACKOFF);
    Fate::Retry { error, due: now.checked_add(backoff.max(asked)).unwrap_or(now) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds between the attempts at a message that never arrives.
    fn waits(failure: impl Fn() -> Failure) -> Vec<i64> {
        let (queued, mut now, mut waits) = (Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH, Vec::new());
        while let Fate::Retry { due, .. } = fate(Err(failure()), waits.len() as u64 + 1, queued, now) {
            waits.push(due.duration_since(now).as_secs());
            now = due;
        }
        waits
    }

    #[test]
    fn waits_double_up_to_ten_minutes_and_end_after_a_day() {
        let passing = waits(Failure::silence);
        assert_eq!(passing[..12], [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
        assert!((86_400..87_000).contains(&passing.iter().sum::<i64>()));
        assert_eq!(waits(|| Failure::passing("", Some(Duration::from_secs(5))))[..4], [5, 5, 5, 8]);
        assert_eq!(waits(|| Failure::passing("", Some(Duration::MAX))), [86_400]);
        assert_eq!(waits(|| Failure::doubtful("")), [1, 2, 4]);
        assert!(waits(|| Failure::lasting("")).is_empty());
    }
}
