//! Hadoop's older `Writable` encoding. Its varint is not protobuf's.

use super::protobuf::{Malformed, malformed, take};
use keddah_model::Token;

pub fn put_vint(out: &mut Vec<u8>, value: i64) {
    if (-112..=127).contains(&value) {
        return out.push(value as u8);
    }
    let (magnitude, base) = if value < 0 { (!value, -120) } else { (value, -112) };
    let length = 8 - magnitude.leading_zeros() as usize / 8;
    out.push((base - length as i8) as u8);
    out.extend(&magnitude.to_be_bytes()[8 - length..]);
}

pub fn take_vint(input: &mut &[u8]) -> Result<i64, Malformed> {
    let first = i64::from(take(input, 1)?[0] as i8);
    if first >= -112 {
        return Ok(first);
    }
    let negative = first < -120;
    let length = if negative { -120 - first } else { -112 - first };
    let bytes = take(input, length as u64)?;
    let magnitude = bytes.iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte));
    Ok(if negative { !magnitude } else { magnitude })
}

/// Also the form of `Text`.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_vint(out, bytes.len() as i64);
    out.extend(bytes);
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = take_vint(input)?;
    take(input, length as u64)
}

pub fn take_text(input: &mut &[u8]) -> Result<String, Malformed> {
    String::from_utf8(take_bytes(input)?.to_vec()).or_else(|_| malformed("text that is not UTF-8"))
}

pub fn put_token(out: &mut Vec<u8>, token: &Token) {
    let Token { identifier, password, kind, service } = token;
    for part in [identifier, password, kind.as_bytes(), service.as_bytes()] {
        put_bytes(out, part);
    }
}

pub fn take_token(input: &mut &[u8]) -> Result<Token, Malformed> {
    Ok(Token {
        identifier: take_bytes(input)?.to_vec(),
        password: take_bytes(input)?.to_vec(),
        kind: take_text(input)?,
        service: take_text(input)?,
    })
}
