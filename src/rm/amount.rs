//! Arithmetic on resources, and the two ways of counting them.

use std::collections::BTreeMap;

use keddah_model::Resource;

/// Dimension by dimension, and saturating, because peers choose the figures.
pub trait Amount: Sized {
    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self;
    fn covers(&self, other: &Self) -> bool;

    fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn minus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn least(&self, other: &Self) -> Self {
        self.combine(other, u64::min)
    }

    fn most(&self, other: &Self) -> Self {
        self.combine(other, u64::max)
    }

    fn times(&self, factor: f64) -> Self {
        // The nudge keeps 30% of 1000 from rounding down to 299.
        self.combine(self, |value, _| (value as f64 * factor + 1e-6) as u64)
    }

    fn grow(&mut self, other: &Self) {
        *self = self.plus(other);
    }

    fn shrink(&mut self, other: &Self) {
        *self = self.minus(other);
    }
}

fn custom(resource: &Resource, name: &str) -> u64 {
    resource.custom.get(name).copied().unwrap_or(0)
}

/// Out of the way of the usual case, which the scheduler meets dozens of times for each container.
#[cold]
fn combine_custom(
    one: &Resource,
    other: &Resource,
    operation: &dyn Fn(u64, u64) -> u64,
) -> BTreeMap<String, u64> {
    let names = one.custom.keys().chain(other.custom.keys());
    let counts = names.map(|name| (name, operation(custom(one, name), custom(other, name))));
    counts.filter(|(_, count)| *count > 0).map(|(name, count)| (name.clone(), count)).collect()
}

impl Amount for Resource {
    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let vcores = operation(self.vcores.into(), other.vcores.into());
        let counts = match self.custom.is_empty() && other.custom.is_empty() {
            true => BTreeMap::new(),
            false => combine_custom(self, other, &operation),
        };
        Self {
            memory_mb: operation(self.memory_mb, other.memory_mb),
            vcores: vcores.try_into().unwrap_or(u32::MAX),
            custom: counts,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        self.memory_mb >= other.memory_mb
            && self.vcores >= other.vcores
            && covers_custom(self, other)
    }
}

fn covers_custom(room: &Resource, size: &Resource) -> bool {
    size.custom.iter().all(|(name, count)| custom(room, name) >= *count)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Calculator {
    #[default]
    Memory,
    Dominant,
}

impl Calculator {
    /// Whether a node with `room` can take `size`. Devices are never shared, whatever is counted.
    pub fn fits(self, size: &Resource, room: &Resource) -> bool {
        match self {
            Self::Memory => room.memory_mb >= size.memory_mb && covers_custom(room, size),
            Self::Dominant => room.covers(size),
        }
    }

    /// Whether `used` respects the limit of a queue or a user.
    pub fn within(self, used: &Resource, limit: &Resource) -> bool {
        match self {
            Self::Memory => used.memory_mb <= limit.memory_mb,
            Self::Dominant => limit.covers(used),
        }
    }

    /// The largest fraction of `whole` that `part` takes in any counted dimension.
    pub fn share(self, part: &Resource, whole: &Resource) -> f64 {
        let ratio =
            |part: u64, whole: u64| if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
        let memory = ratio(part.memory_mb, whole.memory_mb);
        match self {
            Self::Memory => memory,
            Self::Dominant => (part.custom.iter())
                .map(|(name, count)| ratio(*count, custom(whole, name)))
                .fold(memory.max(ratio(part.vcores.into(), whole.vcores.into())), f64::max),
        }
    }

    /// The counted dimensions of an amount, for a message.
    pub fn describe(self, amount: &Resource) -> String {
        match self {
            Self::Memory => format!("{} MB", amount.memory_mb),
            Self::Dominant => amount.to_string(),
        }
    }
}

/// How many times each size occurs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sizes(BTreeMap<Resource, usize>);

impl Sizes {
    pub fn insert(&mut self, size: &Resource) {
        *self.0.entry(size.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, size: &Resource) {
        match self.0.get_mut(size) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove(size)),
        }
    }

    /// Each size once, least memory first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Resource> {
        self.0.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
