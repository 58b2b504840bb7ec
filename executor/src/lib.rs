//! The privileged half of the keddah node agent.

pub mod protocol;
