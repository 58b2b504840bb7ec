use std::collections::BTreeMap;

use super::protobuf::*;
use super::writable::*;
use keddah_model::Token;

const MAGIC: &[u8] = b"HDTS";
const WRITABLE_FORMAT: u8 = 0;
const PROTOBUF_FORMAT: u8 = 1;
const MAX_ENTRIES: i64 = 10_000;

/// Hadoop's token file. Both maps are by alias.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub tokens: BTreeMap<String, Token>,
    pub secrets: BTreeMap<String, Vec<u8>>,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Credentials({:?}, secrets {:?})", self.tokens, self.secrets.keys())
    }
}

impl Credentials {
    /// No bytes are no credentials. Padding at the end, which Spark sends, is ignored.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
            Some((&WRITABLE_FORMAT, mut input)) => Ok(Self {
                tokens: take_map(&mut input, take_token)?,
                secrets: take_map(&mut input, |input| Ok(take_bytes(input)?.to_vec()))?,
            }),
            Some((&PROTOBUF_FORMAT, mut input)) => Self::from_bytes(take_delimited(&mut input)?),
            None if bytes.is_empty() => Ok(Self::default()),
            _ => malformed("not in Hadoop's credentials format"),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[WRITABLE_FORMAT]].concat();
        put_vint(&mut out, self.tokens.len() as i64);
        for (alias, token) in &self.tokens {
            put_bytes(&mut out, alias.as_bytes());
            put_token(&mut out, token);
        }
        put_vint(&mut out, self.secrets.len() as i64);
        for (alias, secret) in &self.secrets {
            put_bytes(&mut out, alias.as_bytes());
            put_bytes(&mut out, secret);
        }
        out
    }

    pub fn token_of_kind(&self, kind: &str) -> Option<&Token> {
        self.tokens.values().find(|token| token.kind == kind)
    }
}

fn take_map<T>(
    input: &mut &[u8],
    take_value: impl Fn(&mut &[u8]) -> Decoded<T>,
) -> Decoded<BTreeMap<String, T>> {
    let count = take_vint(input)?;
    if !(0..=MAX_ENTRIES).contains(&count) {
        return malformed(format!("{count} entries in credentials; the limit is {MAX_ENTRIES}"));
    }
    (0..count).map(|_| Ok((take_text(input)?, take_value(input)?))).collect()
}

impl Message for Credentials {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(1, &self.tokens);
        let secrets = self.secrets.iter();
        secrets
            .fold(out, |out, (alias, secret)| out.nested(2, |out| out.put(1, alias).put(3, secret)))
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        let secret =
            |entry: Decoded<Reader>| entry.and_then(|entry| Ok((entry.get(1)?, entry.get(3)?)));
        let secrets = fields.each_nested(2).map(secret).collect::<Decoded<_>>()?;
        Ok(Self { tokens: fields.get(1)?, secrets })
    }
}
