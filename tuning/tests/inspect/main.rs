//! The checks, through the crate's public interface.

mod boot;
mod fixture;
mod hosts;
mod live;
mod rules;
