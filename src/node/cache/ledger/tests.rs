use std::path::PathBuf;

use proptest::prelude::*;

use super::*;
use crate::cache::key::{Scope, Version};
use crate::cache::protocol::Fetched;
use keddah_model::ResourceKind;

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, id: 1 };
const BOUNDS: Bounds = Bounds { target_bytes: 300, downloads_per_server: 2, downloads: 6 };

fn key(name: impl ToString) -> Key {
    let name = name.to_string();
    Key {
        scope: Scope::Public,
        version: Version::Digest(name.clone()),
        name,
        kind: ResourceKind::File,
        pattern: None,
    }
}

/// Of 100 bytes.
fn record(key: &Key, number: u64) -> Record {
    Record {
        key: key.clone(),
        url: String::new(),
        local_dir: PathBuf::from(format!("/disk{}", number % 2)),
        number,
        content: Fetched { bytes: 100, ..Fetched::default() },
        hits: 0,
        last_used: number as Millis,
        unflushed_in: None,
        stamp: None,
    }
}

fn restored(count: u64) -> Ledger {
    Ledger::new(BOUNDS, (0..count).map(|number| record(&key(number), number)).collect())
}

fn ask(ledger: &mut Ledger, name: impl ToString, server: &str) -> Claim {
    ledger.claim(&key(name), server, APPLICATION, 1000).0
}

fn removed(ledger: &mut Ledger) -> Vec<u64> {
    let number = |action| match action {
        Action::Remove(record) => Some(record.number),
        _ => None,
    };
    ledger.poll_actions().into_iter().filter_map(number).collect()
}

#[test]
fn a_download_is_shared_and_ends_with_its_last_waiter() {
    let mut ledger = restored(0);
    let (first, second) = (ask(&mut ledger, "a", "s"), ask(&mut ledger, "a", "s"));
    assert_eq!(ledger.poll_actions(), [Action::Start(first.entry)]);
    ledger.release(first, 0);
    assert_eq!(ledger.poll_actions(), []);
    ledger.release(second, 0);
    assert_eq!(ledger.poll_actions(), [Action::Cancel(first.entry)]);
}

#[test]
fn eviction_waits_for_recovery_and_takes_the_least_recently_used() {
    let mut ledger = restored(6);
    assert_eq!(removed(&mut ledger), [0; 0]);
    assert_eq!(ledger.evict(|_| true, 1000), []);
    ledger.claim_again(0).unwrap();
    let used_lately = ask(&mut ledger, 1, "s");
    ledger.release(used_lately, 1000);
    ledger.start_evicting();
    assert_eq!(removed(&mut ledger), [2, 3, 4]);

    let on_disk_1 = ledger.evict(|record| record.local_dir.ends_with("disk1"), 1);
    assert_eq!(on_disk_1.iter().map(|record| record.number).collect::<Vec<_>>(), [5]);
}

#[test]
fn silent_downloads_give_way_up_to_half_of_all_places() {
    let mut ledger = restored(0);
    let claims: Vec<Claim> = (0..5).map(|name| ask(&mut ledger, name, "hung")).collect();
    assert_eq!(ledger.poll_actions(), [0, 1].map(|index| Action::Start(claims[index].entry)));
    claims.iter().for_each(|claim| ledger.set_silent(claim.entry, true));
    assert_eq!(ledger.poll_actions(), [Action::Start(claims[2].entry)]);
    ledger.set_silent(claims[2].entry, true);
    let elsewhere = ask(&mut ledger, "other", "healthy");
    assert_eq!(ledger.poll_actions(), [Action::Start(elsewhere.entry)]);
}

#[test]
fn a_lost_entry_is_fetched_anew_and_removed_after_its_last_holder() {
    let mut ledger = restored(1);
    let old = ask(&mut ledger, 0, "s");
    ledger.lost(old.entry);
    let new = ask(&mut ledger, 0, "s");
    assert_eq!(ledger.poll_actions(), [Action::Start(new.entry)]);
    ledger.release(old, 0);
    assert_eq!(removed(&mut ledger), [0]);
    assert_eq!(ask(&mut ledger, 0, "s").entry, new.entry);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_history_keeps_the_bounds_and_what_is_held(events in prop::collection::vec((0..9_u8, 0..12_usize), 0..200)) {
        let mut ledger = restored(0);
        ledger.start_evicting();
        let (mut claims, mut running) = (Vec::<Claim>::new(), Vec::<EntryId>::new());
        let mut on_disk = BTreeMap::<u64, EntryId>::new();
        for (now, (event, pick)) in (0_u64..).zip(events) {
            let mut gone = Vec::new();
            match event {
                0..=2 => claims.push(ask(&mut ledger, pick, &format!("server{}", pick % 3))),
                3 | 4 if !claims.is_empty() => ledger.release(claims.swap_remove(pick % claims.len()), now as Millis),
                5 | 6 if !running.is_empty() => {
                    let id = running.swap_remove(pick % running.len());
                    if pick % 4 == 0 {
                        ledger.download_failed(id);
                    } else {
                        ledger.downloaded(id, record(&ledger.entries[&id].key, now));
                        on_disk.insert(now, id);
                    }
                }
                7 if !running.is_empty() => ledger.set_silent(running[pick % running.len()], true),
                8 if pick < 3 => gone = ledger.evict(|_| true, 150),
                8 => on_disk.values().nth(pick - 3).into_iter().for_each(|id| ledger.lost(*id)),
                _ => {}
            }
            for action in ledger.poll_actions() {
                match action {
                    Action::Start(id) => running.push(id),
                    Action::Cancel(id) => {
                        prop_assert!(claims.iter().all(|claim| claim.entry != id));
                        running.retain(|other| *other != id);
                    }
                    Action::Remove(record) => gone.push(*record),
                }
            }
            let is_held = |id: &EntryId| claims.iter().any(|claim| claim.entry == *id);
            for record in gone {
                prop_assert!(!is_held(&on_disk.remove(&record.number).unwrap()));
            }
            prop_assert!(running.len() <= BOUNDS.downloads);
            prop_assert!(ledger.queued.is_empty() || !running.is_empty());
            prop_assert_eq!(ledger.evictable_bytes, 100 * on_disk.len() as u64);
            prop_assert!(ledger.evictable_bytes <= BOUNDS.target_bytes || on_disk.values().all(is_held));
        }
    }
}
