//! Keys of the shuffle service and log aggregation.

keys! {}
