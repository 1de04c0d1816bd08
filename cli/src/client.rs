//! The API in the domain's types.

use futures::{Stream, TryStreamExt};
use rowcall_common::alert::Delivery;
use rowcall_common::plan::Preview;
use rowcall_common::registry::{Change, Entry, Login};
use rowcall_common::report::{JobStatus, Report};
use rowcall_common::schedule::ScheduleList;
use rowcall_common::spec::{Database, JobSpec, Pruning};
use rowcall_common::{Code, Error, Result};
use rowcall_proto::v1::databases_client::DatabasesClient;
use rowcall_proto::v1::job_event::Event;
use rowcall_proto::v1::jobs_client::JobsClient;
use rowcall_proto::v1::repairs_client::RepairsClient;
use rowcall_proto::v1::schedules_client::SchedulesClient;
use rowcall_proto::{Connection, MAX_MESSAGE_BYTES, v1};
use tonic::{Response, Status};

use crate::remote::COORDINATOR_VARIABLE;

#[derive(Clone)]
pub struct Client {
    jobs: JobsClient<Connection>,
    databases: DatabasesClient<Connection>,
    repairs: RepairsClient<Connection>,
    schedules: SchedulesClient<Connection>,
    /// `None` if the coordinator is in this process.
    url: Option<String>,
}

impl Client {
    pub fn new(channel: Connection, url: Option<&str>) -> Self {
        Self {
            databases: DatabasesClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            repairs: RepairsClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            schedules: SchedulesClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            jobs: JobsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
            url: url.map(Into::into),
        }
    }

    /// What the user would type to do `verb` to this job, through the same coordinator.
    pub fn command(&self, verb: &str, job: &str) -> String {
        match &self.url {
            Some(url) if std::env::var(COORDINATOR_VARIABLE).as_ref() != Ok(url) => {
                format!("rowcall job {verb} {job} --coordinator {url}")
            }
            _ => format!("rowcall job {verb} {job}"),
        }
    }

    pub async fn submit(&self, spec: JobSpec) -> Result<String> {
        Ok(self.answer(self.jobs.clone().submit_job(v1::SubmitJobRequest::from(spec)).await)?.job)
    }

    pub async fn run_job(&self, request: v1::RunJobRequest) -> Result<String> {
        Ok(self.answer(self.jobs.clone().run_job(request).await)?.job)
    }

    pub async fn preview(&self, job: v1::preview_job_request::Job) -> Result<Preview> {
        Ok(self.answer(self.jobs.clone().preview_job(v1::PreviewJobRequest { job: Some(job) }).await)?.into())
    }

    pub async fn status(&self, job: &str) -> Result<JobStatus> {
        self.answer(self.jobs.clone().get_job(v1::GetJobRequest { job: job.into() }).await)?.try_into()
    }

    /// Ends when the job does.
    pub async fn watch(&self, job: &str) -> Result<impl Stream<Item = Result<JobStatus>>> {
        let request = v1::WatchJobRequest { job: job.into(), shards: false };
        let events = self.answer(self.jobs.clone().watch_job(request).await)?;
        Ok(events.map_err(|status| self.error(status)).try_filter_map(|event| {
            std::future::ready(match event.event {
                Some(Event::Status(status)) => status.try_into().map(Some),
                _ => Ok(None),
            })
        }))
    }

    pub async fn report(&self, job: &str) -> Result<Report> {
        self.answer(self.jobs.clone().get_report(v1::GetReportRequest { job: job.into() }).await)?.try_into()
    }

    pub async fn render(&self, job: &str, format: v1::ReportFormat) -> Result<String> {
        let request = v1::RenderReportRequest { job: job.into(), format: format.into() };
        Ok(self.answer(self.jobs.clone().render_report(request).await)?.text)
    }

    pub async fn differences(&self, request: v1::ListDifferencesRequest) -> Result<v1::ListDifferencesResponse> {
        let page = self.answer(self.jobs.clone().list_differences(request).await)?;
        page.groups.iter().try_for_each(v1::DifferenceGroup::check_places)?;
        Ok(page)
    }

