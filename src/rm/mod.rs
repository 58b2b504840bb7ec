//! The ResourceManager.
