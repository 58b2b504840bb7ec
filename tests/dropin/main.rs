//! keddah among Hadoop's own daemons, clients and applications.

mod hadoop;
