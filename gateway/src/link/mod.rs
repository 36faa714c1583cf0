//! Reaching Redis: which servers are primaries, and RESP3 connections with client tracking.

mod backoff;
mod connection;
mod layout;
mod quorum;
mod server;
mod topology;
mod witness;

pub use backoff::Backoff;
pub use connection::{Link, LinkError, Push};
pub use layout::Layout;
pub use server::{Address, Deployment, Discovery, Server};
pub use topology::{Tenure, Topology};
