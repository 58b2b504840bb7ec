//! The kinds of value that a key can have, and how each is read.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use super::HostPort;
use keddah_model::MIB;

pub trait Kind {
    type Value: Debug;
    /// Whether Hadoop's -1 means "unset" where the kind is optional.
    const IS_AMOUNT: bool = false;
    /// Whether a `${name}` that nothing defines may stay in the value, for a shell to expand.
    const IS_FREE_TEXT: bool = false;

    /// Completes "expected ...".
    fn describe() -> String;

    /// `text` is trimmed, unless [`Self::trim`] says otherwise. An error is a whole message.
    fn parse(text: &str) -> Result<Self::Value, String>;

    fn trim(text: &str) -> &str {
        text.trim()
    }
}

pub(super) fn parse<K: Kind>(text: &str) -> Result<K::Value, String> {
    match super::variables::first_reference(text) {
        Some(name) if !K::IS_FREE_TEXT => {
            Err(format!("${{{name}}} has no value; define it, or write the value in its place"))
        }
        _ => K::parse(K::trim(text)),
    }
}

pub fn expected<K: Kind>(text: &str) -> String {
    format!("expected {}, found {text:?}", K::describe())
}

impl Kind for bool {
    type Value = Self;

    fn describe() -> String {
        "true or false".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| expected::<Self>(text))
    }
}

fn integer(text: &str) -> Option<i128> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok().map(i128::from),
        None => text.parse().ok(),
    }
}

macro_rules! integers {
    ($($integer:ty: $description:literal),*) => {$(
        impl Kind for $integer {
            type Value = Self;
            const IS_AMOUNT: bool = true;

            fn describe() -> String {
                $description.into()
            }

            fn parse(text: &str) -> Result<Self, String> {
                let number = integer(text).ok_or_else(|| expected::<Self>(text))?;
                Self::try_from(number).map_err(|_| {
                    format!("{text} is out of range; use {} to {}", Self::MIN, Self::MAX)
                })
            }
        }
    )*};
}

integers!(u16: "a number up to 65535", u32: "a count", u64: "a count", usize: "a count");
integers!(i32: "an integer", i64: "an integer");

impl Kind for f64 {
    type Value = Self;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        "a number".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        // Java reads 2.1f and 2.1d too.
        let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
        let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| expected::<Self>(text))
    }
}

impl Kind for String {
    type Value = Self;
    const IS_FREE_TEXT: bool = true;

    fn describe() -> String {
        "text".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

/// Also written as a `file:` URL, as Hadoop allows for local directories.
impl Kind for PathBuf {
    type Value = Self;

    fn describe() -> String {
        "a path".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:"));
        if text.is_empty() || path.map_or(text.contains("://"), |path| !path.starts_with('/')) {
            return Err(format!("expected a path on this host, found {text:?}"));
        }
        Ok(std::path::Path::new(path.unwrap_or(text)).components().collect())
    }
}

/// `None` when empty, and for amounts also when -1.
impl<K: Kind> Kind for Option<K> {
    type Value = Option<K::Value>;
    const IS_FREE_TEXT: bool = K::IS_FREE_TEXT;

    fn describe() -> String {
        if K::IS_AMOUNT { format!("{}, or -1", K::describe()) } else { K::describe() }
    }

    fn parse(text: &str) -> Result<Self::Value, String> {
        let unset = text.is_empty() || K::IS_AMOUNT && matches!(text, "-1" | "-1.0");
        (!unset).then(|| K::parse(text)).transpose()
    }

    fn trim(text: &str) -> &str {
        K::trim(text)
    }
}

/// Separated by commas or line breaks.
impl<K: Kind> Kind for Vec<K> {
    type Value = Vec<K::Value>;
    const IS_FREE_TEXT: bool = K::IS_FREE_TEXT;

    fn describe() -> String {
        format!("a list, each {}", K::describe())
    }

    fn parse(text: &str) -> Result<Self::Value, String> {
        let items = text.split([',', '\n']).map(str::trim);
        items.filter(|item| !item.is_empty()).map(K::parse).collect()
    }
}

/// A value that can be held against bounds.
pub trait Magnitude {
    fn magnitude(&self) -> f64;
}

macro_rules! magnitudes {
    ($($number:ty),*) => {$(
        impl Magnitude for $number {
            fn magnitude(&self) -> f64 {
                *self as f64
            }
        }
    )*};
}

magnitudes!(u16, u32, u64, usize, i32, i64, f64);

/// A number of kind `K` from `MIN` to `MAX`.
pub struct Within<K, const MIN: i64, const MAX: i64>(PhantomData<K>);

impl<K: Kind<Value: Magnitude>, const MIN: i64, const MAX: i64> Kind for Within<K, MIN, MAX> {
    type Value = K::Value;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        format!("{}, from {MIN} to {MAX}", K::describe())
    }

    fn parse(text: &str) -> Result<K::Value, String> {
        let in_range = |value: &K::Value| (MIN as f64..=MAX as f64).contains(&value.magnitude());
        K::parse(text).ok().filter(in_range).ok_or_else(|| expected::<Self>(text))
    }
}

/// An amount of kind `K` that is not zero.
pub struct Positive<K>(PhantomData<K>);

impl<K: Kind<Value: Default + PartialOrd>> Kind for Positive<K> {
    type Value = K::Value;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        format!("{}, above 0", K::describe())
    }

    fn parse(text: &str) -> Result<K::Value, String> {
        let value = K::parse(text)?;
        if value > K::Value::default() { Ok(value) } else { Err(expected::<Self>(text)) }
    }
}

