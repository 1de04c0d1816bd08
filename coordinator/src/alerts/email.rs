//! Sends an alert by SMTP, as one plain-text message to all of a channel's addresses.

use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::{self, authentication::Credentials};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use rowcall_common::config::{EmailChannel, EmailTls, at_line};
use rowcall_common::{Code, Result};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::policy::TIMEOUT;
use super::{Failure, Notice};
use crate::config::read_secret;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub(super) fn check(channel: &EmailChannel) -> Result<()> {
    let checked = channel.to.iter().chain([&channel.from]).try_for_each(|address| mailbox(address).map(drop));
    checked.map_err(|error| at_line(channel.line, error))
}

fn mailbox(address: &str) -> Result<Mailbox> {
    let fix = "write each address under from and to as ops@example.com or \"Name <ops@example.com>\"";
    address.parse().map_err(|_| Code::Invalid.error(fix))
}

pub(super) async fn send(channel: &EmailChannel, notice: &Notice) -> Result<(), Failure> {
    let transport = match channel.tls {
        EmailTls::Starttls => Transport::starttls_relay(&channel.host).map_err(refused)?,
        EmailTls::Implicit => Transport::relay(&channel.host).map_err(refused)?,
        EmailTls::None => Transport::builder_dangerous(&channel.host),
    };
    let mut transport = transport.port(channel.port);
    if let Some((user, password)) = &channel.login {
        transport =
            transport.credentials(Credentials::new(user.clone(), read_secret(password)?.expose_secret().into()));
    }
    let transport: Transport = transport.build();
    let sending = tokio::time::timeout(TIMEOUT, transport.send(message(channel, notice)?));
    sending.await.map_err(|_| Failure::silence())?.map(drop).map_err(refused)
}

fn message(channel: &EmailChannel, notice: &Notice) -> Result<Message> {
    let from = mailbox(&channel.from)?;
    // Mail systems drop a message whose id they have seen, so one for other addresses needs another.
    let audience = hex::encode(&Sha256::digest(channel.to.join(","))[..4]);
    let id = format!("<{}.{audience}.rowcall@{}>", notice.id(), from.email.domain());
    let mut message = Message::builder().from(from).subject(&notice.title).message_id(Some(id));
    for address in &channel.to {
        message = message.to(mailbox(address)?);
    }
    let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
    let message = message.raw_header(automatic).header(ContentType::TEXT_PLAIN).body(notice.text());
    message.map_err(|error| Code::Invalid.error(format!("cannot write the message: {error}")))
}

/// A refusal is given by its code alone, since its words may echo the login.
fn refused(error: smtp::Error) -> Failure {
    let Some(code) = error.status().map(|code| code.to_string()) else {
        if error.is_response() {
            return Failure::doubtful("the mail server's answer is not SMTP; check the port and tls");
        }
        if error.is_client() {
            return Failure::lasting(format!("the mail server cannot be used: {error}; check the port and tls"));
        }
        return Failure::passing(format!("cannot reach the mail server: {error}"), None);
    };
    let said = format!("the mail server answered {code}");
    match &*code {
        _ if error.is_transient() => Failure::passing(said, None),
        "530" | "534" | "535" | "538" => Failure::lasting(format!("{said}; check the user, the password and tls")),
        _ => Failure::lasting(format!("{said}; check the addresses under from and to")),
    }
}
