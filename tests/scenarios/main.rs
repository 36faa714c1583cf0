//! The real binary, between real clients, upstreams and Redis servers.

mod admin;
mod collapsing;
mod config;
mod deployments;
mod failover;
mod fleet_lock;
mod freshness;
mod identity;
mod invalidation;
mod keys;
mod leaks;
mod leases;
mod outbox;
mod plugins;
mod proxying;
mod purge_log;
mod renewal;
mod routing;
mod searches;
mod setup;
mod streams;
mod tiers;
mod variants;
mod writes;
