//! Hadoop IPC, SASL, tokens and the schema. Wire types stop here.
