//! Any sequence of well-formed calls, against the ResourceManager's core.

use super::acl::Principal;
use super::cluster::Cluster;
use super::hosts::Location;
use super::settings::{Policy, load_queues};
use crate::config::Config;
use crate::fuzz::Target;
use crate::model::*;
use crate::wire::protobuf::{Decoded, Message, put_delimited, take_delimited};

const STARTED_AT: Millis = 17;
const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: STARTED_AT, id: 1 };
const ATTEMPT: AttemptId = AttemptId { application: APPLICATION, attempt: 1 };

/// An input is a series of these: a byte for the call and the time that passes, and its message.
fn call(cluster: &mut Cluster, kind: u8, bytes: &[u8]) -> Decoded<()> {
    let ann = Principal { name: "ann".into(), ..Principal::default() };
    match kind % 8 {
        0 => {
            let location = Location { address: String::new(), rack: "/rack".into() };
            cluster.register_node(&Message::from_bytes(bytes)?, location);
        }
        1 => _ = cluster.heartbeat(&Message::from_bytes(bytes)?),
        2 => _ = cluster.submit(&ann, Message::from_bytes(bytes)?),
        3 => _ = cluster.register_master(ATTEMPT, &Message::from_bytes(bytes)?),
        4 => {
            _ = cluster
                .allocate(&AmTokenId { attempt: ATTEMPT, key_id: 0 }, &Message::from_bytes(bytes)?)
        }
        5 => _ = cluster.finish_master(ATTEMPT, &Message::from_bytes(bytes)?),
        6 => cluster.unregister_node(&Message::from_bytes(bytes)?),
        _ => {
            _ = (
                cluster.overview(),
                cluster.application_reports(&ann, &Message::from_bytes(bytes)?),
            )
        }
    }
    Ok(())
}

fn run(mut input: &[u8]) {
    let config = Config::from_pairs([("yarn.resourcemanager.scheduler.monitor.enable", "true")]);
    let (policy, queues) = (Policy::load(&config).unwrap(), load_queues(&config).unwrap());
    let mut cluster = Cluster::start(policy, queues, Default::default(), STARTED_AT).unwrap();
    let mut now = STARTED_AT;
    cluster.step(now, Cluster::new_application);
    while let Some((&kind, rest)) = input.split_first() {
        input = rest;
        let Ok(message) = take_delimited(&mut input) else { return };
        now += 1 << (kind / 8).min(22);
        let _ = cluster.step(now, |cluster| call(cluster, kind, message));
    }
}

/// The life of one application, call by call.
pub fn sample_calls() -> [(u8, Vec<u8>); 9] {
    let node = NodeId { host: "n".into(), port: 1 };
    let mut size = Resource::new(1024, 1);
    size.custom.insert("gpu".into(), 1);
    let registration = RegisterNode {
        node: node.clone(),
        http_port: 2,
        resource: Resource { custom: [("gpu".into(), 4)].into(), ..Resource::new(8192, 8) },
        version: String::new(),
        containers: Vec::new(),
        running_applications: vec![APPLICATION],
        labels: Some(Vec::new()),
        physical_resource: None,
        log_reports: Vec::new(),
        status: None,
    };
    let container = |sequence| ContainerId::new(ATTEMPT, 0, sequence);
    let status = |(sequence, state)| ContainerStatus {
        id: container(sequence),
        state,
        sub_state: SubState::Running,
        exit_code: ExitCode(1),
        diagnostics: "d".into(),
        resource: size.clone(),
    };
    let status = NodeStatus {
        node: node.clone(),
        response_id: 0,
        containers: [(1, ContainerState::Running), (2, ContainerState::Complete)]
            .map(status)
            .into(),
        health: NodeHealth { healthy: true, ..NodeHealth::default() },
        keep_alive_applications: Vec::new(),
        containers_utilization: Utilization::default(),
        node_utilization: Utilization::default(),
        increased_containers: Vec::new(),
    };
    let (labels, log_reports) = (None, Vec::new());
    let heartbeat = Heartbeat {
        status,
        container_key_id: 0,
        nm_key_id: 0,
        labels,
        log_reports,
        token_sequence: 0,
    };
    let mut submission = Submission::new(APPLICATION, LaunchContext::default(), size.clone());
    (submission.lifetime_seconds, submission.failure_validity_ms) = (Some(3600), Some(1000));
    let asks = vec![ResourceRequest::anywhere(size.clone(), 2)];
    let update = UpdateRequest {
        version: 0,
        container: container(3),
        kind: UpdateKind::Increase,
        resource: Some(Resource { memory_mb: 2048, ..size }),
    };
    let change = AllocateRequest {
        response_id: 1,
        updates: vec![update],
        releases: vec![container(2)],
        ..Default::default()
    };
    [
        (0, registration.to_bytes()),
        (2, submission.to_bytes()),
        (3, RegisterMaster::default().to_bytes()),
        (4, AllocateRequest { asks, ..Default::default() }.to_bytes()),
        (1, heartbeat.to_bytes()),
        (4, change.to_bytes()),
        (7, Vec::new()),
        (6, node.to_bytes()),
        (5, FinishMaster::default().to_bytes()),
    ]
}

fn samples() -> Vec<Vec<u8>> {
    let mut input = Vec::new();
    for (kind, message) in sample_calls() {
        input.push(kind);
        put_delimited(&mut input, &message);
    }
    vec![input]
}

pub const CALLS: Target = Target { name: "resourcemanager", samples, run };
