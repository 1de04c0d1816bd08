//! A job's report as HTML, Markdown or JUnit, and the live pages that show the same HTML.
//!
//! `view` words the report once, and each format lays those words out.

mod evidence;
pub(crate) mod live;
mod markdown;
mod view;

use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rowcall_common::{Code, Result};
use rowcall_proto::v1::ReportFormat;
use sha2::{Digest, Sha256};
use view::View;

use crate::{Coordinator, report};

const STYLE: &str = include_str!("templates/style.css");

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    view: &'a View,
    live: bool,
}

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit<'a> {
    view: &'a View,
}

impl Coordinator {
    pub(crate) async fn render(&self, job: &str, format: ReportFormat) -> Result<String> {
        match format {
            ReportFormat::Html => fill(&Html { view: &self.view(job, true).await?, live: false }),
            ReportFormat::Junit => fill(&Junit { view: &self.view(job, false).await? }),
            ReportFormat::Markdown => Ok(markdown::render(&self.view(job, false).await?)),
            ReportFormat::Unspecified => Err(Code::Invalid.error("format must be HTML, MARKDOWN or JUNIT")),
        }
    }

    /// Without `evidence` it holds no shard map, and nothing that came from a row.
    async fn view(&self, job: &str, evidence: bool) -> Result<View> {
        self.read_whole_job(job, move |store, job| {
            let (key, no_values) = (job.key, job.spec.no_values);
            let report = report::build(store, job)?;
            let mut view = View::new(&report, evidence && !no_values);
            if evidence {
                evidence::add(&mut view, store, &store.results(key)?, no_values)?;
            }
            Ok(view)
        })
        .await
    }
}

fn fill(template: &impl Template) -> Result<String> {
    template.render().map_err(|error| Code::Internal.error(error))
}

/// The content security policy: our one style sheet, and nothing else.
fn policy() -> String {
    let hash = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    format!("default-src 'none'; style-src 'sha256-{hash}'; base-uri 'none'; form-action 'none'")
}
