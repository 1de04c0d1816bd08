//! The gRPC job service, and the server that offers it beside the others.

mod access;
mod databases;
mod schedules;
mod server;

pub use access::Tokens;
use futures::StreamExt;
use futures::stream::BoxStream;
use rowcall_common::Result;
use rowcall_common::spec::Pruning;
use rowcall_proto::v1::job_event::Event;
use rowcall_proto::v1::jobs_server::Jobs;
use rowcall_proto::{status, v1};
pub use server::Server;
use tonic::{Request, Response, Status};

use crate::{Coordinator, DifferenceGroup, DifferenceQuery, JobEvent};

const DEFAULT_JOBS_PER_PAGE: u32 = 100;
const MAX_JOBS_PER_PAGE: u32 = 1000;

struct JobService(Coordinator);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Jobs for JobService {
    type WatchJobStream = BoxStream<'static, Result<v1::JobEvent, Status>>;

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Reply<v1::SubmitJobResponse> {
        let spec = request.into_inner().try_into().map_err(status)?;
        let job = self.0.submit(spec).await.map_err(status)?;
        Ok(Response::new(v1::SubmitJobResponse { job }))
    }

    async fn run_job(&self, request: Request<v1::RunJobRequest>) -> Reply<v1::SubmitJobResponse> {
        let v1::RunJobRequest { name, idempotency_key } = request.into_inner();
        let job = self.0.run_named(name, idempotency_key).await.map_err(status)?;
        Ok(Response::new(v1::SubmitJobResponse { job }))
    }

    async fn preview_job(&self, request: Request<v1::PreviewJobRequest>) -> Reply<v1::Preview> {
        let spec = match request.into_inner().job {
            Some(v1::preview_job_request::Job::Request(request)) => request.try_into(),
            Some(v1::preview_job_request::Job::Name(name)) => self.0.named_job(name).await,
            None => Err(rowcall_common::Code::Invalid.error("the field request or the field name is required")),
        };
        Ok(Response::new(self.0.preview(spec.map_err(status)?).await.map_err(status)?.into()))
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::JobStatus> {
        let job_status = self.0.status(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(job_status.into()))
    }

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        let v1::WatchJobRequest { job, shards } = request.into_inner();
        let events = self.0.watch(&job, shards).map(|event| event.map(Into::into).map_err(status));
        Ok(Response::new(events.boxed()))
    }

    async fn get_report(&self, request: Request<v1::GetReportRequest>) -> Reply<v1::Report> {
        let report = self.0.report(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(report.into()))
    }

    async fn render_report(&self, request: Request<v1::RenderReportRequest>) -> Reply<v1::RenderReportResponse> {
        let request = request.into_inner();
        let text = self.0.render(&request.job, request.format()).await.map_err(status)?;
        Ok(Response::new(v1::RenderReportResponse { text }))
    }

    async fn list_differences(
        &self,
        request: Request<v1::ListDifferencesRequest>,
    ) -> Reply<v1::ListDifferencesResponse> {
        let v1::ListDifferencesRequest { job, table, target, page_size, page_token } = request.into_inner();
        let query = DifferenceQuery { job, table, target, page_size, page_token };
        let page = self.0.differences(query).await.map_err(status)?;
        let groups = page.groups.into_iter().map(Into::into).collect();
        Ok(Response::new(v1::ListDifferencesResponse { groups, next_page_token: page.next_page_token }))
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        let v1::ListJobsRequest { page_size, page_token } = request.into_inner();
        let page_size = if page_size == 0 { DEFAULT_JOBS_PER_PAGE } else { page_size.min(MAX_JOBS_PER_PAGE) };
        let before_job = Some(page_token.as_str()).filter(|token| !token.is_empty());
        // One job more than fits shows whether another page follows.
        let mut jobs = self.0.list(page_size + 1, before_job).await.map_err(status)?;
        let is_last_page = jobs.len() <= page_size as usize;
        jobs.truncate(page_size as usize);
        let next_page_token = jobs.last().filter(|_| !is_last_page).map(|last| last.job.clone()).unwrap_or_default();
        Ok(Response::new(v1::ListJobsResponse { jobs: jobs.into_iter().map(Into::into).collect(), next_page_token }))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Reply<v1::CancelJobResponse> {
        self.0.cancel(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(v1::CancelJobResponse {}))
    }

    async fn recheck_job(&self, request: Request<v1::RecheckJobRequest>) -> Reply<v1::SubmitJobResponse> {
        let request = request.into_inner();
        let job = self.0.recheck(&request.job, request.settle().map_err(status)?).await.map_err(status)?;
        Ok(Response::new(v1::SubmitJobResponse { job }))
    }

    async fn pause_job(&self, request: Request<v1::PauseJobRequest>) -> Reply<v1::PauseJobResponse> {
        self.0.pause(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(v1::PauseJobResponse {}))
    }

    async fn prune_jobs(&self, request: Request<v1::PruneJobsRequest>) -> Reply<v1::PruneJobsResponse> {
        let deleted = match request.into_inner().try_into().map_err(status)? {
            Pruning::Jobs(jobs) => self.0.delete_jobs(jobs).await,
            Pruning::OlderThan(age) => self.0.prune(age).await,
        };
        Ok(Response::new(v1::PruneJobsResponse { deleted: deleted.map_err(status)? }))
    }

    async fn rerun_job(&self, request: Request<v1::RerunJobRequest>) -> Reply<v1::RerunJobResponse> {
        let job = self.0.rerun(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(v1::RerunJobResponse { job }))
    }
}

impl From<JobEvent> for v1::JobEvent {
    fn from(event: JobEvent) -> Self {
        let event = match event {
            JobEvent::Status(status) => Event::Status(status.into()),
            JobEvent::Shard(shard) => Event::Shard(shard.into()),
        };
        Self { event: Some(event) }
    }
}

impl From<DifferenceGroup> for v1::DifferenceGroup {
    fn from(DifferenceGroup { schema, table, target, columns, differences }: DifferenceGroup) -> Self {
        let key_length = differences.first().map_or(0, |first| first.key.len() as u32);
        Self { schema, table, target, columns, key_length, differences }
    }
}
