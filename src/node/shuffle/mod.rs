//! The `mapreduce_shuffle` auxiliary service.
