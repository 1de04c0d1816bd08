//! The progress bar, which shows only if standard error is a terminal.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use rowcall_common::report::JobStatus;

use super::terminal;
use super::text::{count, number, printable};

const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    started: bool,
    waiting_for: Option<String>,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {bar:16.cyan/dim} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(1).with_style(style.progress_chars("━╸─")).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(TICK);
        Self { bar, started: false, waiting_for: None }
    }

    pub fn show(&mut self, status: &JobStatus) {
        if status.waiting_for != self.waiting_for {
            self.waiting_for.clone_from(&status.waiting_for);
            if let Some(reason) = &status.waiting_for {
                self.note(&format!("Waiting for {}", printable(reason)));
            }
        }
        self.bar.update(|bar| {
            bar.set_len(status.rows_estimated.max(status.rows_read).max(1));
            bar.set_pos(status.rows_read);
        });
        // Rows read before this command joined the job are not part of the rate.
        if !std::mem::replace(&mut self.started, true) {
            self.bar.reset_eta();
        }

        let mut parts = vec![count(status.rows_read, "row")];
        let rate = self.bar.per_sec() as u64;
        if rate > 0 {
            parts.push(format!("{}/s", number(rate)));
            // Stale statistics can promise fewer rows than have been read.
            if status.rows_estimated > status.rows_read {
                parts.push(format!("{:#} left", HumanDuration(self.bar.eta())));
            }
        }
        if status.differences > 0 {
            parts.push(count(status.differences, "difference"));
        }
        if status.shards.failed > 0 {
            parts.push(format!("{} failed", count(status.shards.failed, "shard")));
        }
        self.bar.set_message(if status.planning && status.rows_read == 0 {
            "planning".into()
        } else {
            parts.join("  ")
        });
    }

    /// Goes to standard error, terminal or not.
    pub fn note(&self, line: &str) {
        self.bar.suspend(|| terminal::note(line));
    }
}
