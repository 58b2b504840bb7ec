//! `${name}` in values.

use std::ops::Range;

/// Hadoop's limit on replacements in one value is 20; this allows for long lists of directories.
const MAX_REPLACEMENTS: usize = 256;
const MAX_LENGTH: usize = 1 << 20;

/// The first innermost `${name}` at or after `from`, and its name.
fn reference(text: &str, from: usize) -> Option<(Range<usize>, &str)> {
    text[from..].match_indices("${").find_map(|(offset, _)| {
        let start = from + offset;
        let rest = &text[start + 2..];
        let name = &rest[..rest.find(['}', '$', ' '])?];
        let closed = !name.is_empty() && rest[name.len()..].starts_with('}');
        closed.then(|| (start..start + name.len() + 3, name))
    })
}

pub fn first_reference(text: &str) -> Option<&str> {
    reference(text, 0).map(|(_, name)| name)
}

/// Expands the value of `key`. As in Hadoop, the first reference that nothing defines ends the
/// expansion, and stays in the text with all that follow it.
pub fn expand(
    key: &str,
    written: &str,
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let mut text = written.to_owned();
    for _ in 0..MAX_REPLACEMENTS {
        let Some((range, name)) = reference(&text, 0) else { return Ok(text) };
        if name == key {
            return Err(format!("the value refers to itself through ${{{key}}}"));
        }
        let value = match name.strip_prefix("env.") {
            Some(variable) => environment(variable),
            None => java_property(name).or_else(|| lookup(name)),
        };
        let Some(value) = value else { return Ok(text) };
        text.replace_range(range, &value);
        if text.len() > MAX_LENGTH {
            break;
        }
    }
    Err(format!("the variables in {:?} refer to each other without end", written.trim()))
}

/// `X`, `X:-fallback` (when unset or empty) or `X-fallback` (when unset).
fn environment(reference: &str) -> Option<String> {
    let Some((name, fallback)) = reference.split_once('-') else {
        return std::env::var(reference).ok();
    };
    let value = match name.strip_suffix(':') {
        Some(name) => std::env::var(name).ok().filter(|value| !value.is_empty()),
        None => std::env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| fallback.to_owned()))
}

/// The JVM's properties that site files rely on.
fn java_property(name: &str) -> Option<String> {
    let uid = nix::unistd::geteuid();
    let account = || nix::unistd::User::from_uid(uid).ok().flatten();
    match name {
        "user.name" => Some(account().map_or_else(|| uid.to_string(), |user| user.name)),
        "user.home" => account()?.dir.into_os_string().into_string().ok(),
        "java.io.tmpdir" => Some("/tmp".to_owned()),
        _ => None,
    }
}
