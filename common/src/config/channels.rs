//! The `channels` section. The comments on its written fields are the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{Hook, SecretSource, at_line, hook, secret};
use crate::spec::is_label;
use crate::{Code, Result};

const LONGEST_KEYWORD: usize = 100;

/// Where alerts go.
#[derive(Clone, Debug, PartialEq)]
pub enum Channel {
    Web(WebChannel),
    Email(EmailChannel),
    Command(Hook),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Feishu,
    DingTalk,
    Slack,
    Webhook,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WebChannel {
    pub service: Service,
    pub url: SecretSource,
    /// Signs each attempt.
    pub secret: Option<SecretSource>,
    pub token: Option<SecretSource>,
    pub keyword: Option<String>,
}

/// Its addresses are not yet known to be valid.
#[derive(Clone, Debug, PartialEq)]
pub struct EmailChannel {
    pub line: u64,
    pub host: String,
    pub port: u16,
    pub tls: EmailTls,
    pub login: Option<(String, SecretSource)>,
    pub from: String,
    pub to: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EmailTls {
    /// A server that does not offer it is refused.
    #[default]
    Starttls,
    /// From the first byte.
    Implicit,
    /// Plain text.
    None,
}

pub(super) type Section = BTreeMap<String, Spanned<Written>>;

/// The one key, beside `timeout`, says what kind of channel it is.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Channel")]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    feishu: Option<Robot>,
    dingtalk: Option<Robot>,
    slack: Option<Slack>,
    webhook: Option<Webhook>,
    email: Option<Email>,
    /// A program and its arguments, which no shell reads. It gets the report on standard input.
    command: Option<Vec<String>>,
    /// For the command. Default: 30s.
    timeout: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Robot {
    url: secret::Written,
    /// If the robot checks signatures.
    secret: Option<secret::Written>,
    /// If the robot demands one. It starts every message.
    keyword: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Slack {
    url: secret::Written,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Webhook {
    url: secret::Written,
    /// Signs each request, in X-Rowcall-Signature.
    secret: Option<secret::Written>,
    /// Sent as a bearer token.
    token: Option<secret::Written>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Email {
    /// The SMTP server.
    host: String,
    /// Default: 587 for starttls, 465 for implicit, 25 for none.
    port: Option<u32>,
    #[serde(default)]
    #[schemars(!default)]
    tls: EmailTls,
    user: Option<String>,
    password: Option<secret::Written>,
    from: String,
    to: Vec<String>,
}

pub(super) fn validate(section: Section, folder: &Path) -> Result<BTreeMap<String, Channel>> {
    let channel = |(name, written): (String, Spanned<Written>)| {
        let line = written.referenced.line();
        if !is_label(&name) {
            return Err(at_line(line, Code::Invalid.error("a channel's name may hold only letters, digits, _ and -")));
        }
        Ok((name, written.value.validate(line, folder).map_err(|error| at_line(line, error))?))
    };
    section.into_iter().map(channel).collect()
}

impl Written {
    fn validate(self, line: u64, folder: &Path) -> Result<Channel> {
        let Self { feishu, dingtalk, slack, webhook, email, command, timeout } = self;
        if timeout.is_some() && command.is_none() {
            return Err(Code::Invalid.error("timeout applies only to a command; remove it"));
        }
        let web = |service, Webhook { url, secret, token }, keyword: Option<String>| {
            if keyword.as_ref().is_some_and(|keyword| keyword.chars().count() > LONGEST_KEYWORD) {
                return Err(Code::Invalid.error(format!("a keyword is at most {LONGEST_KEYWORD} characters long")));
            }
            let [secret, token] = [secret, token].map(|it| it.map(|it| it.validate(folder)).transpose());
            Ok(Channel::Web(WebChannel {
                service,
                url: url.validate(folder)?,
                secret: secret?,
                token: token?,
                keyword,
            }))
        };
        let robot =
            |service, Robot { url, secret, keyword }| web(service, Webhook { url, secret, token: None }, keyword);
        let kinds = [
            feishu.map(|feishu| robot(Service::Feishu, feishu)),
            dingtalk.map(|dingtalk| robot(Service::DingTalk, dingtalk)),
            slack.map(|Slack { url }| web(Service::Slack, Webhook { url, secret: None, token: None }, None)),
            webhook.map(|webhook| web(Service::Webhook, webhook, None)),
            email.map(|email| email.validate(line, folder).map(Channel::Email)),
            command.map(|command| hook::Written { command, timeout }.validate(folder).map(Channel::Command)),
        ];
        let mut kinds = kinds.into_iter().flatten();
        match (kinds.next(), kinds.next()) {
            (Some(channel), None) => channel,
            _ => Err(Code::Invalid.error("give a channel one of feishu, dingtalk, slack, webhook, email and command")),
        }
    }
}

impl Email {
    fn validate(self, line: u64, folder: &Path) -> Result<EmailChannel> {
        let Self { host, port, tls, user, password, from, to } = self;
        let invalid = |fix: &str| Err(Code::Invalid.error(fix));
        let address = host.parse::<IpAddr>().ok();
        if address.is_none() && !host.trim_end_matches('.').split('.').all(is_label) {
            return invalid("write only the server's name as host, and its port as port");
        }
        let usual_port = match tls {
            EmailTls::Starttls => 587,
            EmailTls::Implicit => 465,
            EmailTls::None => 25,
        };
        let Ok(port @ 1..) = u16::try_from(port.unwrap_or(usual_port)) else {
            return invalid("a port is a number from 1 to 65535");
        };
        let is_local = host.eq_ignore_ascii_case("localhost") || address.is_some_and(|address| address.is_loopback());
        let login = match (user, password) {
            (None, None) => None,
            (Some(_), Some(_)) if tls == EmailTls::None && !is_local => {
                return invalid("the password would travel unencrypted; write tls: starttls or tls: implicit");
            }
            (Some(user), Some(password)) => Some((user, password.validate(folder)?)),
            _ => return invalid("give both user and password, or neither"),
        };
        if to.is_empty() {
            return invalid("the list under to is empty; name at least one");
        }
        Ok(EmailChannel { line, host, port, tls, login, from, to })
    }
}
