//! Keeps a job's query running on the server for as long as a test likes.

use super::{Postgres, Schema, Side};

/// A `--where` condition that is always true, but does not return for a row whose column `held` is true until
/// the gate opens. It waits for no lock and sends nothing, so only a cancel request ends the query.
pub struct Gate {
    schema: Schema,
    lock: u64,
}

impl Gate {
    pub fn closed() -> Self {
        let schema = Postgres::shared().schema();
        let lock = schema.number("SELECT current_schema()::regnamespace::oid");
        schema.sql(&format!(
            "CREATE FUNCTION pass(held boolean) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                 IF held THEN PERFORM pg_advisory_xact_lock_shared({lock}, 1); END IF;
                 WHILE held AND NOT pg_try_advisory_xact_lock_shared({lock}) LOOP PERFORM pg_sleep(0.05); END LOOP;
                 RETURN true;
             END $$;
             SELECT pg_advisory_lock({lock})"
        ));
        Self { schema, lock }
    }

    pub fn filter(&self) -> String {
        format!("{}.pass(held)", self.schema.name())
    }

    pub fn has_waiting_query(&self) -> bool {
        let holders = format!("SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = {}", self.lock);
        self.active_queries(&format!("pid IN ({holders})")) > 0
    }

    pub fn has_running_query(&self) -> bool {
        self.active_queries("true") > 0
    }

    pub fn open(&self) {
        self.schema.sql("SELECT pg_advisory_unlock_all()");
    }

    fn active_queries(&self, condition: &str) -> u64 {
        self.schema.number(&format!(
            "SELECT count(*) FROM pg_stat_activity
             WHERE application_name = 'rowcall' AND state = 'active' AND query LIKE '%{}%' AND {condition}",
            self.filter()
        ))
    }
}
