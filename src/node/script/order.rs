//! Orders variables so that each is exported after those that it refers to.

use std::collections::{BTreeMap, BTreeSet};

/// A cycle is no error: its members come in the order met.
pub fn dependencies_first(variables: &BTreeMap<String, String>) -> Vec<&str> {
    let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
    // Not recursive, because an application chooses how long the chains are.
    let mut stack: Vec<(&str, bool)> =
        variables.keys().rev().map(|name| (name.as_str(), false)).collect();
    while let Some((name, dependencies_done)) = stack.pop() {
        if dependencies_done {
            ordered.push(name);
        } else if let Some(value) = variables.get(name).filter(|_| seen.insert(name)) {
            stack.push((name, true));
            stack.extend(references(value).map(|referred| (referred, false)));
        }
    }
    ordered
}

/// The names after each `$`, `${` and `${#` that is not escaped.
fn references(value: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    value.char_indices().filter_map(move |(index, character)| {
        let live = character == '$' && !escaped;
        escaped = character == '\\' && !escaped;
        let rest = value.get(index + 1..).filter(|_| live)?;
        let rest = rest.strip_prefix("{#").or(rest.strip_prefix('{')).unwrap_or(rest);
        rest.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next()
    })
}
