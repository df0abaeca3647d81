//! A TCP proxy between workers and the embedded engine, which can refuse connections or intercept an insert.
//!
//! It adds the engine's secret header, so workers use it as a ClickHouse server through `--clickhouse-url`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::support::environment::TestEnv;

/// The phase of an insert into `requests` at which the proxy pauses it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InsertPhase {
    /// The worker is sending the request, and the engine has received none of it.
    Sending,
    /// The engine has stored the rows, and the worker has not received the response.
    Stored,
    /// The engine has responded with an error.
    Failed,
}

/// A paused insert. Dropping it closes its connection.
pub struct PausedInsert {
    pub worker_index: usize,
    release: mpsc::Sender<()>,
}

impl PausedInsert {
    pub fn resume(self) {
        self.release.send(()).unwrap();
    }
}

pub struct InsertBreakpoint(mpsc::Receiver<PausedInsert>);

impl InsertBreakpoint {
    pub fn wait_for_insert(self) -> PausedInsert {
        self.0.recv_timeout(Duration::from_secs(120)).expect("no insert reached the breakpoint")
    }
}

#[derive(Clone)]
pub struct ClickHouseProxy(Arc<ProxyState>);

struct ProxyState {
    env: Weak<TestEnv>,
    is_disconnected: AtomicBool,
    breakpoint: Mutex<Option<(InsertPhase, Instant, mpsc::Sender<PausedInsert>)>>,
}

impl ClickHouseProxy {
    pub fn new(env: &Arc<TestEnv>) -> ClickHouseProxy {
        ClickHouseProxy(Arc::new(ProxyState {
            env: Arc::downgrade(env),
            is_disconnected: AtomicBool::new(false),
            breakpoint: Mutex::new(None),
        }))
    }

    /// Opens a port for the worker with `worker_index`, and returns its URL.
    pub fn listen(&self, worker_index: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = self.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxy = proxy.clone();
                thread::spawn(move || {
                    let _ = proxy.forward_request(&client, worker_index);
                    let _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        url
    }

    pub fn set_disconnected(&self, is_disconnected: bool) {
        self.0.is_disconnected.store(is_disconnected, Ordering::SeqCst);
    }

    /// Pauses the next insert that reaches `phase`. In-flight inserts are ignored: their worker may have exited.
    pub fn set_breakpoint(&self, phase: InsertPhase) -> InsertBreakpoint {
        let (sender, receiver) = mpsc::channel();
        *self.0.breakpoint.lock() = Some((phase, Instant::now(), sender));
        InsertBreakpoint(receiver)
    }

    /// Forwards one request. Connections are not reused, so only the request line needs parsing.
    fn forward_request(&self, client: &TcpStream, worker_index: usize) -> io::Result<()> {
        let started_at = Instant::now();
        let mut request = BufReader::new(client.try_clone()?);
        let mut request_line = String::new();
        request.read_line(&mut request_line)?;
        let is_insert = request_line.contains("query=INSERT+INTO+requests");
        let record = self
            .0
            .env
            .upgrade()
            .and_then(|env| env.read_engine_record())
            .filter(|_| !self.0.is_disconnected.load(Ordering::SeqCst));
        let record = record.ok_or(io::ErrorKind::ConnectionRefused)?;
        if is_insert {
            self.pause_at_breakpoint(InsertPhase::Sending, started_at, worker_index)?;
        }
        let mut engine = TcpStream::connect(record["url"].as_str().unwrap().trim_start_matches("http://"))?;
        let secret_header = meterbook_embedded::SECRET_HEADER;
        engine.write_all(
            format!("{request_line}{secret_header}: {}\r\nConnection: close\r\n", record["secret"].as_str().unwrap())
                .as_bytes(),
        )?;
        let mut upstream = engine.try_clone()?;
        thread::spawn(move || {
            let _ = io::copy(&mut request, &mut upstream);
            let _ = upstream.shutdown(Shutdown::Write);
        });
        let mut status = [0; 12];
        engine.read_exact(&mut status)?;
        if is_insert {
            self.pause_at_breakpoint(
                if status.ends_with(b"200") { InsertPhase::Stored } else { InsertPhase::Failed },
                started_at,
                worker_index,
            )?;
        }
        io::copy(&mut status.chain(engine), &mut &*client).map(drop)
    }

    fn pause_at_breakpoint(&self, phase: InsertPhase, started_at: Instant, worker_index: usize) -> io::Result<()> {
        let Some((.., sender)) = self
            .0
            .breakpoint
            .lock()
            .take_if(|(target_phase, set_at, _)| *target_phase == phase && *set_at < started_at)
        else {
            return Ok(());
        };
        let (release, released) = mpsc::channel();
        let _ = sender.send(PausedInsert { worker_index, release });
        released.recv().map_err(|_| io::ErrorKind::ConnectionAborted.into())
    }
}
