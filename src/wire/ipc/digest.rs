//! SASL DIGEST-MD5 (RFC 2831) as Hadoop uses it for tokens: authentication only.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use crate::tokens::random_bytes;
use crate::{ErrorClass, RpcError, RpcResult};
use keddah_model::Token;

pub const MECHANISM: &str = "DIGEST-MD5";
pub const REALM: &str = "default";
const URI: &str = "/default";
const NONCE_COUNT: &str = "00000001";

fn failure(message: impl Into<String>) -> RpcError {
    ErrorClass::Sasl.with(message)
}

pub fn nonce() -> String {
    BASE64_STANDARD.encode(random_bytes::<30>())
}

pub fn challenge(nonce: &str) -> Vec<u8> {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#).into()
}

/// `name=value` and `name="value"`, separated by commas.
struct Directives<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Directives<'a> {
    fn parse(bytes: &'a [u8]) -> RpcResult<Self> {
        let invalid = || failure("a malformed DIGEST-MD5 message");
        let mut rest = str::from_utf8(bytes).map_err(|_| invalid())?;
        let mut directives = BTreeMap::new();
        while !rest.is_empty() {
            let (name, after) = rest.split_once('=').ok_or_else(invalid)?;
            let (value, after) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').ok_or_else(invalid)?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            directives.insert(name.trim(), value);
            rest = after.trim_start_matches(',');
        }
        Ok(Self(directives))
    }

    fn get(&self, name: &str) -> RpcResult<&'a str> {
        self.0.get(name).copied().ok_or_else(|| failure(format!("DIGEST-MD5 needs `{name}`")))
    }

    fn require_plain_authentication(&self) -> RpcResult<()> {
        if self.get("qop").unwrap_or("auth").split(',').any(|quality| quality.trim() == "auth") {
            return Ok(());
        }
        Err(failure(
            "the peer wants integrity or privacy; keddah needs hadoop.rpc.protection=authentication",
        ))
    }
}

/// What both ends hash, besides the password.
pub struct Exchange {
    pub identifier: Vec<u8>,
    nonce: String,
    client_nonce: String,
}

impl Exchange {
    fn digest(&self, password: &[u8], method: &str) -> String {
        let Self { nonce, client_nonce, .. } = self;
        let (user, password) =
            (BASE64_STANDARD.encode(&self.identifier), BASE64_STANDARD.encode(password));
        let secret = Md5::digest(format!("{user}:{REALM}:{password}"));
        let a1 = Md5::new_with_prefix(secret).chain_update(format!(":{nonce}:{client_nonce}"));
        let (a1, a2) =
            (hex::encode(a1.finalize()), hex::encode(Md5::digest(format!("{method}:{URI}"))));
        hex::encode(Md5::digest(format!("{a1}:{nonce}:{NONCE_COUNT}:{client_nonce}:auth:{a2}")))
    }

    fn server_proof(&self, password: &[u8]) -> Vec<u8> {
        format!("rspauth={}", self.digest(password, "")).into()
    }

    /// The client's answer to `challenge`.
    pub fn answer(
        challenge: &[u8],
        token: &Token,
        client_nonce: String,
    ) -> RpcResult<(Self, Vec<u8>)> {
        let challenge = Directives::parse(challenge)?;
        challenge.require_plain_authentication()?;
        let (user, nonce) = (BASE64_STANDARD.encode(&token.identifier), challenge.get("nonce")?);
        let exchange =
            Self { identifier: token.identifier.clone(), nonce: nonce.to_owned(), client_nonce };
        let answer = format!(
            r#"charset=utf-8,username="{user}",realm="{REALM}",nonce="{nonce}",nc={NONCE_COUNT},cnonce="{}",digest-uri="{URI}",maxbuf=65536,response={},qop=auth"#,
            exchange.client_nonce,
            exchange.digest(&token.password, "AUTHENTICATE"),
        );
        Ok((exchange, answer.into()))
    }

    pub fn check_server(&self, token: &Token, proof: &[u8]) -> RpcResult<()> {
        if self.server_proof(&token.password).ct_eq(proof).into() {
            return Ok(());
        }
        Err(failure("the server could not prove that it knows our token"))
    }

    /// Reads the client's answer, and its digest, to the challenge that carried `nonce`.
    pub fn read_answer(answer: &[u8], nonce: String) -> RpcResult<(Self, String)> {
        let answer = Directives::parse(answer)?;
        answer.require_plain_authentication()?;
        let identifier = BASE64_STANDARD.decode(answer.get("username")?);
        let identifier =
            identifier.map_err(|_| failure("the user name is not a token's identifier"))?;
        let exchange = Self { identifier, nonce, client_nonce: answer.get("cnonce")?.to_owned() };
        Ok((exchange, answer.get("response")?.to_owned()))
    }

    /// Returns the server's own proof.
    pub fn check_client(&self, password: &[u8], digest: &str) -> RpcResult<Vec<u8>> {
        if self.digest(password, "AUTHENTICATE").as_bytes().ct_eq(digest.as_bytes()).into() {
            return Ok(self.server_proof(password));
        }
        Err(failure("DIGEST-MD5: the token's password is wrong"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens;
    use keddah_model::{AmTokenId, MasterKey};

    const NONCE: &str = "O4dWfbzqh3gHp+YhvCFVIEsfwpdBV2LjVinMHCTX";

    /// An exchange recorded from a Hadoop 3.5.0 client.
    #[test]
    fn token_and_digests_match_javas() {
        let key = MasterKey { id: -1234567, bytes: (1..=8).collect() };
        let identifier = BASE64_STANDARD.decode("Cg0KCQgBEN7XrNqqNBABEPnStP///////wE=").unwrap();
        let token = tokens::mint(&tokens::parse::<AmTokenId>(&identifier).unwrap(), &key, "");
        assert_eq!(token.identifier, identifier);
        assert_eq!(BASE64_STANDARD.encode(&token.password), "5ewGVai9cgZYYprw0BDwQcI0+HE=");

        let client_nonce = "7H7LGw70UWnyZ38vWq4ui9qU577ry418dV3EzJ0M".to_owned();
        let (client, answer) = Exchange::answer(&challenge(NONCE), &token, client_nonce).unwrap();
        let (server, digest) = Exchange::read_answer(&answer, NONCE.to_owned()).unwrap();
        assert_eq!(digest, "03b084857b1ca3046a798c14c43e3774");
        let proof = server.check_client(&token.password, &digest).unwrap();
        assert_eq!(proof, b"rspauth=e1153b2e6a283bd6021799b8fd020bb1");
        client.check_server(&token, &proof).unwrap();
        client.check_server(&token, b"rspauth=0").unwrap_err();

        let (replayed, digest) = Exchange::read_answer(&answer, nonce()).unwrap();
        replayed.check_client(&token.password, &digest).unwrap_err();
    }

    #[test]
    fn a_server_that_wants_privacy_is_explained() {
        let answer = Exchange::answer(br#"nonce="a",qop="auth-conf""#, &Token::default(), nonce());
        assert!(answer.err().unwrap().message.contains("hadoop.rpc.protection"));
    }
}
