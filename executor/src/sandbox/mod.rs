//! The kernel's means of confinement, one to a file. `launch` puts them in order.

pub mod init;
pub mod mounts;
pub mod privileges;
mod seccomp;

pub use seccomp::Seccomp;
