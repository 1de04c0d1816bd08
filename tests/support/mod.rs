//! The harness. Every process that it starts ends with the test process, even one that is killed.

mod certificates;
mod cluster;
mod command;
mod gate;
pub mod grpc;
mod mysql;
mod outcome;
mod postgres;
mod relay;
mod server;
mod site;
mod tripwire;
mod types;
mod webhooks;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use certificates::issue;
pub use cluster::{CLIENT_TOKEN, Cluster, WORKER_TOKEN, announced};
pub use command::{Invocation, Rowcall, Running};
pub use gate::Gate;
pub use mysql::{Database, LIKE_TYPES, MySql, mysql_literal};
pub use outcome::{Difference, Outcome};
pub use postgres::{Address, Postgres, Schema, drifted_pair, literal, pair};
pub use relay::Relay;
pub use server::Server;
pub use site::Site;
pub use tripwire::{Step, Tripwire};
pub use types::{ColumnType, column_types, create_user_types};
pub use webhooks::{SIGNING_SECRET, Webhooks};

/// Every password in the tests starts with this, so that any leak is found by one search.
pub const PASSWORD_PREFIX: &str = "hush";

/// A table for tests in which the rows are beside the point. `held` is for a [`Gate`].
pub const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, payload text, held boolean DEFAULT false);
    INSERT INTO items SELECT g, md5(g::text) FROM generate_series(1, 1000) g;";

/// Damages [`ITEMS`] in its first, middle and last rows.
pub const DRIFT: &str = "UPDATE items SET payload = 'edited' WHERE id = 2; DELETE FROM items WHERE id = 500;
    INSERT INTO items VALUES (100000, 'stray');";

/// [`DRIFT`], as [`Outcome::listed`] gives it.
pub const DRIFTED: [&str; 3] = ["changed 2", "extra 100000", "missing 500"];

/// One side of a comparison, on any engine: an empty namespace that belongs to one test.
pub trait Side {
    fn url(&self) -> String;

    /// Runs one or more statements and returns their rows as text.
    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>>;

    /// The first column of each row.
    fn column(&self, sql: &str) -> Vec<String> {
        self.sql(sql).into_iter().map(|mut row| row.swap_remove(0).expect("a value, not NULL")).collect()
    }

    fn number(&self, sql: &str) -> u64 {
        self.column(sql)[0].parse().unwrap()
    }
}

/// The deadline only turns a hang into a failure; nothing here measures speed.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(90);
    while Instant::now() < deadline {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    false
}

/// Fails once with every fault, so that one run of a table-driven test shows them all.
#[track_caller]
pub fn assert_no_faults(faults: &[String]) {
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}
