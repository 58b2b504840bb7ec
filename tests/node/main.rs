//! A real NodeManager and executor, under a ResourceManager that the tests script.

mod fake_rm;
mod health;
mod lifecycle;
mod reload;
mod restarts;
mod rig;
mod tokens;
