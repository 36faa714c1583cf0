//! The rules by which keygate keys, stores and purges responses.
//!
//! Nothing here does I/O or reads a clock, so every rule can be tested as a plain function.

pub mod conditional;
pub mod digest;
pub mod directives;
pub mod fields;
pub mod freshness;
pub mod key;
pub mod outcome;
pub mod path;
pub mod policy;
pub mod query;
pub mod range;
pub mod renewal;
pub mod scope;
pub mod storable;
pub mod tag;
pub mod template;
pub mod vary;
pub mod write;

#[cfg(test)]
mod testing;
