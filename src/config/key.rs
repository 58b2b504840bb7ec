//! A key is declared once; reading, checking and the reference page all come from that.

use std::marker::PhantomData;

use super::kinds::{self, Kind};

/// What is known of a key, whatever its kind.
#[derive(Debug)]
pub struct Declaration {
    /// With a `<placeholder>` if it stands for a family of keys.
    pub name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub reloadable: bool,
    pub describe: fn() -> String,
    /// Parses a value into a form in which equal values are equal text.
    pub canonical: fn(&str) -> Result<String, String>,
}

impl Declaration {
    pub fn is_family(&self) -> bool {
        self.name.contains('<')
    }

    /// What stands in `name` where this family has its placeholder.
    pub fn member_in<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (before, after) = around_placeholder(self.name)?;
        name.strip_prefix(before)?.strip_suffix(after)
    }

    /// Whether `name` is this key, or one of its family.
    pub fn covers(&self, name: &str) -> bool {
        fits(self.name, name)
    }
}

/// A placeholder stands for any text that is not empty.
pub(super) fn fits(pattern: &str, name: &str) -> bool {
    let Some((before, after)) = around_placeholder(pattern) else { return pattern == name };
    name.strip_prefix(before).is_some_and(|rest| {
        (1..=rest.len()).filter_map(|start| rest.get(start..)).any(|tail| fits(after, tail))
    })
}

pub(super) fn around_placeholder(pattern: &str) -> Option<(&str, &str)> {
    let (before, rest) = pattern.split_once('<')?;
    Some((before, rest.split_once('>')?.1))
}

pub struct Key<K> {
    pub(super) declaration: Declaration,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind> Key<K> {
    pub(super) const fn new(
        name: &'static str,
        default: &'static str,
        help: &'static str,
        reloadable: bool,
    ) -> Self {
        let canonical = |text: &str| kinds::parse::<K>(text).map(|value| format!("{value:?}"));
        let describe = K::describe;
        let declaration = Declaration { name, default, help, reloadable, describe, canonical };
        Self { declaration, kind: PhantomData }
    }
}

impl<K> Key<K> {
    pub fn name(&self) -> &'static str {
        self.declaration.name
    }

    /// The name with `member` in place of its `<placeholder>`.
    pub fn name_for(&self, member: &str) -> String {
        match around_placeholder(self.name()) {
            Some((before, after)) => format!("{before}{member}{after}"),
            None => self.name().to_owned(),
        }
    }
}

impl<K> AsRef<str> for Key<K> {
    fn as_ref(&self) -> &str {
        self.name()
    }
}

impl<K> std::fmt::Display for Key<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// Declares a file's keys, each as `CONSTANT: Kind = "name", "default";` under its help.
/// Add `, reload` before the semicolon if a reload applies the key.
macro_rules! keys {
    (@reloadable) => { false };
    (@reloadable reload) => { true };
    ($(
        $(#[doc = $help:literal])+
        $constant:ident: $kind:ty = $name:expr, $default:expr $(, $reload:ident)?;
    )*) => {
        $(
            $(#[doc = $help])+
            pub static $constant: $crate::Key<$kind> = $crate::Key::new(
                $name,
                $default,
                concat!($($help),+),
                keys!(@reloadable $($reload)?),
            );
        )*
        pub(super) static ALL: &[&$crate::Declaration] = &[$(&$constant.declaration),*];
    };
}
