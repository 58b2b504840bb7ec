//! Takes a container's resources from the cache.

use std::time::Instant;

use futures_util::future::try_join_all;
use keddah_model::LaunchContext;

use super::Task;
use crate::cache::Lease;
use crate::core::Outcome;

impl Task {
    pub(super) async fn localize(&mut self, user: &str, context: &LaunchContext) -> Outcome {
        let (began, parts, application) =
            (Instant::now(), self.node.parts(), self.id.application());
        let acquire =
            |resource| parts.cache.acquire(user, application, resource, &context.credentials);
        let leases = match try_join_all(context.resources.values().map(acquire)).await {
            Ok(leases) => leases,
            Err(error) => {
                // A disk may be the cause, and the node must not go on taking work if so.
                self.disks.check().await;
                return Outcome::Localized(Err(error.to_string()));
            }
        };
        // A resource with several link names counts once, and as a miss if any of them was.
        let mut entries: Vec<&Lease> = leases.iter().collect();
        entries.sort_by_key(|lease| (lease.path(), lease.was_hit()));
        entries.dedup_by_key(|lease| lease.path().to_owned());
        let those = |hit: bool| entries.iter().filter(move |lease| lease.was_hit() == hit);
        let bytes = |hit: bool| those(hit).map(|lease| lease.bytes()).sum();
        let (hits, misses) = (those(true).count() as u64, those(false).count() as u64);
        self.localization_counters =
            [bytes(false), bytes(true), misses, hits, began.elapsed().as_millis() as u64];
        parts.metrics.localized(began.elapsed(), hits, misses);
        self.leases = leases;
        let paths = self.leases.iter().map(|lease| lease.path().to_owned());
        Outcome::Localized(Ok(context.resources.keys().cloned().zip(paths).collect()))
    }
}
