//! PostgreSQL servers, and schemas in them.

use std::sync::LazyLock;

use tokio::runtime::Runtime;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::server::Server;
use super::{DRIFT, ITEMS, PASSWORD_PREFIX, Side, unique};

const SETTINGS: [&str; 4] = ["max_connections=300", "autovacuum=off", "timezone=UTC", "log_line_prefix=%u: "];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Postgres {
    pub server: Server,
}

impl Postgres {
    /// The server for every test that leaves it running and configured as it is.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::private);
        &SHARED
    }

    /// Shared too, but it syncs its commits, as an archive's destination must.
    pub fn durable() -> &'static Self {
        static DURABLE: LazyLock<Postgres> =
            LazyLock::new(|| Postgres { server: Server::launch("postgres", &[&SETTINGS[..], &["fsync=on"]].concat()) });
        &DURABLE
    }

    pub fn private() -> Self {
        Self { server: Server::launch("postgres", &SETTINGS) }
    }

    /// A streaming hot standby of this server.
    pub fn standby(&self) -> Self {
        Self { server: Server::launch("postgres", &[&["--standby-of", &self.server.url], &SETTINGS[..]].concat()) }
    }

    pub fn schema(&self) -> Schema {
        self.schema_in("postgres", &unique("schema"))
    }

    /// The `public` schema of a new database. `options` follow `CREATE DATABASE name`.
    pub fn database(&self, options: &str) -> Schema {
        let name = unique("database");
        self.open("postgres", "public").sql(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        self.open(&name, "public")
    }

    pub fn schema_in(&self, database: &str, name: &str) -> Schema {
        let schema = self.open(database, name);
        schema.sql(&format!("CREATE SCHEMA {name}"));
        schema
    }

    /// A new session in a schema that exists.
    pub fn open(&self, database: &str, schema: &str) -> Schema {
        let mut config: Config = self.server.url.parse().unwrap();
        config.dbname(database).application_name("tests").options(format!("-c search_path={schema}"));
        let (client, connection) = RUNTIME.block_on(config.connect(NoTls)).unwrap();
        RUNTIME.spawn(connection);
        let address = Address {
            user: config.get_user().unwrap().into(),
            password: String::from_utf8(config.get_password().unwrap().into()).unwrap(),
            port: config.get_ports()[0],
            database: database.into(),
            schema: schema.into(),
        };
        Schema { address, client }
    }
}

/// A source and a target on the shared server, each after running `sql`.
pub fn pair(sql: &str) -> (Schema, Schema) {
    (Postgres::shared().schema().with(sql), Postgres::shared().schema().with(sql))
}

pub fn drifted_pair() -> (Schema, Schema) {
    let (source, target) = pair(ITEMS);
    (source, target.with(DRIFT))
}

#[derive(Clone)]
pub struct Address {
    pub user: String,
    pub password: String,
    pub port: u16,
    pub database: String,
    pub schema: String,
}

impl Address {
    pub fn url(&self) -> String {
        let Self { user, password, port, database, schema } = self;
        let login = if password.is_empty() { user.clone() } else { format!("{user}:{password}") };
        format!("postgres://{login}@127.0.0.1:{port}/{database}?schema={schema}")
    }

    /// `parameters` are such as `a=1&b=2`.
    pub fn url_with(&self, parameters: &str) -> String {
        format!("{}&{parameters}", self.url())
    }

    pub fn with_password(&self, password: &str) -> Self {
        Self { password: password.into(), ..self.clone() }
    }

    pub fn with_port(&self, port: u16) -> Self {
        Self { port, ..self.clone() }
    }
}

/// A schema, and an administrator's session whose search path it is.
pub struct Schema {
    pub address: Address,
    client: Client,
}

impl Schema {
    pub fn name(&self) -> &str {
        &self.address.schema
    }

    pub fn with(self, sql: &str) -> Self {
        self.sql(sql);
        self
    }

    /// A new role that logs in by SCRAM and may only read the tables that the schema holds now.
    pub fn reader(&self) -> Address {
        let (user, schema) = (unique("reader"), self.name());
        let password = format!("{PASSWORD_PREFIX}-{user}");
        self.sql(&format!(
            "CREATE ROLE {user} LOGIN PASSWORD '{password}';
             ALTER ROLE {user} SET default_transaction_read_only = on;
             GRANT USAGE ON SCHEMA {schema} TO {user};
             GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {user}"
        ));
        Address { user, password, ..self.address.clone() }
    }
}

impl Side for Schema {
    fn url(&self) -> String {
        self.address.url()
    }

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let messages =
            RUNTIME.block_on(self.client.simple_query(sql)).unwrap_or_else(|error| panic!("{error:?}\nin {sql:.2000}"));
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        rows.map(|row| (0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect()).collect()
    }
}

pub fn literal(text: Option<&str>) -> String {
    text.map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''")))
}
