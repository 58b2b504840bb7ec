//! A real NodeManager and executor, under a ResourceManager that the tests script.

mod health;
mod lifecycle;
mod reload;
mod restarts;
mod rig;
mod tokens;
