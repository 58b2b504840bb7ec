//! Keys of the NodeManager.

keys! {}
