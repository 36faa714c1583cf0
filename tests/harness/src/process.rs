//! Child processes that end with their owner.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::eventually;

pub struct Process {
    child: Child,
    output: Arc<Mutex<String>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.get_program().to_owned();
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("could not run {program:?}: {error}"));
        let output = Arc::default();
        record(child.stdout.take().expect("piped"), Arc::clone(&output));
        record(child.stderr.take().expect("piped"), Arc::clone(&output));
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far, to either stream.
    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    /// Waits for a line that holds `marker`, and returns what follows the marker.
    pub async fn says(&mut self, marker: &str) -> String {
        let rest = |output: &str| Some(output.split_once(marker)?.1.lines().next()?.to_owned());
        eventually(&format!("a process says `{marker}`"), async || {
            self.has_ended() || self.output.lock().contains(marker)
        })
        .await;
        let output = self.output();
        rest(&output).unwrap_or_else(|| panic!("a process ended before `{marker}`:\n{output}"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("a process exits", async || self.has_ended()).await;
        self.child.wait().expect("a child can be waited for")
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Whether it has exited, and all its output is read.
    fn has_ended(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(_))) && Arc::strong_count(&self.output) == 1
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- process {} said:\n{}", self.id(), self.output());
        }
    }
}

fn record(stream: impl Read + Send + 'static, output: Arc<Mutex<String>>) {
    std::thread::spawn(move || {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            output.lock().push_str(&format!("{line}\n"));
        }
    });
}

/// For a server that cannot bind port 0, or that must come back on the same port.
///
/// The ports lie below those that the kernel hands out, so no connection takes one meanwhile.
pub fn free_address() -> SocketAddr {
    const FIRST: u32 = 10_000;
    const COUNT: u32 = 10_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(997) % COUNT;
    let ports = (0..COUNT).map(|_| FIRST + (start + TAKEN.fetch_add(1, Relaxed)) % COUNT);
    ports
        .map(|port| SocketAddr::from(([127, 0, 0, 1], port as u16)))
        .find(|address| TcpListener::bind(address).is_ok())
        .expect("a port is free")
}
