use keddah_model::*;

/// A node of 4 GB that exists only as its registration. Nothing may be launched on it.
pub fn registration(host: &str) -> RegisterNode {
    RegisterNode {
        node: NodeId { host: host.to_owned(), port: 1 },
        http_port: 2,
        resource: Resource::new(4096, 4),
        version: HADOOP_VERSION.to_owned(),
        containers: Vec::new(),
        running_applications: Vec::new(),
        labels: None,
        physical_resource: None,
        log_reports: Vec::new(),
        status: None,
    }
}
