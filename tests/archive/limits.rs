//! Pauses and stops, between batches.

use super::*;
use crate::support::wait_until;

#[test]
fn a_lagging_standby_pauses_the_move_and_is_no_destination() {
    let primary = Postgres::private();
    let source = primary.schema().with(&format!("{ITEMS}{ROWS}"));
    let server = primary.standby();
    let standby = server.open("postgres", source.name());
    move_all(&source, &standby.url()).args(["--table", "items"]).run().fails_with("refused");

    standby.sql("SELECT pg_wal_replay_pause()");
    wait_until("the standby lags", || {
        source.sql("UPDATE items SET note = note WHERE id = 8");
        source.number("SELECT count(*) FROM pg_stat_replication WHERE replay_lag > '1 second'") == 1
    });
    let scene = Scene::new(Box::new(source), None);
    // It asks a second time only if the first answer made it wait.
    scene.held_at(&[("source", "pg_stat_replication"); 2], &["--max-lag", "500ms"]).kill();
    scene.wire.cut();
    let replica = scene.wire.before("replica", &standby.url());
    let running = scene.held_at(&[("replica", "replay_timestamp"); 2], &["--max-lag", "500ms", "--replica", &replica]);
    scene.assert_source_intact();
    standby.sql("SELECT pg_wal_replay_resume()");
    scene.wire.release();
    running.finish().exits(0);
    scene.assert_moved("once the standby caught up");
}

#[test]
fn a_run_that_is_out_of_time_stops_and_the_next_goes_on() {
    let scene = Scene::to_table(Engine::Postgres);
    scene.archive().args(["--max-rows-per-second", "1", "--max-duration", "2s"]).run().exits(2).says("--max-duration");
    assert!(scene.archived().len() < 6);
    scene.archive().run().exits(0);
    scene.assert_moved("in two runs");
}