/// `text` as a count of the smallest unit. `unit` gives the worth of a lower-case suffix.
fn scaled(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u128> {
    if let Some(number) = integer(text) {
        return u128::try_from(number).ok()?.checked_mul(unit("")?.into());
    }
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let worth = u128::from(unit(&suffix.trim_start().to_ascii_lowercase())?);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(worth)? / 10_u128.checked_pow(fraction.len().try_into().ok()?)?)
}

fn bytes(text: &str, bare_unit: u64) -> Option<u64> {
    let unit = |suffix: &str| {
        let prefix = suffix.strip_suffix("ib").or(suffix.strip_suffix('b')).unwrap_or(suffix);
        let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|name| *name == prefix)?;
        Some(if suffix.is_empty() { bare_unit } else { 1 << (10 * power) })
    };
    scaled(text, unit)?.try_into().ok()
}

/// A size in bytes; a bare number counts bytes.
pub struct Bytes;

impl Kind for Bytes {
    type Value = u64;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        "bytes or a size such as 8g".into()
    }

    fn parse(text: &str) -> Result<u64, String> {
        bytes(text, 1).ok_or_else(|| expected::<Self>(text))
    }
}

/// A size in MB; a bare number counts MB.
pub struct Megabytes;

impl Kind for Megabytes {
    type Value = u64;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        "MB or a size such as 8g".into()
    }

    fn parse(text: &str) -> Result<u64, String> {
        match bytes(text, MIB) {
            Some(1..MIB) => Err(format!("{text} is less than 1 MB, the unit of this key")),
            Some(bytes) => Ok(bytes / MIB),
            None => Err(expected::<Self>(text)),
        }
    }
}

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// At most 584 years, so that adding it to any instant is safe.
fn duration(text: &str, bare_unit: u64) -> Option<Duration> {
    let unit = |suffix: &str| match suffix {
        "" => Some(bare_unit),
        "ns" => Some(1),
        "us" => Some(1000),
        "ms" => Some(MILLISECOND),
        "s" | "sec" => Some(SECOND),
        "m" | "min" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        "d" => Some(86400 * SECOND),
        _ => None,
    };
    Some(Duration::from_nanos(scaled(text, unit)?.try_into().unwrap_or(u64::MAX)))
}

/// A duration; a bare number counts milliseconds.
pub struct Milliseconds;

impl Kind for Milliseconds {
    type Value = Duration;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        "milliseconds or a time such as 30s".into()
    }

    fn parse(text: &str) -> Result<Duration, String> {
        duration(text, MILLISECOND).ok_or_else(|| expected::<Self>(text))
    }
}

/// A duration; a bare number counts seconds.
pub struct Seconds;

impl Kind for Seconds {
    type Value = Duration;
    const IS_AMOUNT: bool = true;

    fn describe() -> String {
        "seconds or a time such as 10m".into()
    }

    fn parse(text: &str) -> Result<Duration, String> {
        duration(text, SECOND).ok_or_else(|| expected::<Self>(text))
    }
}

/// `host:port`, or a host alone, which gets `PORT`.
pub struct Address<const PORT: u16>;

impl<const PORT: u16> Kind for Address<PORT> {
    type Value = HostPort;

    fn describe() -> String {
        "host:port".into()
    }

    fn parse(text: &str) -> Result<HostPort, String> {
        HostPort::parse(text, PORT).ok_or_else(|| expected::<Self>(text))
    }
}

/// A host name or IP address, without a port.
pub struct Host;

impl Kind for Host {
    type Value = String;

    fn describe() -> String {
        "a host name or IP address".into()
    }

    fn parse(text: &str) -> Result<String, String> {
        super::host_port::host(text).ok_or_else(|| expected::<Self>(text))
    }
}

/// Hadoop's access list: `users groups`, each a comma list. `*` is everyone; a lone space, nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessList {
    pub everyone: bool,
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Kind for AccessList {
    type Value = Self;

    fn describe() -> String {
        "`users groups` (two comma lists) or `*`".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        if users.ends_with(',') && !groups.trim().is_empty() {
            return Err(format!(
                "in {text:?} the space ends the users and starts the groups; remove either the \
                 space or the comma before it"
            ));
        }
        let (users, groups) = (Vec::<String>::parse(users)?, Vec::<String>::parse(groups)?);
        let everyone = users == ["*"] || groups == ["*"];
        Ok(if everyone {
            Self { everyone, ..Self::default() }
        } else {
            Self { everyone, users, groups }
        })
    }

    /// A leading space means "no users", unless it indents a value that is on a line of its own.
    fn trim(text: &str) -> &str {
        let indent = &text[..text.len() - text.trim_start().len()];
        if indent.contains('\n') { text.trim() } else { text.trim_end() }
    }
}

/// Makes an existing enum a kind: `choices!(Mode { "auto" => Auto, "v2" => V2 });`.
macro_rules! choices {
    ($choice:ty { $($name:literal => $variant:ident),+ $(,)? }) => {
        impl $crate::Kind for $choice {
            type Value = Self;

            fn describe() -> String {
                format!("one of {}", [$($name),+].join(", "))
            }

            fn parse(text: &str) -> ::std::result::Result<Self, String> {
                $(if text.eq_ignore_ascii_case($name) {
                    return Ok(Self::$variant);
                })+
                Err($crate::kinds::expected::<Self>(text))
            }
        }
    };
}
pub(crate) use choices;
