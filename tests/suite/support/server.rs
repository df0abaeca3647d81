//! A `meterbook serve` process on a free loopback port. It dereferences to an [`HttpClient`] with the admin key.

use std::fs::File;
use std::net::TcpListener;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;

use super::environment::{ADMIN_KEY, TestEnv};
use super::http::HttpClient;
use super::memory::{MIB, cap_memory, read_peak_rss_bytes};
use super::signal::send_signal;
use super::wait::poll_until;

pub struct TestServer {
    process: Child,
    client: HttpClient,
    log_path: PathBuf,
    pub env: Arc<TestEnv>,
}

impl TestServer {
    pub fn start() -> Self {
        Self::start_with(Arc::new(TestEnv::new()), &[])
    }

    /// Starts `serve` in `env`, with `arguments` appended to the command line.
    pub fn start_with(env: Arc<TestEnv>, arguments: &[&str]) -> Self {
        Self::start_command(env, &[&["serve"], arguments].concat())
    }

    /// Starts any subcommand that accepts `--listen` and serves `/readyz`, and waits until it is ready.
    pub fn start_command(env: Arc<TestEnv>, arguments: &[&str]) -> Self {
        loop {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let log_path = env.resolve_path(&format!("{}.log", address.port()));
            let log_file = File::create(&log_path).unwrap();
            let mut command = env.build_command(arguments);
            command
                .args(["--listen", &address.to_string()])
                .stdin(Stdio::null())
                .stdout(log_file.try_clone().unwrap())
                .stderr(log_file);
            let client = HttpClient::new(&format!("http://{address}")).with_key(ADMIN_KEY);
            let mut server = Self { process: command.spawn().unwrap(), client, log_path, env: Arc::clone(&env) };
            let is_ready = poll_until("the server to be ready", || match server.process.try_wait().unwrap() {
                Some(_) => Some(false),
                None => server
                    .try_send_request("GET", "/readyz", b"")
                    .is_ok_and(|response| response.status == 200)
                    .then_some(true),
            });
            if is_ready {
                return server;
            }
            // Another process bound the port after it was chosen, so retry with a new one.
            assert!(server.read_log().contains("cannot listen"), "the server did not start");
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Caps the server's memory at 2 GiB. The engine is already running, so it does not inherit the cap.
    pub fn with_memory_cap(self) -> Self {
        cap_memory(self.pid(), 2048 * MIB);
        self
    }

    /// Prints the server's peak RSS, and asserts that it is below `limit_mib`.
    #[track_caller]
    pub fn assert_peak_rss_below(&self, limit_mib: u64) {
        let peak_mib = read_peak_rss_bytes(self.pid()).expect("the server has exited") / MIB;
        println!("peak RSS: {peak_mib} MiB");
        assert!(peak_mib < limit_mib, "peak RSS is {peak_mib} MiB, and the limit is {limit_mib} MiB");
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log_path).unwrap_or_default()
    }

    /// Returns a client that sends no API key.
    pub fn create_anonymous_client(&self) -> HttpClient {
        HttpClient::new(&self.url)
    }

    pub fn send_signal(&self, name: &str) {
        send_signal(self.process.id().into(), name);
    }

    /// Sends a signal such as `TERM` or `KILL`, and waits for the process to exit.
    pub fn stop(mut self, signal_name: &str) -> ExitStatus {
        self.send_signal(signal_name);
        self.process.wait().unwrap()
    }
}

impl Deref for TestServer {
    type Target = HttpClient;

    fn deref(&self) -> &HttpClient {
        &self.client
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.read_log());
        }
        let _ = (self.process.kill(), self.process.wait());
    }
}
