//! The NodeManager.

pub mod aggregation;
pub mod cache;
pub mod shuffle;
pub mod worker;
