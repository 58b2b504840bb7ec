//! keddah: a NodeManager for Hadoop YARN that isolates what it runs, and a ResourceManager to pair with.
//!
//! The product's interfaces are its command line, protocols and configuration. This library only
//! backs the `keddah` binary.
#![forbid(unsafe_code)]

mod cli;
mod client;
mod config;
#[cfg(feature = "internals")]
mod fuzz;
mod model;
mod node;
mod rm;
mod storage;
mod store;
mod web;
mod wire;

#[doc(hidden)]
pub use cli::main;

/// For this repository's tests only; changes without notice.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod cache {
        pub use crate::config::Config;
        pub use crate::node::cache::*;
        pub use crate::node::worker::*;
        pub use crate::store::*;
    }
    pub mod fuzz {
        pub use crate::fuzz::*;
    }
    pub mod storage {
        pub use crate::storage::*;
    }
    pub mod model {
        pub use crate::model::*;
    }
    pub mod wire {
        pub use crate::wire::*;
    }
}
