//! A coordinator and workers, each a process with its own state folder.

use super::Rowcall;
use super::command::Running;

/// They start as passwords do, so that a leak is found.
pub const CLIENT_TOKEN: &str = "hush-the-token-of-clients";
pub const WORKER_TOKEN: &str = "hush-the-token-of-workers";

const ANY_PORT: &str = "127.0.0.1:0";

pub struct Cluster {
    pub workers: Vec<Running>,
    pub coordinator: Running,
    /// Its commands go to the coordinator.
    pub client: Rowcall,
    /// Holds the coordinator's job store.
    pub host: Rowcall,
    worker_host: Rowcall,
    pub url: String,
}

impl Cluster {
    pub fn start(workers: usize) -> Self {
        Self::start_with(workers, &[])
    }

    pub fn kill_and_restart_coordinator(&mut self) {
        let listen = self.url.trim_start_matches("http://");
        self.coordinator.kill();
        self.coordinator = self.host.command(["coordinator", "--listen", listen]).spawn();
        announced(&mut self.coordinator, "listening on");
    }

    pub fn start_with(workers: usize, flags: &[&str]) -> Self {
        Self::launch(Rowcall::new(), workers, flags, &[])
    }

    /// The coordinator runs as `host`. It and the workers get the variables.
    pub fn start_on(host: Rowcall, workers: usize, variables: &[(&str, &str)]) -> Self {
        Self::launch(host, workers, &[], variables)
    }

    fn launch(host: Rowcall, workers: usize, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let (client_token, worker_token) = (("ROWCALL_TOKEN", CLIENT_TOKEN), ("ROWCALL_WORKER_TOKEN", WORKER_TOKEN));
        let host = host.with(&[client_token, worker_token]).with(variables);
        let mut coordinator =
            host.command(["coordinator", "--listen", ANY_PORT, "--metrics-listen", ANY_PORT]).args(flags).spawn();
        let url = format!("http://{}", announced(&mut coordinator, "listening on"));
        let client = Rowcall::client_of(&url).with(&[client_token]);
        let worker_host = Rowcall::new().with(&[worker_token]).with(variables);
        let mut cluster = Self { workers: Vec::new(), coordinator, client, host, worker_host, url };
        for _ in 0..workers {
            cluster.add_worker();
        }
        cluster
    }

    pub fn add_worker(&mut self) {
        self.workers.push(
            self.worker_host
                .command(["worker", "--coordinator", &self.url, "--slots", "2", "--metrics-listen", ANY_PORT])
                .spawn(),
        );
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

/// Waits for the address that a process prints after these words.
pub fn announced(process: &mut Running, words: &str) -> String {
    let address = |it: &Running| Some(it.stderr().split_once(words)?.1.split_once(['\n', '"'])?.0.trim().to_owned());
    process.wait_until(&format!("it is {words} an address"), |it| address(it).is_some());
    address(process).unwrap()
}
