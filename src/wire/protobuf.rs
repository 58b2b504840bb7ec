//! Reads and writes model types as proto2 messages, from tables of field numbers.
//!
//! There are no generated types in between. Every field is written even when it is zero, because
//! Java reads an absent one as null, and in the order given, which tokens need to be ascending.

use std::collections::BTreeMap;

use prost::encoding::{
    WireType, decode_key, decode_varint, encode_key, encode_varint, encoded_len_varint,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::{ErrorClass, RpcError};

/// In one message, counting each element of a list.
const MAX_FIELDS: usize = 1 << 18;
const MAX_DEPTH: u8 = 64;
/// Enough for a token or a header.
const USUAL_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(super) String);

pub type Decoded<T> = Result<T, Malformed>;

pub fn malformed<T>(what: impl Into<String>) -> Decoded<T> {
    Err(Malformed(what.into()))
}

impl From<prost::DecodeError> for Malformed {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

impl From<Malformed> for RpcError {
    fn from(error: Malformed) -> Self {
        ErrorClass::Yarn.with(format!("malformed request: {error}"))
    }
}

pub fn take<'a>(input: &mut &'a [u8], length: u64) -> Decoded<&'a [u8]> {
    let taken = usize::try_from(length).ok().and_then(|length| input.split_off(..length));
    taken.map_or_else(|| malformed("the data ends early"), Ok)
}

pub fn take_delimited<'a>(input: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let length = decode_varint(input)?;
    take(input, length)
}

pub fn put_delimited(out: &mut Vec<u8>, bytes: &[u8]) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Bytes { bytes: &'a [u8], depth: u8 },
}

#[derive(Default)]
pub struct Reader<'a>(SmallVec<[(u32, Raw<'a>); 8]>);

impl<'a> Reader<'a> {
    fn parse(mut input: &'a [u8], depth: u8) -> Decoded<Self> {
        let mut fields = SmallVec::new();
        while !input.is_empty() {
            if fields.len() == MAX_FIELDS || depth == MAX_DEPTH {
                return malformed(format!("over {MAX_FIELDS} fields or {MAX_DEPTH} levels"));
            }
            let (tag, wire_type) = decode_key(&mut input)?;
            let raw = match wire_type {
                WireType::Varint => Raw::Varint(decode_varint(&mut input)?),
                WireType::ThirtyTwoBit => Raw::Fixed(take(&mut input, 4)?),
                WireType::SixtyFourBit => Raw::Fixed(take(&mut input, 8)?),
                WireType::LengthDelimited => {
                    Raw::Bytes { bytes: take_delimited(&mut input)?, depth: depth + 1 }
                }
                WireType::StartGroup | WireType::EndGroup => return malformed("a group"),
            };
            fields.push((tag, raw));
        }
        Ok(Self(fields))
    }

    fn all(&self, wanted: u32) -> impl DoubleEndedIterator<Item = Raw<'a>> {
        self.0.iter().filter(move |(tag, _)| *tag == wanted).map(|(_, raw)| *raw)
    }

    pub fn has(&self, tag: u32) -> bool {
        self.all(tag).next().is_some()
    }

    pub fn get<T: Field>(&self, tag: u32) -> Decoded<T> {
        T::read_field(self, tag)
    }

    pub fn get_or<T: Value>(&self, tag: u32, default: impl Into<T>) -> Decoded<T> {
        Ok(self.get::<Option<T>>(tag)?.unwrap_or_else(|| default.into()))
    }

    /// The fields of a nested message that has no type of its own; none if it is absent.
    pub fn nested(&self, tag: u32) -> Decoded<Self> {
        self.all(tag).next_back().map_or_else(|| Ok(Self::default()), Self::within)
    }

    pub fn each_nested(&self, tag: u32) -> impl Iterator<Item = Decoded<Self>> {
        self.all(tag).map(Self::within)
    }

    fn within(raw: Raw<'a>) -> Decoded<Self> {
        match raw {
            Raw::Bytes { bytes, depth } => Self::parse(bytes, depth),
            _ => malformed("a number in place of a message"),
        }
    }
}

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub fn put(&mut self, tag: u32, field: &impl Field) -> &mut Self {
        field.write_field(self, tag);
        self
    }

    pub fn varint(&mut self, tag: u32, value: i64) -> &mut Self {
        encode_key(tag, WireType::Varint, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn bytes(&mut self, tag: u32, bytes: impl AsRef<[u8]>) -> &mut Self {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        put_delimited(&mut self.0, bytes.as_ref());
        self
    }

    pub fn nested(&mut self, tag: u32, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        // Written in place, after one byte for the length, which is nearly always enough.
        self.bytes(tag, []);
        let start = self.0.len();
        let mut length = [0; 10];
        let bytes = fill(self).0.len() - start;
        encode_varint(bytes as u64, &mut &mut length[..]);
        self.0[start - 1] = length[0];
        if bytes > 0x7f {
            self.0
                .splice(start..start, length[1..encoded_len_varint(bytes as u64)].iter().copied());
        }
        self
    }
}

pub trait Message: Sized {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer;
    fn read(fields: &Reader) -> Decoded<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Writer(Vec::with_capacity(USUAL_BYTES));
        self.write(&mut out);
        out.into_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> Decoded<Self> {
        Self::read(&Reader::parse(bytes, 0)?)
    }
}

impl Message for () {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out
    }

    fn read(_: &Reader) -> Decoded<Self> {
        Ok(())
    }
}

