//! Keys of the file systems.

keys! {}
