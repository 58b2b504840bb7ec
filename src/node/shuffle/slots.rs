//! The connections that are served at once, of which no user gets all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A user may take one more while holding fewer than this many for each that is free.
const HELD_FOR_EACH_FREE: usize = 4;

pub struct Slots {
    limit: usize,
    by_user: Mutex<HashMap<String, usize>>,
}

/// Given back when dropped.
pub struct Slot {
    slots: Arc<Slots>,
    user: String,
}

impl Slots {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, by_user: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, user: &str) -> Option<Arc<Slot>> {
        let mut by_user = self.by_user.lock().expect("no holder panics");
        let free = self.limit - by_user.values().sum::<usize>();
        (by_user.get(user).copied().unwrap_or(0) < HELD_FOR_EACH_FREE * free).then(|| {
            *by_user.entry(user.to_owned()).or_default() += 1;
            Arc::new(Slot { slots: self.clone(), user: user.to_owned() })
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut by_user = self.slots.by_user.lock().expect("no holder panics");
        if let Some((user, held @ 2..)) = by_user.remove_entry(&self.user) {
            by_user.insert(user, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_leaves_a_fifth_to_others() {
        let slots = Slots::new(100);
        let take_all = |user| Vec::from_iter(std::iter::from_fn(|| slots.take(user)));
        let (ann, bob) = (take_all("ann"), take_all("bob"));
        assert_eq!((ann.len(), bob.len()), (80, 16));
        drop((ann, bob));
        assert_eq!(take_all("bob").len(), 80);
    }
}
