//! As much of WASI as standard libraries need to start, with nothing behind it.
//!
//! Clocks stand still and output is dropped, so that an answer depends only on its inputs.
//! Every other import, files and sockets among them, traps.

use wasmtime::component::{
    Component, ComponentType, Linker, LinkerInstance, Lower, Resource, WasmList,
};

/// Wasmtime gives every stubbed resource this one type.
type Handle = Resource<()>;

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "the type must match WASI's, though no stream fails")]
enum StreamError {
    #[component(name = "last-operation-failed")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

#[derive(ComponentType, Lower, Default)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

pub fn link<T>(linker: &mut Linker<T>, component: &Component) -> wasmtime::Result<()> {
    linker.allow_shadowing(true).define_unknown_imports_as_traps(component)?;
    for (import, _) in component.component_type().imports(component.engine()) {
        if let Some((interface, _)) = import.split_once("@0.2.") {
            define(interface, &mut linker.instance(import)?)?;
        }
    }
    Ok(())
}

fn define<T>(interface: &str, to: &mut LinkerInstance<'_, T>) -> wasmtime::Result<()> {
    match interface {
        "wasi:cli/environment" => {
            constant(to, "get-environment", Vec::<(String, String)>::new)?;
            constant(to, "get-arguments", Vec::<String>::new)?;
            constant(to, "initial-cwd", || None::<String>)
        }
        "wasi:cli/stdin" => constant(to, "get-stdin", handle),
        "wasi:cli/stdout" => constant(to, "get-stdout", handle),
        "wasi:cli/stderr" => constant(to, "get-stderr", handle),
        "wasi:cli/terminal-stdin" => constant(to, "get-terminal-stdin", || None::<Handle>),
        "wasi:cli/terminal-stdout" => constant(to, "get-terminal-stdout", || None::<Handle>),
        "wasi:cli/terminal-stderr" => constant(to, "get-terminal-stderr", || None::<Handle>),
        "wasi:clocks/monotonic-clock" => constant(to, "now", || 0u64),
        "wasi:clocks/wall-clock" => constant(to, "now", Datetime::default),
        "wasi:filesystem/preopens" => constant(to, "get-directories", Vec::<(Handle, String)>::new),
        "wasi:random/insecure-seed" => constant(to, "insecure-seed", || (0u64, 0u64)),
        "wasi:io/poll" => to.func_wrap("[method]pollable.block", |_, _: (Handle,)| Ok(())),
        "wasi:io/streams" => discard_output(to),
        _ => Ok(()),
    }
}

fn discard_output<T>(to: &mut LinkerInstance<'_, T>) -> wasmtime::Result<()> {
    let method = |name| format!("[method]output-stream.{name}");
    let done = || Ok((Ok::<(), StreamError>(()),));
    for name in ["write", "blocking-write-and-flush"] {
        to.func_wrap(&method(name), move |_, _: (Handle, WasmList<u8>)| done())?;
    }
    for name in ["flush", "blocking-flush"] {
        to.func_wrap(&method(name), move |_, _: (Handle,)| done())?;
    }
    to.func_wrap(&method("check-write"), |_, _: (Handle,)| Ok((Ok::<u64, StreamError>(1 << 20),)))?;
    to.func_wrap(&method("subscribe"), |_, _: (Handle,)| Ok((handle(),)))
}

fn constant<T, R: Lower + 'static>(
    to: &mut LinkerInstance<'_, T>,
    name: &str,
    value: fn() -> R,
) -> wasmtime::Result<()> {
    to.func_wrap(name, move |_, ()| Ok((value(),)))
}

fn handle() -> Handle {
    Resource::new_own(0)
}
