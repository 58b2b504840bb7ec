//! Any sequence of well-formed calls, against the ResourceManager's core, which is private.

use std::time::Duration;

use super::acl::Principal;
use super::cluster::Cluster;
use super::hosts::Location;
use super::settings::{Policy, load_queues};
use keddah_config::Config;
use keddah_model::*;
use keddah_wire::protobuf::{Decoded, Message, take_delimited};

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

pub fn run(mut input: &[u8]) {
    let config = Config::from_pairs([("yarn.resourcemanager.scheduler.monitor.enable", "true")]);
    let (policy, queues) = (Policy::load(&config).unwrap(), load_queues(&config).unwrap());
    let mut now = Now { moment: Moment::default(), wall: STARTED_AT };
    let mut cluster = Cluster::start(policy, queues, Default::default(), now).unwrap();
    cluster.step(now, Cluster::new_application);
    while let Some((&kind, rest)) = input.split_first() {
        input = rest;
        let Ok(message) = take_delimited(&mut input) else { return };
        now = now + Duration::from_millis(1 << (kind / 8).min(22));
        let _ = cluster.step(now, |cluster| call(cluster, kind, message));
    }
}

#[test]
fn no_damage_to_a_sequence_of_calls_makes_the_core_panic() {
    keddah_fuzz::calls::target(run).assert_survives_damage();
}
