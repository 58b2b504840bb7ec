//! Against real HDFS, Spark and MinIO.

mod hdfs;
mod s3;
