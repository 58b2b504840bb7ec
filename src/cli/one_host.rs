//! A whole cluster on this host, for `run` and `local`.
