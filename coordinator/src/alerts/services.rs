//! What each web service is sent, and what its answer means.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::StatusCode;
use rowcall_common::config::{Service, WebChannel};
use serde_json::{Value, json};
use sha2::Sha256;

use super::{Failure, Notice};

/// Feishu's and DingTalk's limit.
const MOST_ROBOT_BYTES: usize = 20_000;
/// Slack advises as many characters.
const MOST_SLACK_BYTES: usize = 4000;

#[derive(Default)]
pub(super) struct Request {
    pub query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

/// A signature expires, so every attempt makes its own request.
pub(super) fn request(channel: &WebChannel, secret: Option<&str>, notice: &Notice, now: Timestamp) -> Request {
    let keyword = channel.keyword.as_ref().map(|keyword| format!("{keyword} ")).unwrap_or_default();
    let (seconds, milliseconds) = (now.as_second().to_string(), now.as_millisecond().to_string());
    let mut request = Request::default();
    match channel.service {
        Service::Feishu => {
            request.body = notice.fitted(MOST_ROBOT_BYTES, |text| {
                // Feishu has no escape for `<at …>` and its other tags.
                let text = keyword.clone() + &text.replace('<', "＜").replace("](", "] (");
                let mut body = json!({"msg_type": "text", "content": {"text": text}});
                if let Some(secret) = secret {
                    body["timestamp"] = json!(seconds);
                    body["sign"] = json!(BASE64.encode(hmac(&format!("{seconds}\n{secret}"), "")));
                }
                body.to_string()
            });
        }
        Service::DingTalk => {
            let body = |text: &str| json!({"msgtype": "text", "text": {"content": keyword.clone() + text}}).to_string();
            request.body = notice.fitted(MOST_ROBOT_BYTES, body);
            if let Some(secret) = secret {
                let sign = BASE64.encode(hmac(secret, &format!("{milliseconds}\n{secret}")));
                request.query = vec![("timestamp", milliseconds), ("sign", sign)];
            }
        }
        Service::Slack => {
            request.body = notice.fitted(MOST_SLACK_BYTES, |text| {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false}).to_string()
            });
        }
        Service::Webhook => {
            request.body = notice.document();
            request.headers.push(("x-rowcall-alert", notice.id()));
            if let Some(secret) = secret {
                let signature = hex::encode(hmac(secret, &format!("{seconds}.{}", request.body)));
                request.headers.push(("x-rowcall-signature", format!("sha256={signature}")));
                request.headers.push(("x-rowcall-timestamp", seconds));
            }
        }
    }
    request
}

fn hmac(key: &str, message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}

/// Feishu and DingTalk can answer 200 to a message that they refuse, so only their own code proves delivery.
pub(super) fn judge(service: Service, Answer { status, retry_after, body }: &Answer) -> Result<(), Failure> {
    let field = |name| serde_json::from_slice::<Value>(body).ok()?.get(name)?.as_i64();
    let (name, code) = match service {
        Service::Feishu => ("Feishu", field("code")),
        Service::DingTalk => ("DingTalk", field("errcode")),
        Service::Slack => ("Slack", (body.trim_ascii() == b"ok").then_some(0)),
        Service::Webhook => ("the webhook", Some(0)),
    };
    let is_busy = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    let (said, (passes, meaning)) = match code {
        Some(0) if status.is_success() => return Ok(()),
        Some(0) | None => (format!("HTTP {}", status.as_u16()), (is_busy, status_meaning(*status))),
        Some(code) => (format!("code {code}"), code_meaning(service, code).unwrap_or((is_busy, "see its manual"))),
    };
    let message = format!("{name} answered {said}: {meaning}");
    Err(if passes { Failure::passing(message, *retry_after) } else { Failure::lasting(message) })
}

fn status_meaning(status: StatusCode) -> &'static str {
    match status.as_u16() {
        200..=299 => "it did not confirm the message; check that the URL is this service's",
        300..=399 => "a redirect is not followed; give the URL that it leads to",
        401 | 403 => "it refuses the sender; check the URL and the secrets",
        404 | 410 => "the hook or its channel is gone; check the URL",
        429 => "too many messages",
        408 | 500.. => "it is out of order",
        _ => "it refuses the message",
    }
}

/// Whether it passes, and what it means.
fn code_meaning(service: Service, code: i64) -> Option<(bool, &'static str)> {
    Some(match (service, code) {
        (Service::Feishu, 11232) | (Service::DingTalk, 410100 | 130101) => (true, "too many messages"),
        (Service::DingTalk, -1) => (true, "it is busy"),
        (Service::Feishu, 19021) => (false, "the signature is refused; check the secret and this machine's clock"),
        (Service::Feishu, 19022) => (false, "this machine's address is not among those that the robot allows"),
        (Service::Feishu, 19024) => (false, "the robot demands a keyword; set the channel's keyword"),
        (Service::Feishu, 9499) => (false, "it refuses the message; check the URL"),
        (Service::DingTalk, 310000) => (false, "check the secret, the keyword and the addresses that the robot allows"),
        (Service::DingTalk, 400101) => (false, "there is no such robot; check the URL"),
        (Service::DingTalk, 460101) => (false, "the message is too long"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use rowcall_common::config::SecretSource;

    use super::*;

    fn sent(service: Service, findings: &[String]) -> Request {
        let url = SecretSource::Variable("URL".into());
        let channel = WebChannel { service, url, secret: None, token: None, keyword: None };
        request(&channel, Some("SECtest"), &Notice::sample(findings), Timestamp::from_second(1_700_000_000).unwrap())
    }

    #[test]
    fn signatures_match_the_known_vectors() {
        let feishu: Value = serde_json::from_str(&sent(Service::Feishu, &[]).body).unwrap();
        assert_eq!(feishu["timestamp"], "1700000000");
        assert_eq!(feishu["sign"], "G7XpBpG8NgG02fJOAhX6FRAObIljmFoxVReo8I62pEk=");
        assert_eq!(
            sent(Service::DingTalk, &[]).query,
            [("timestamp", "1700000000000".into()), ("sign", "aZLLrriXgn05YbwaGR7knYsLeJADjr9NwLaNNKpxh4g=".into())]
        );
    }

    #[test]
    fn a_long_alert_drops_findings_to_fit_and_says_how_many() {
        let findings = vec!["订单&\"".repeat(1000).replace('"', "𠀀"); 500];
        for (service, limit) in [(Service::Feishu, 20_000), (Service::DingTalk, 20_000), (Service::Slack, 4000)] {
            let body = sent(service, &findings).body;
            let shown = body.matches('…').count();
            assert!(body.len() <= limit && (1..30).contains(&shown), "{service:?}: {} bytes, {shown}", body.len());
            assert!(body.contains(&format!("and {} more", 500 - shown)) && body.contains("job report 0123456789ab"));
        }
    }
}