    pub async fn repair(&self, request: v1::RepairRequest) -> Result<impl Stream<Item = Result<v1::RepairEvent>>> {
        Ok(self.answer(self.repairs.clone().repair(request).await)?.map_err(|status| self.error(status)))
    }

    /// Newest first.
    pub async fn list(&self, limit: u32) -> Result<Vec<JobStatus>> {
        let mut jobs = Vec::new();
        let mut page_token = String::new();
        loop {
            let request = v1::ListJobsRequest { page_size: limit - jobs.len() as u32, page_token };
            let page = self.answer(self.jobs.clone().list_jobs(request).await)?;
            for job in page.jobs {
                jobs.push(job.try_into()?);
            }
            if page.next_page_token.is_empty() || jobs.len() >= limit as usize {
                return Ok(jobs);
            }
            page_token = page.next_page_token;
        }
    }

    pub async fn cancel(&self, job: &str) -> Result<()> {
        self.answer(self.jobs.clone().cancel_job(v1::CancelJobRequest { job: job.into() }).await).map(drop)
    }

    pub async fn recheck(&self, request: v1::RecheckJobRequest) -> Result<String> {
        Ok(self.answer(self.jobs.clone().recheck_job(request).await)?.job)
    }

    pub async fn pause(&self, job: &str) -> Result<()> {
        self.answer(self.jobs.clone().pause_job(v1::PauseJobRequest { job: job.into() }).await).map(drop)
    }

    /// Returns how many jobs were deleted.
    pub async fn prune(&self, pruning: Pruning) -> Result<u64> {
        Ok(self.answer(self.jobs.clone().prune_jobs(v1::PruneJobsRequest::from(pruning)).await)?.deleted)
    }

    /// Returns the whole id.
    pub async fn rerun(&self, job: &str) -> Result<String> {
        Ok(self.answer(self.jobs.clone().rerun_job(v1::RerunJobRequest { job: job.into() }).await)?.job)
    }

    pub async fn add_database(&self, name: &str, change: Change) -> Result<Entry> {
        let request = v1::AddDatabaseRequest { name: name.into(), settings: Some(change.into()) };
        self.answer(self.databases.clone().add_database(request).await)?.try_into()
    }

    pub async fn edit_database(&self, name: &str, change: Change) -> Result<Entry> {
        let request = v1::EditDatabaseRequest { name: name.into(), settings: Some(change.into()) };
        self.answer(self.databases.clone().edit_database(request).await)?.try_into()
    }

    pub async fn databases(&self) -> Result<Vec<Entry>> {
        let list = self.answer(self.databases.clone().list_databases(v1::ListDatabasesRequest {}).await)?;
        list.databases.into_iter().map(Entry::try_from).collect()
    }

    pub async fn test_database(&self, name: Option<String>, database: Database) -> Result<Login> {
        let request = v1::TestDatabaseRequest { database: Some(v1::Database { name, ..database.into() }) };
        Ok(self.answer(self.databases.clone().test_database(request).await)?.into())
    }

    pub async fn remove_database(&self, name: &str) -> Result<Entry> {
        let request = v1::RemoveDatabaseRequest { name: name.into() };
        self.answer(self.databases.clone().remove_database(request).await)?.try_into()
    }

    pub async fn schedules(&self) -> Result<ScheduleList> {
        self.answer(self.schedules.clone().list_schedules(v1::ListSchedulesRequest {}).await)?.try_into()
    }

    pub async fn deliveries(&self, job: &str) -> Result<Vec<Delivery>> {
        match self.schedules.clone().list_deliveries(v1::ListDeliveriesRequest { job: job.into() }).await {
            // An older coordinator sends no alerts.
            Err(status) if status.code() == tonic::Code::Unimplemented => Ok(Vec::new()),
            reply => self.answer(reply)?.deliveries.into_iter().map(Delivery::try_from).collect(),
        }
    }

    fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        reply.map(Response::into_inner).map_err(|status| self.error(status))
    }

    fn error(&self, status: Status) -> Error {
        match (rowcall_proto::root_cause(&status), &self.url) {
            (Some(cause), Some(url)) => Code::Connection.error(format!(
                "no answer from the coordinator at {url}: {cause}; check that `rowcall coordinator` is running there, and whether it uses TLS"
            )),
            _ => rowcall_proto::error(status),
        }
    }
}
