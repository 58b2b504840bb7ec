//! The connections that have not yet said who they are. A newcomer displaces the oldest, so that
//! idle ones cannot lock out a peer that is quick.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

const MOST_IN_ALL: usize = 4096;
const MOST_FROM_ONE_HOST: usize = 512;

#[derive(Default)]
struct Waiting {
    arrivals: u64,
    all: BTreeMap<u64, (IpAddr, CancellationToken)>,
    by_host: HashMap<IpAddr, BTreeSet<u64>>,
}

impl Waiting {
    fn remove(&mut self, arrival: u64) {
        let Some((host, displaced)) = self.all.remove(&arrival) else { return };
        displaced.cancel();
        let mut others = self.by_host.remove(&host).unwrap_or_default();
        others.remove(&arrival);
        self.by_host.extend((!others.is_empty()).then_some((host, others)));
    }

    fn add(&mut self, host: IpAddr, displaced: CancellationToken) -> u64 {
        let own = self.by_host.get(&host).filter(|own| own.len() >= MOST_FROM_ONE_HOST);
        let oldest = self.all.keys().next().filter(|_| self.all.len() >= MOST_IN_ALL);
        if let Some(&oldest) = own.and_then(BTreeSet::first).or(oldest) {
            self.remove(oldest);
        }
        self.arrivals += 1;
        self.all.insert(self.arrivals, (host, displaced));
        self.by_host.entry(host).or_default().insert(self.arrivals);
        self.arrivals
    }
}

#[derive(Default)]
pub struct Lobby(Mutex<Waiting>);

impl Lobby {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it was displaced.
    pub async fn hold<T>(&self, host: IpAddr, handshake: impl Future<Output = T>) -> Option<T> {
        let displaced = CancellationToken::new();
        let arrival = self.waiting().add(host, displaced.clone());
        let outcome = displaced.run_until_cancelled(handshake).await;
        self.waiting().remove(arrival);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The indexes of those that were displaced, of arrivals from these hosts.
    fn displaced(hosts: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut waiting = Waiting::default();
        let arrive = |host| {
            let token = CancellationToken::new();
            waiting.add(IpAddr::V4((host as u32).into()), token.clone());
            token
        };
        let tokens: Vec<_> = hosts.map(arrive).collect();
        (0..tokens.len()).filter(|index| tokens[*index].is_cancelled()).collect()
    }

    #[test]
    fn a_host_displaces_its_own_first_and_many_hosts_the_oldest() {
        assert_eq!(displaced([7].into_iter().chain([1; MOST_FROM_ONE_HOST + 2])), [1, 2]);
        assert_eq!(displaced(0..MOST_IN_ALL + 2), [0, 1]);
    }
}
