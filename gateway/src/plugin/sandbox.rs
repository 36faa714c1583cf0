//! One compiled component, and the instances that run it within its limits.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmtime::component::{Component, Linker};
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};

use super::engine::{self, Shared, TICK};
use super::{Fault, Limits, wasi};

wasmtime::component::bindgen!({ world: "plugin", exports: { default: async } });

pub use exports::keygate::plugin::policy as world;

const INTERFACE: &str = "keygate:plugin/policy@";
const VERSION: &str = "0.1.0";
const MAX_INSTANCES: usize = 8;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
const MAX_HANDLES: usize = 1024;
/// Of strings and lists, as the host holds them.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const START_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Sandbox {
    shared: &'static Shared,
    compiled: PluginPre<Allowance>,
    settings: String,
    limits: Limits,
    idle: Mutex<Vec<Instance>>,
    slots: Semaphore,
}

pub struct Instance {
    store: Store<Allowance>,
    exports: Plugin,
}

/// What an instance may still use.
struct Allowance {
    bytes: usize,
    /// Only ticks that find it running count, so a busy gateway times no plugin out.
    ticks: u128,
}

#[derive(Debug, thiserror::Error)]
#[error("it asked for more than `limits.memory`")]
struct OutOfMemory;

/// Why a plugin could not be loaded.
#[derive(Debug)]
pub enum Unfit {
    Component(String),
    Settings(String),
}

impl Sandbox {
    pub async fn load(
        bytes: &[u8],
        settings: String,
        limits: Limits,
    ) -> Result<(Self, world::Needs), Unfit> {
        let shared = engine::shared().map_err(Unfit::Component)?;
        let compiled =
            compile(shared, bytes).map_err(|error| Unfit::Component(format!("{error:#}")))?;
        let slots = Semaphore::new(MAX_INSTANCES);
        let sandbox = Self { shared, compiled, settings, limits, idle: Mutex::default(), slots };
        let _clock = shared.run_clock();
        let started = sandbox.start().await;
        let (instance, needs) = started.map_err(|error| {
            Unfit::Component(format!("it failed to start: {}", Fault::from(error)))
        })?;
        sandbox.idle.lock().push(instance);
        Ok((sandbox, needs.map_err(Unfit::Settings)?))
    }

    pub async fn on_read(&self, request: &world::Request) -> Result<world::Decision, Fault> {
        let (_slot, _clock, mut instance) = self.take().await?;
        let policy = instance.exports.keygate_plugin_policy();
        let decision = policy.call_on_read(&mut instance.store, request).await?;
        self.idle.lock().push(instance);
        Ok(decision)
    }

    pub async fn on_write(&self, request: &world::Request) -> Result<Vec<world::Purge>, Fault> {
        let (_slot, _clock, mut instance) = self.take().await?;
        let policy = instance.exports.keygate_plugin_policy();
        let purges = policy.call_on_write(&mut instance.store, request).await?;
        self.idle.lock().push(instance);
        Ok(purges)
    }

    /// Only a call that ends well puts the instance back.
    async fn take(&self) -> Result<(impl Sized, impl Sized, Instance), Fault> {
        let slot = tokio::time::timeout(QUEUE_TIMEOUT, self.slots.acquire()).await;
        let slot = slot.map_err(|_| Fault::Busy)?;
        let clock = self.shared.run_clock();
        let idle = self.idle.lock().pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None => self.start().await?.0,
        };
        allow(&mut instance.store, self.limits.timeout);
        Ok((slot, clock, instance))
    }

    async fn start(&self) -> wasmtime::Result<(Instance, Result<world::Needs, String>)> {
        let mut store =
            Store::new(&self.shared.engine, Allowance { bytes: self.limits.memory, ticks: 0 });
        store.limiter(|allowance| allowance);
        store.set_hostcall_fuel(MAX_ANSWER_BYTES);
        store.set_max_component_handles(MAX_HANDLES);
        store.epoch_deadline_callback(|mut store| {
            let ticks = &mut store.data_mut().ticks;
            *ticks = ticks.checked_sub(1).ok_or(Trap::Interrupt)?;
            // Tokio's own yield, which also lets the thread poll its sockets.
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        allow(&mut store, START_TIMEOUT);
        let exports = self.compiled.instantiate_async(&mut store).await?;
        let needs =
            exports.keygate_plugin_policy().call_configure(&mut store, &self.settings).await?;
        Ok((Instance { store, exports }, needs))
    }
}

fn compile(shared: &Shared, bytes: &[u8]) -> wasmtime::Result<PluginPre<Allowance>> {
    wasmtime::ensure!(bytes.starts_with(b"\0asm"), "it is not WebAssembly");
    let component = Component::from_binary(&shared.engine, bytes)?;
    let kind = component.component_type();
    match kind.exports(&shared.engine).find_map(|(name, _)| name.strip_prefix(INTERFACE)) {
        Some(VERSION) => {}
        Some(other) => wasmtime::bail!(
            "it was built for version {other} of the plugin world, and this keygate has {VERSION}"
        ),
        None => wasmtime::bail!("it does not export `{INTERFACE}{VERSION}`"),
    }
    let mut linker = Linker::new(&shared.engine);
    wasi::link(&mut linker, &component)?;
    PluginPre::new(linker.instantiate_pre(&component)?)
}

fn allow(store: &mut Store<Allowance>, time: Duration) {
    store.data_mut().ticks = time.as_nanos().div_ceil(TICK.as_nanos());
    store.set_epoch_deadline(1);
}

impl ResourceLimiter for Allowance {
    /// One allowance for all of a component's memories.
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.bytes = self.bytes.checked_sub(to.saturating_sub(from)).ok_or(OutOfMemory)?;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        most: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = |elements: usize| elements.saturating_mul(size_of::<usize>());
        Ok(to <= MAX_TABLE_ELEMENTS && self.memory_growing(bytes(from), bytes(to), most)?)
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Trap>() {
            Some(Trap::Interrupt) => Self::Timeout,
            _ if error.is::<OutOfMemory>() => Self::Memory,
            // Wasmtime keeps this error's type private.
            None if cause.contains("fuel allocated for hostcalls") => Self::Oversized,
            _ => Self::Trap(cause),
        }
    }
}
