//! Posts an alert over HTTP. The URL is a secret, so no error shows any of it.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use rowcall_common::config::WebChannel;
use rowcall_proto::root_cause;
use secrecy::ExposeSecret;

use super::policy::TIMEOUT;
use super::services::{self, Answer};
use super::{Failure, Notice};
use crate::config::read_secret;

const MOST_ANSWER_BYTES: usize = 64 << 10;

pub(super) async fn send(channel: &WebChannel, notice: &Notice) -> Result<(), Failure> {
    let url = Url::parse(read_secret(&channel.url)?.expose_secret()).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Failure::lasting("the channel's url holds no URL; give the whole of it, from https://"))?;
    let secret = channel.secret.as_ref().map(read_secret).transpose()?;
    let secret = secret.as_ref().map(|secret| secret.expose_secret());
    let request = services::request(channel, secret, notice, Timestamp::now());
    for (name, value) in &request.query {
        url.query_pairs_mut().append_pair(name, value);
    }
    let failed = |error| unanswered(error, &url);

    let mut post = client(&url).map_err(failed)?.post(url.clone());
    for (name, value) in request.headers {
        post = post.header(name, value);
    }
    if let Some(token) = &channel.token {
        post = post.bearer_auth(read_secret(token)?.expose_secret());
    }
    let post = post.header(CONTENT_TYPE, "application/json; charset=utf-8").body(request.body);
    let answer = read(post.send().await.map_err(failed)?).await.map_err(failed)?;
    services::judge(channel.service, &answer)
}

fn client(url: &Url) -> reqwest::Result<Client> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider in this build")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if an earlier call has installed it.
    let _ = provider.install_default();
    // A redirect would carry the message and its signature to a place that nobody named.
    let builder = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT);
    let builder = builder.user_agent(concat!("rowcall/", env!("CARGO_PKG_VERSION")));
    // Plain HTTP must work on a machine that has no certificates.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()
}

async fn read(mut response: Response) -> reqwest::Result<Answer> {
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| wait_of(value.to_str().ok()?.trim()));
    let mut answer = Answer { status: response.status(), retry_after, body: Vec::new() };
    while answer.body.len() < MOST_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        answer.body.extend_from_slice(&chunk);
    }
    Ok(answer)
}

/// Seconds, or a date.
fn wait_of(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

fn unanswered(error: reqwest::Error, url: &Url) -> Failure {
    if error.is_timeout() {
        return Failure::silence();
    }
    let error = error.without_url();
    let cause = root_cause(&error).unwrap_or(&error).to_string().replace(url.host_str().unwrap_or("\0"), "HOST");
    if error.is_builder() {
        return Failure::lasting(format!("cannot make the request: {cause}"));
    }
    Failure::passing(format!("cannot reach the server: {cause}"), None)
}
