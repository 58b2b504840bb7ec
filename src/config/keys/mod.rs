//! Every key that keddah reads, by area.

pub mod addresses;
pub mod cache;
pub mod client;
pub mod node;
pub mod rm;
pub mod services;
pub mod storage;

use super::Declaration;

/// The reference page's sections.
pub static SECTIONS: [(&str, &[&Declaration]); 7] = [
    ("Addresses", addresses::ALL),
    ("NodeManager", node::ALL),
    ("Localization", cache::ALL),
    ("File systems", storage::ALL),
    ("Shuffle and log aggregation", services::ALL),
    ("ResourceManager", rm::ALL),
    ("Clients", client::ALL),
];

pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    SECTIONS.iter().flat_map(|(_, keys)| keys.iter().copied())
}

/// An exact name wins over a family, and a narrow family over a wide one.
pub fn declaration_of(name: &str) -> Option<&'static Declaration> {
    let covering = declarations().filter(|key| key.covers(name));
    covering.max_by_key(|key| (!key.is_family(), key.name.len()))
}
