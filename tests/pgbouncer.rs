//! Connections through PgBouncer in transaction mode, where each transaction may get another server connection.

use crate::support::{DRIFT, DRIFTED, Gate, ITEMS, Postgres, Rowcall, Schema, Server, Side, drifted_pair, wait_until};

struct Pooler {
    port: u16,
    _server: Server,
}

impl Pooler {
    /// With this many server connections to each database.
    fn of_size(size: usize) -> Self {
        let server =
            Server::launch("pgbouncer", &[&Postgres::shared().server.url, &format!("default_pool_size={size}")]);
        Self { port: server.url.parse::<tokio_postgres::Config>().unwrap().get_ports()[0], _server: server }
    }

    fn urls(&self, sides: [&Schema; 2]) -> [String; 2] {
        sides.map(|side| side.address.with_port(self.port).url())
    }
}

#[test]
fn several_jobs_share_few_server_connections_and_leave_nothing_on_them() {
    const POOL: usize = 3;
    let [source, target] = [(); 2].map(|()| Postgres::shared().database("").with(ITEMS));
    target.sql(DRIFT);
    let pooler = Pooler::of_size(POOL);
    // Every process names its first statement alike. The filter fails on a connection that holds another's.
    let filter = "(SELECT count(*) FROM pg_prepared_statements) <= 1";
    let job = |method| {
        let flags = ["--method", method, "--shard-rows", "50", "--max-connections", "1", "--where", filter];
        Rowcall::new().compare_urls(pooler.urls([&source, &target])).args(flags).spawn()
    };
    for running in ["rows", "hash", "rows", "hash", "auto"].map(job) {
        let outcome = running.finish().exits(1);
        assert_eq!((outcome.listed(), outcome.total("source_rows")), (DRIFTED.map(String::from).into(), 1000));
    }

    let leftovers = "BEGIN; SELECT name FROM pg_prepared_statements
        UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'";
    let pooled = source.address.with_port(pooler.port).url().replace("?schema=public", "");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        // Each stays in its transaction, so that the next gets another of the pool's connections.
        let mut held = Vec::new();
        for _ in 0..POOL {
            let (client, connection) = tokio_postgres::connect(&pooled, tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(connection);
            let answer = client.simple_query(leftovers).await.unwrap();
            assert!(!answer.iter().any(|it| matches!(it, tokio_postgres::SimpleQueryMessage::Row(_))), "{answer:?}");
            held.push(client);
        }
    });
}

#[test]
fn ctrl_c_cancels_a_query_through_the_pooler() {
    let (source, target) = drifted_pair();
    target.sql("UPDATE items SET held = true WHERE id = 700");
    let (gate, pooler) = (Gate::closed(), Pooler::of_size(4));
    let flags = ["--where", &gate.filter(), "--ignore", "held"];
    let mut running = Rowcall::new().compare_urls(pooler.urls([&source, &target])).args(flags).spawn();
    running.wait_until("a query waits at the gate", |_| gate.has_waiting_query());
    running.signal("INT");
    running.finish().exits(2);
    wait_until("the queries end", || !gate.has_running_query());
}
