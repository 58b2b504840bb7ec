//! The tokens that our ResourceManager issues to users.

use serde::{Deserialize, Serialize};

use super::{Millis, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRequest {
    pub user: String,
    /// `None` takes the configured lifetime.
    pub lifetime_ms: Option<Millis>,
}

/// All about a token but its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserTokenInfo {
    pub id: u64,
    pub user: String,
    pub issued_by: String,
    pub issued_at: Millis,
    pub expires_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub info: UserTokenInfo,
    pub token: Token,
}