/// Hadoop's maps are lists of pairs.
impl<K: Value, V: Value> Message for (K, V) {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(1, &self.0).put(2, &self.1)
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        Ok((fields.get(1)?, fields.get(2)?))
    }
}

/// What one occurrence of a field holds.
pub trait Value: Sized {
    fn write_value(&self, out: &mut Writer, tag: u32);
    /// `None` if the field is absent.
    fn read_value(raw: Option<Raw>) -> Decoded<Self>;
}

impl<T: Message> Value for T {
    fn write_value(&self, out: &mut Writer, tag: u32) {
        out.nested(tag, |out| self.write(out));
    }

    fn read_value(raw: Option<Raw>) -> Decoded<Self> {
        Self::read(&raw.map(Reader::within).transpose()?.unwrap_or_default())
    }
}

macro_rules! numbers {
    ($($type:ty: $write:expr, $read:expr;)*) => {$(
        impl Value for $type {
            fn write_value(&self, out: &mut Writer, tag: u32) {
                let write: fn($type) -> i64 = $write;
                out.varint(tag, write(*self));
            }

            fn read_value(raw: Option<Raw>) -> Decoded<Self> {
                let read: fn(i64) -> Option<$type> = $read;
                match raw.unwrap_or(Raw::Varint(0)) {
                    Raw::Varint(value) => read(value as i64)
                        .map_or_else(|| malformed(format!("{} is out of range", value as i64)), Ok),
                    _ => malformed("not a number"),
                }
            }
        }
    )*};
}

// Java has no unsigned types. It sends -1 for an amount that it does not know, which reads as 0.
numbers! {
    i64: |value| value, Some;
    i32: i64::from, |value| Some(value as i32);
    u64: |value| i64::try_from(value).unwrap_or(i64::MAX), |value| Some(value.max(0) as u64);
    u32: |value| value.min(i32::MAX as u32).into(), |value| Some((value as i32).max(0) as u32);
    u16: i64::from, |value| value.try_into().ok();
    bool: i64::from, |value| Some(value != 0);
}

impl Value for f32 {
    fn write_value(&self, out: &mut Writer, tag: u32) {
        encode_key(tag, WireType::ThirtyTwoBit, &mut out.0);
        out.0.extend(self.to_le_bytes());
    }

    /// NaN and the infinities, which JSON cannot hold, read as 0.
    fn read_value(raw: Option<Raw>) -> Decoded<Self> {
        match raw {
            None => Ok(0.0),
            Some(Raw::Fixed(&[a, b, c, d])) => {
                Ok(Some(f32::from_le_bytes([a, b, c, d])).filter(|x| x.is_finite()).unwrap_or(0.0))
            }
            Some(_) => malformed("not a float"),
        }
    }
}

impl Value for Vec<u8> {
    fn write_value(&self, out: &mut Writer, tag: u32) {
        out.bytes(tag, self);
    }

    fn read_value(raw: Option<Raw>) -> Decoded<Self> {
        match raw {
            None => Ok(Vec::new()),
            Some(Raw::Bytes { bytes, .. }) => Ok(bytes.to_vec()),
            Some(_) => malformed("a number in place of text"),
        }
    }
}

impl Value for String {
    fn write_value(&self, out: &mut Writer, tag: u32) {
        out.bytes(tag, self);
    }

    fn read_value(raw: Option<Raw>) -> Decoded<Self> {
        String::from_utf8(Vec::read_value(raw)?).or_else(|_| malformed("text that is not UTF-8"))
    }
}

/// All the occurrences of a field.
pub trait Field: Sized {
    fn write_field(&self, out: &mut Writer, tag: u32);
    fn read_field(fields: &Reader, tag: u32) -> Decoded<Self>;
}

impl<T: Value> Field for T {
    fn write_field(&self, out: &mut Writer, tag: u32) {
        self.write_value(out, tag);
    }

    fn read_field(fields: &Reader, tag: u32) -> Decoded<Self> {
        T::read_value(fields.all(tag).next_back())
    }
}

impl<T: Value> Field for Option<T> {
    fn write_field(&self, out: &mut Writer, tag: u32) {
        self.iter().for_each(|value| value.write_value(out, tag));
    }

    fn read_field(fields: &Reader, tag: u32) -> Decoded<Self> {
        fields.has(tag).then(|| fields.get(tag)).transpose()
    }
}

