//! The packages, installed for real under systemd.

mod guest;
