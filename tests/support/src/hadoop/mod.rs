//! Real Hadoop and Spark, for the hadoop stage.
