//! The planner's connection to one side, and what it has learnt there.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rowcall_common::plan::{Member, Pairing};
use rowcall_common::schema::{IndexState, ListedTable, Sequence, Server, Table, TableName};
use rowcall_common::spec::{DEFAULT_STALL_TIMEOUT, Database, JobSpec, Side};
use rowcall_common::{Code, Error, Result};
use rowcall_db::address::Address;
use rowcall_db::{Link, Reading, Session, within};

/// Puts a question to a probe's session, bounded in time. As an async closure it could not be proven `Send`.
macro_rules! ask {
    ($probe:expr, |$session:ident| $question:expr) => {{
        $probe.facts()?;
        let answer = rowcall_db::within($probe.patience, async {
            let $session = $probe.session().await?.as_mut();
            $question
        })
        .await;
        $probe.checked(answer).await
    }};
}
pub(super) use ask;

pub(super) struct Probe {
    link: Link,
    pub address: Address,
    password: Option<secrecy::SecretString>,
    /// For questions to the catalog.
    pub patience: Duration,
    /// An error here is final for the run.
    facts: Result<Arc<Facts>>,
    /// Of the tables that were described last.
    sequences: Result<Vec<Sequence>>,
}

pub(super) struct Facts {
    pub server: Server,
    pub write_mark: Option<String>,
    pub tables: Vec<ListedTable>,
    /// Table names by schema, since a job can have many thousands to match.
    pub by_schema: BTreeMap<String, Vec<String>>,
}

/// Sides of one account take turns, so that a password that the server refuses is sent only once.
pub(super) async fn log_in(probes: Vec<&mut Probe>) {
    let mut by_account: HashMap<String, Vec<&mut Probe>> = HashMap::new();
    probes.into_iter().for_each(|probe| by_account.entry(probe.address.account_id()).or_default().push(probe));
    join_all(by_account.into_values().map(log_in_by_turns).collect::<Vec<_>>()).await;
}

async fn log_in_by_turns(probes: Vec<&mut Probe>) {
    let mut refused: Vec<(Option<String>, Error)> = Vec::new();
    for probe in probes {
        let password =
            probe.password.as_ref().map(|password| secrecy::ExposeSecret::expose_secret(password).to_owned());
        let facts = match refused.iter().find(|(tried, _)| *tried == password) {
            Some((_, error)) => Err(error.clone()),
            None => within(probe.patience, read_facts(&mut probe.link)).await,
        };
        if let Err(error) = &facts
            && error.code == Code::Login
            && error.sqlstate.as_deref() == Some("28P01")
        {
            refused.push((password, error.clone()));
        }
        probe.facts = facts.map(Arc::new).map_err(|error| error.within(probe.link.label()));
    }
}

async fn read_facts(link: &mut Link) -> Result<Facts> {
    let session = link.connect().await?;
    let (write_mark, tables) = (session.write_mark().await?, session.list_tables().await?);
    Ok(Facts::new(session.server().clone(), write_mark, tables))
}

impl Facts {
    pub(super) fn new(server: Server, write_mark: Option<String>, tables: Vec<ListedTable>) -> Self {
        let mut by_schema: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for table in &tables {
            by_schema.entry(table.name.schema.clone()).or_default().push(table.name.name.clone());
        }
        Self { server, write_mark, tables, by_schema }
    }

    pub(super) fn member<'a>(&'a self, side: Side, table: &'a Table, pairing: &'a Pairing) -> Member<'a> {
        Member { side, server: &self.server, write_mark: self.write_mark.as_deref(), table, pairing }
    }
}

impl Probe {
    pub(super) fn new(database: &Database, spec: &JobSpec) -> Result<Self> {
        Ok(Self {
            link: Link::new(database.clone()),
            address: Address::parse(database)?,
            password: database.secrets.password.clone(),
            patience: spec.limits.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT).saturating_mul(2),
            sequences: Ok(Vec::new()),
            facts: Err(Code::Internal.error("the planner has not logged in")),
        })
    }

    pub(super) fn facts(&self) -> Result<Arc<Facts>> {
        self.facts.clone()
    }

    pub(super) async fn session(&mut self) -> Result<&mut Box<dyn Session>> {
        self.facts()?;
        if let Err(error) = within(self.patience, self.link.connect()).await {
            if error.code == Code::Login {
                self.facts = Err(error.clone());
            }
            return Err(error);
        }
        self.link.session()
    }

    /// Names the side in an error, after which its connection is of no more use.
    pub(super) async fn checked<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.link.close().await;
        }
        result.map_err(|error| error.within(self.link.label()))
    }

    pub(super) async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        ask!(self, |session| session.describe(names).await)
    }

    pub(super) async fn describe_query(&mut self, sql: &str) -> Result<Table> {
        ask!(self, |session| session.describe_query(sql).await)
    }

    pub(super) async fn index_states(&mut self, table: &TableName) -> Result<Vec<IndexState>> {
        ask!(self, |session| session.index_states(table).await)
    }

    /// `place` names the filter in an error.
    pub(super) async fn check_filter(&mut self, table: &Table, filter: &str, place: &str) -> Result<()> {
        let reading = Reading { table, time_zone: "UTC", patience: self.patience };
        ask!(self, |session| {
            session.begin(reading).await?;
            session.check_filter(table, filter).await.map_err(|error| error.within(place))?;
            session.end().await
        })
    }

    /// Lists the tables again, after some were made.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let read = within(self.patience, read_facts(&mut self.link)).await;
        self.facts = Ok(Arc::new(self.checked(read).await?));
        Ok(())
    }

    pub(super) async fn read_sequences(&mut self, tables: &[&Table], may_scan: bool) {
        if !tables.is_empty() {
            let scanning = tables
                .iter()
                .filter(|_| may_scan)
                .map(|table| rowcall_common::plan::scan_time(table, table.estimated_rows))
                .sum();
            let patience = self.patience.saturating_add(scanning);
            let read = within(patience, async { self.session().await?.sequences(tables, may_scan).await }).await;
            self.sequences = self.checked(read).await;
        }
    }

    pub(super) fn sequences_of(&self, table: &TableName) -> Vec<Sequence> {
        match &self.sequences {
            Ok(sequences) => sequences.iter().filter(|sequence| sequence.table == *table).cloned().collect(),
            Err(error) => vec![Sequence {
                table: table.clone(),
                column: String::new(),
                title: "whether a sequence lags".into(),
                standing: Err(error.clone()),
            }],
        }
    }

    pub(super) async fn close(&mut self) {
        self.link.close().await;
    }
}
