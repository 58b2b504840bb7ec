//! REST routes, pages and metrics of both daemons.

pub mod cluster;
pub mod node;
mod page;
mod problem;
mod server;
