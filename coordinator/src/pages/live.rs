//! The coordinator's web pages. They change nothing, and a browser's password opens nothing else.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rowcall_common::report::JobStatus;
use rowcall_common::text::number;
use rowcall_common::{Code, Result};
use rowcall_proto::Role;

use super::view::{shown, time};
use super::{Html, fill, policy};
use crate::Coordinator;
use crate::api::Tokens;
use rowcall_common::text::word;

const JOBS_PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs {
    jobs: Vec<JobLine>,
    /// The job after which the next page starts.
    older_than: Option<String>,
    /// Name, slots and when it joined.
    workers: Vec<(String, u32, String)>,
}

struct JobLine {
    id: String,
    title: String,
    /// Its verdict, or its state until it has one.
    badge: String,
    progress: String,
    differences: String,
    submitted: String,
}

pub(crate) fn routes(coordinator: Coordinator, tokens: Arc<Tokens>) -> Router {
    Router::new()
        .route("/", get(async |State(it)| page(jobs(it, None).await)))
        .route("/before/{job}", get(async |State(it), Path(id)| page(jobs(it, Some(id)).await)))
        .route("/jobs/{job}", get(async |State(it), Path(id)| page(job(it, id).await)))
        .route_layer(from_fn_with_state(tokens, guard))
        .with_state(coordinator)
}

async fn jobs(coordinator: Coordinator, before: Option<String>) -> Result<String> {
    let mut jobs = coordinator.list(JOBS_PER_PAGE as u32 + 1, before.as_deref()).await?;
    let older_than = (jobs.len() > JOBS_PER_PAGE).then(|| jobs[JOBS_PER_PAGE - 1].job.clone());
    jobs.truncate(JOBS_PER_PAGE);
    let roster =
        coordinator.dispatcher.call(|dispatcher| Ok(Vec::from_iter(dispatcher.workers.values().cloned()))).await?;
    let workers = roster.into_iter().map(|it| (shown(&it.name), it.slots, time(it.joined))).collect();
    fill(&Jobs { jobs: jobs.into_iter().map(job_line).collect(), older_than, workers })
}

fn job_line(status: JobStatus) -> JobLine {
    let (state, done, total) = (word(status.state), number(status.shards.done), number(status.shards.total));
    let waiting = status.waiting_for.map(|cause| format!("; waiting for {cause}")).unwrap_or_default();
    JobLine {
        id: status.job,
        title: shown(&status.title),
        progress: shown(&format!("{state}, {done} of {total} shards{waiting}")),
        badge: status.verdict.map_or(state, word),
        differences: number(status.differences),
        submitted: time(status.submitted),
    }
}

async fn job(coordinator: Coordinator, id: String) -> Result<String> {
    let view = coordinator.view(&id, true).await?;
    fill(&Html { view: &view, live: true })
}

fn page(html: Result<String>) -> Response {
    match html {
        Ok(html) => axum::response::Html(html).into_response(),
        Err(error) => {
            let status = match error.code {
                Code::NotFound | Code::Invalid => StatusCode::NOT_FOUND,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, shown(&error.message)).into_response()
        }
    }
}

async fn guard(State(tokens): State<Arc<Tokens>>, request: Request, next: Next) -> Response {
    if !basic_password(&request).is_some_and(|password| tokens.is_of(Role::Client, &password)) {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="rowcall", charset="UTF-8""#)];
        let advice = "Log in with any user name, and the coordinator's ROWCALL_TOKEN as the password.\n";
        return (StatusCode::UNAUTHORIZED, challenge, advice).into_response();
    }
    let headers = [
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ];
    let policy = [(header::CONTENT_SECURITY_POLICY, format!("{}; frame-ancestors 'none'", policy()))];
    (headers, policy, next.run(request).await).into_response()
}

fn basic_password(request: &Request) -> Option<String> {
    let (scheme, encoded) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    login.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic")).map(|(_, password)| password.into())
}
