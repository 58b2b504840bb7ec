//! Nodes and queues.

use serde_json::{Value, json};

use super::Table;
use keddah_model::*;

pub fn megabytes(resource: &Resource) -> String {
    if resource.memory_mb == 0 { "0".to_owned() } else { human_bytes(resource.memory_bytes()) }
}

pub fn node_table(nodes: &[NodeReport]) -> Table {
    let mut table = Table::new(&["NODE", "STATE", "MEMORY", "VCORES", "CONTAINERS", "NOTES~"]);
    for node in nodes {
        let memory = format!("{} of {}", megabytes(&node.used), megabytes(&node.capacity));
        let vcores = format!("{} of {}", node.used.vcores, node.capacity.vcores);
        let labels = node.labels.iter().map(|label| format!("label {label}"));
        let health = (!node.health_report.is_empty()).then(|| node.health_report.clone());
        let notes: Vec<_> = health.into_iter().chain(labels).collect();
        table.row(&[&node.id, &node.state, &memory, &vcores, &node.containers, &notes.join("; ")]);
    }
    table
}

pub fn node_json(node: &NodeReport) -> Value {
    json!({
        "id": node.id,
        "state": node.state,
        "http_address": node.http_address,
        "rack": node.rack,
        "labels": node.labels,
        "capacity": node.capacity,
        "used": node.used,
        "containers": node.containers,
        "health_report": node.health_report,
    })
}

pub fn queue_table(root: &QueueDetail) -> Table {
    let mut table =
        Table::new(&["QUEUE~", "STATE", "USED", "GUARANTEE", "MAXIMUM", "PENDING", "RUN", "WAIT"]);
    for queue in root.flatten() {
        let [used, guaranteed, maximum, pending] =
            [&queue.used, &queue.guaranteed, &queue.maximum, &queue.pending].map(megabytes);
        let (running, waiting) = (queue.running_applications, queue.waiting_applications);
        table.row(&[
            &queue.path,
            &queue.state,
            &used,
            &guaranteed,
            &maximum,
            &pending,
            &running,
            &waiting,
        ]);
    }
    table
}

pub fn queue_json(queue: &QueueDetail) -> Value {
    json!({
        "path": queue.path,
        "state": queue.state,
        "guaranteed": queue.guaranteed,
        "maximum": queue.maximum,
        "used": queue.used,
        "pending": queue.pending,
        "running_applications": queue.running_applications,
        "waiting_applications": queue.waiting_applications,
    })
}
