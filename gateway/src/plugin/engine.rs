//! The WebAssembly engine that all plugins share, and the clock that interrupts them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Config, Engine};

/// How long a plugin runs before it must let other requests have the thread.
pub const TICK: Duration = Duration::from_millis(2);

static RUNNING: AtomicUsize = AtomicUsize::new(0);

pub struct Shared {
    pub engine: Engine,
    ticker: Thread,
}

/// Keeps the clock ticking.
pub struct Running(());

pub fn shared() -> Result<&'static Shared, String> {
    static SHARED: OnceLock<Result<Shared, String>> = OnceLock::new();
    let started = SHARED.get_or_init(|| start().map_err(|error| format!("{error:#}")));
    started.as_ref().map_err(Clone::clone)
}

fn start() -> wasmtime::Result<Shared> {
    let engine = Engine::new(Config::new().epoch_interruption(true))?;
    let ticked = engine.clone();
    let ticker = thread::Builder::new().name("plugin-clock".into()).spawn(move || {
        loop {
            thread::sleep(TICK);
            ticked.increment_epoch();
            if RUNNING.load(SeqCst) == 0 {
                thread::park();
            }
        }
    })?;
    Ok(Shared { engine, ticker: ticker.thread().clone() })
}

impl Shared {
    pub fn run_clock(&self) -> Running {
        RUNNING.fetch_add(1, SeqCst);
        self.ticker.unpark();
        Running(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}
