//! Keys of the commands that talk to a cluster.

keys! {}
