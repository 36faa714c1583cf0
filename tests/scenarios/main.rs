//! The real binary, between real clients, upstreams and Redis servers.

mod admin;
mod collapsing;
mod config;
mod freshness;
mod identity;
mod invalidation;
mod keys;
mod leaks;
mod plugins;
mod proxying;
mod routing;
mod setup;
mod streams;
mod tiers;
mod variants;
mod writes;
