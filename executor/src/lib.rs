//! The privileged half of the keddah node agent.
//!
//! The executor is single-threaded and forks once per request. It takes ids from the NodeManager and
//! derives every path and account from its own policy. This library only backs keddah's binaries.

mod account;
mod answerer;
mod cgroup;
mod directories;
mod handover;
mod layout;
mod monitor;
mod policy_file;
mod processes;
mod requests;
mod sandbox;
mod server;
mod state;
#[allow(unsafe_code, reason = "the one home of system calls that have no safe wrapper")]
mod sys;
mod tree;
mod worker;

pub use policy_file::parse as parse_policy;
pub use server::{check_policy_file, serve_embedded, serve_policy_file};
