//! The gRPC service of the registry.

use rowcall_common::Result;
use rowcall_common::registry::{Change, Entry, Login};
use rowcall_common::spec::Database;
use rowcall_proto::v1::databases_server::Databases;
use rowcall_proto::{status, v1};
use tonic::{Request, Response};

use super::Reply;
use crate::Coordinator;
use crate::registry::{self, Registry};

pub(super) struct DatabaseService(pub Coordinator);

impl DatabaseService {
    async fn change(
        &self,
        change: impl FnOnce(Registry) -> Result<Entry> + Send + 'static,
    ) -> Reply<v1::DatabaseEntry> {
        let entry = self.0.dispatcher.call(|dispatcher| change(dispatcher.registry())).await.map_err(status)?;
        Ok(Response::new(entry.into()))
    }

    fn checked(&self, settings: Option<v1::DatabaseSettings>) -> Result<Change> {
        let change = Change::from(settings.unwrap_or_default());
        change.url.iter().try_for_each(|url| self.0.check_client_url(url))?;
        Ok(change)
    }

    async fn test(&self, request: v1::TestDatabaseRequest) -> Result<Login> {
        let (name, given): (_, Database) = request.database.unwrap_or_default().into_named()?;
        let database = match name {
            Some(name) => self.0.dispatcher.call(move |dispatcher| dispatcher.registry().open(&name, &name)).await?,
            None => self.0.check_client_url(&given.url).and_then(|()| rowcall_db::address::accept(given))?,
        };
        registry::log_in(database).await
    }
}

#[tonic::async_trait]
impl Databases for DatabaseService {
    async fn add_database(&self, request: Request<v1::AddDatabaseRequest>) -> Reply<v1::DatabaseEntry> {
        let v1::AddDatabaseRequest { name, settings } = request.into_inner();
        let change = self.checked(settings).map_err(status)?;
        self.change(move |registry| registry.add(&name, change)).await
    }

    async fn edit_database(&self, request: Request<v1::EditDatabaseRequest>) -> Reply<v1::DatabaseEntry> {
        let v1::EditDatabaseRequest { name, settings } = request.into_inner();
        let change = self.checked(settings).map_err(status)?;
        self.change(move |registry| registry.edit(&name, change)).await
    }

    async fn list_databases(&self, _: Request<v1::ListDatabasesRequest>) -> Reply<v1::ListDatabasesResponse> {
        let entries = self.0.dispatcher.call(|dispatcher| dispatcher.registry().list()).await.map_err(status)?;
        Ok(Response::new(v1::ListDatabasesResponse { databases: entries.into_iter().map(Into::into).collect() }))
    }

    async fn test_database(&self, request: Request<v1::TestDatabaseRequest>) -> Reply<v1::TestDatabaseResponse> {
        Ok(Response::new(self.test(request.into_inner()).await.map_err(status)?.into()))
    }

    async fn remove_database(&self, request: Request<v1::RemoveDatabaseRequest>) -> Reply<v1::DatabaseEntry> {
        self.change(move |registry| registry.remove(&request.get_ref().name)).await
    }
}
