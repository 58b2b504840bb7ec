//! The options that every command takes.
