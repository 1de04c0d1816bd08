//! A coordinator and workers, each a process with its own state folder.

use super::Rowcall;
use super::command::Running;

pub struct Cluster {
    pub workers: Vec<Running>,
    pub coordinator: Running,
    /// Its commands go to the coordinator.
    pub client: Rowcall,
    /// Holds the coordinator's job store.
    pub host: Rowcall,
    worker_host: Rowcall,
    url: String,
}

impl Cluster {
    pub fn start(workers: usize) -> Self {
        Self::start_with(workers, &[])
    }

    pub fn kill_and_restart_coordinator(&mut self) {
        let listen = address(&self.coordinator).unwrap();
        self.coordinator.kill();
        self.coordinator = self.host.command(["coordinator", "--listen", &listen]).spawn();
        self.coordinator.wait_until("the coordinator listens", |it| address(it).is_some());
    }

    pub fn start_with(workers: usize, flags: &[&str]) -> Self {
        let host = Rowcall::new();
        let mut coordinator = host.command(["coordinator", "--listen", "127.0.0.1:0"]).args(flags).spawn();
        coordinator.wait_until("the coordinator listens", |it| address(it).is_some());
        let url = format!("http://{}", address(&coordinator).unwrap());
        let client = Rowcall::client_of(&url);
        let mut cluster = Self { workers: Vec::new(), coordinator, client, host, worker_host: Rowcall::new(), url };
        for _ in 0..workers {
            cluster.add_worker();
        }
        cluster
    }

    pub fn add_worker(&mut self) {
        self.workers.push(self.worker_host.command(["worker", "--coordinator", &self.url, "--slots", "2"]).spawn());
    }

    /// Submits a comparison with `--detach` and returns the job's id.
    pub fn submit(&self, args: &[&str]) -> String {
        let stdout = self.client.command(["compare", "--detach"]).args(args).run().exits(0).stdout;
        assert_eq!(stdout.split_whitespace().count(), 1, "--detach prints only the id, not {stdout:?}");
        stdout.trim().into()
    }

    pub fn logs(&self) -> String {
        self.workers.iter().chain([&self.coordinator]).map(Running::stderr).collect()
    }
}

fn address(coordinator: &Running) -> Option<String> {
    let stderr = coordinator.stderr();
    let (line, _) = stderr.split_once("listening on ")?.1.split_once('\n')?;
    line.split_whitespace().next().map(str::to_owned)
}
