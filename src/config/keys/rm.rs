//! Keys of the ResourceManager.

keys! {}
