//! Keys, Hadoop XML and checks.
