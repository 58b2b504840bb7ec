//! The connections that hold a port's places. When there is no room, a newcomer displaces the oldest
//! of whoever holds the most, so that idle or slow connections lock out nobody.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;

use crate::peer::Origin;

#[derive(Default)]
struct Places {
    arrivals: u64,
    taken: usize,
    by_origin: HashMap<Origin, BTreeMap<u64, CancellationToken>>,
    ranking: BTreeSet<Rank>,
}

/// How many places, since when, and whose.
type Rank = (usize, Reverse<u64>, Origin);

impl Places {
    fn rank(&self, origin: Origin) -> Option<Rank> {
        let held = self.by_origin.get(&origin)?;
        Some((held.len(), Reverse(*held.first_key_value()?.0), origin))
    }

    fn change(
        &mut self,
        origin: Origin,
        change: impl FnOnce(&mut BTreeMap<u64, CancellationToken>),
    ) {
        self.rank(origin).map(|rank| self.ranking.remove(&rank));
        let mut held = self.by_origin.remove(&origin).unwrap_or_default();
        self.taken -= held.len();
        change(&mut held);
        self.taken += held.len();
        self.by_origin.extend((!held.is_empty()).then_some((origin, held)));
        self.ranking.extend(self.rank(origin));
    }
}

#[derive(Clone)]
pub struct Crowd {
    most_in_all: usize,
    most_of_one: usize,
    places: Arc<Mutex<Places>>,
}

/// Given up when dropped.
pub struct Place {
    crowd: Crowd,
    origin: Origin,
    arrival: u64,
    displaced: CancellationToken,
}

impl Crowd {
    pub fn new(most_in_all: usize, most_of_one: usize) -> Self {
        Self { most_in_all, most_of_one, places: Arc::default() }
    }

    fn places(&self) -> MutexGuard<'_, Places> {
        self.places.lock().expect("no holder panics")
    }

    /// Whether a newcomer would take somebody's only place.
    pub fn is_full_of_equals(&self) -> bool {
        let places = self.places();
        places.taken >= self.most_in_all && places.taken == places.by_origin.len()
    }

    pub fn enter(&self, origin: Origin) -> Place {
        let mut places = self.places();
        let own = places.rank(origin).filter(|(held, ..)| *held >= self.most_of_one);
        let largest = places.ranking.last().copied().filter(|_| places.taken >= self.most_in_all);
        if let Some((.., loser)) = own.or(largest) {
            places.change(loser, |held| held.pop_first().iter().for_each(|(_, it)| it.cancel()));
        }
        places.arrivals += 1;
        let (arrival, displaced) = (places.arrivals, CancellationToken::new());
        places.change(origin, |held| held.extend([(arrival, displaced.clone())]));
        Place { crowd: self.clone(), origin, arrival, displaced }
    }
}

impl Place {
    /// `None` if it was displaced first.
    pub async fn hold<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.displaced.run_until_cancelled(work).await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.crowd.places().change(self.origin, |held| drop(held.remove(&self.arrival)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The indexes of those that were displaced, of arrivals from these hosts.
    fn displaced(crowd: Crowd, hosts: &[u8]) -> Vec<usize> {
        let enter = |host: &u8| crowd.enter(Origin::Host([192, 0, 2, *host].into()));
        let places: Vec<_> = hosts.iter().map(enter).collect();
        let displaced =
            (0..places.len()).filter(|it| places[*it].displaced.is_cancelled()).collect();
        drop(places);
        assert!(crowd.places().ranking.is_empty() && crowd.places().taken == 0);
        displaced
    }

    #[test]
    fn whoever_holds_the_most_gives_way_and_among_equals_the_oldest() {
        assert_eq!(displaced(Crowd::new(9, 2), &[7, 1, 1, 1, 1]), [1, 2]);
        assert_eq!(displaced(Crowd::new(4, 4), &[7, 1, 1, 1, 8, 1]), [1, 2]);
        assert_eq!(displaced(Crowd::new(3, 3), &[5, 4, 3, 2, 1]), [0, 1]);
    }
}