impl<T: Value> Field for Vec<T> {
    fn write_field(&self, out: &mut Writer, tag: u32) {
        self.iter().for_each(|value| value.write_value(out, tag));
    }

    fn read_field(fields: &Reader, tag: u32) -> Decoded<Self> {
        fields.all(tag).map(|raw| T::read_value(Some(raw))).collect()
    }
}

impl<K: Value + Ord, V: Value> Field for BTreeMap<K, V> {
    fn write_field(&self, out: &mut Writer, tag: u32) {
        for (key, value) in self {
            out.nested(tag, |pair| pair.put(1, key).put(2, value));
        }
    }

    fn read_field(fields: &Reader, tag: u32) -> Decoded<Self> {
        fields.all(tag).map(|raw| <(K, V)>::read_value(Some(raw))).collect()
    }
}

/// The form that a field takes, named after `as` in a table.
pub trait Form<T> {
    fn put(value: &T, out: &mut Writer, tag: u32);
    fn get(fields: &Reader, tag: u32) -> Decoded<T>;
}

/// The form that a whole request or reply takes.
pub trait Body<T> {
    fn encode(value: &T) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Decoded<T>;
}

/// The type's own form.
pub struct Plain;

impl<T: Field> Form<T> for Plain {
    fn put(value: &T, out: &mut Writer, tag: u32) {
        out.put(tag, value);
    }

    fn get(fields: &Reader, tag: u32) -> Decoded<T> {
        fields.get(tag)
    }
}

impl<T: Message> Body<T> for Plain {
    fn encode(value: &T) -> Vec<u8> {
        value.to_bytes()
    }

    fn decode(bytes: &[u8]) -> Decoded<T> {
        T::from_bytes(bytes)
    }
}

/// Field 1 of a message that holds nothing else.
pub struct Wrapped;

impl<T: Field> Form<T> for Wrapped {
    fn put(value: &T, out: &mut Writer, tag: u32) {
        out.nested(tag, |out| out.put(1, value));
    }

    fn get(fields: &Reader, tag: u32) -> Decoded<T> {
        fields.nested(tag)?.get(1)
    }
}

impl<T: Field> Body<T> for Wrapped {
    fn encode(value: &T) -> Vec<u8> {
        let mut out = Writer::default();
        out.put(1, value);
        out.into_bytes()
    }

    fn decode(bytes: &[u8]) -> Decoded<T> {
        Reader::parse(bytes, 0)?.get(1)
    }
}

/// A number whose declared default is not zero.
pub struct Or<const DEFAULT: i64>;

impl<T: Value, const DEFAULT: i64> Form<T> for Or<DEFAULT> {
    fn put(value: &T, out: &mut Writer, tag: u32) {
        out.put(tag, value);
    }

    fn get(fields: &Reader, tag: u32) -> Decoded<T> {
        T::read_value(fields.all(tag).next_back().or(Some(Raw::Varint(DEFAULT as u64))))
    }
}

/// JSON in field 1, for messages of our own protocol.
pub struct Json;

impl<T: Serialize + DeserializeOwned> Body<T> for Json {
    fn encode(value: &T) -> Vec<u8> {
        Wrapped::encode(&serde_json::to_vec(value).expect("model types have text keys"))
    }

    fn decode(bytes: &[u8]) -> Decoded<T> {
        let json: Vec<u8> = Wrapped::decode(bytes)?;
        serde_json::from_slice(&json).or_else(|error| malformed(error.to_string()))
    }
}

/// `message!(Type { number field, number field as Form; fields that are not on the wire })`
macro_rules! message {
    ($type:ty { $($tag:literal $field:ident $(as $form:ty)?),* $(,)? $(; $($absent:ident),*)? }) => {
        impl Message for $type {
            fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
                $(<message!(@form $($form)?) as Form<_>>::put(&self.$field, out, $tag);)*
                out
            }

            fn read(fields: &Reader) -> Decoded<Self> {
                Ok(Self {
                    $($field: <message!(@form $($form)?) as Form<_>>::get(fields, $tag).or_else(
                        |error| malformed(format!("{}: {error}", stringify!($field))),
                    )?,)*
                    $($($absent: Default::default(),)*)?
                })
            }
        }
    };
    (@form) => { Plain };
    (@form $form:ty) => { $form };
}

/// Without `absent`, the field is required.
macro_rules! enumeration {
    ($type:ty $(, absent $absent:ident)? { $($number:literal $variant:ident),* $(,)? }) => {
        impl Value for $type {
            fn write_value(&self, out: &mut Writer, tag: u32) {
                out.varint(tag, match self { $(Self::$variant => $number),* });
            }

            fn read_value(raw: Option<Raw>) -> Decoded<Self> {
                match raw {
                    $(Some(Raw::Varint($number)) => Ok(Self::$variant),)*
                    $(None => Ok(Self::$absent),)?
                    _ => malformed(concat!("a missing or unknown ", stringify!($type))),
                }
            }
        }
    };
}

pub(super) use {enumeration, message};
