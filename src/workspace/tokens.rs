//! Bearer tokens for the HTTP endpoint.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Workspace;
use crate::error::{Error, Result};
use crate::registry::TokenRecord;
use crate::time::real_now;

/// A token is 244 random bits, so a plain hash cannot be searched back to it.
fn hash_of(token: &str) -> String {
    Sha256::digest(token).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Workspace {
    /// The token cannot be had again.
    pub fn create_token(&self) -> Result<String> {
        let token = format!("transom_{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let id = Uuid::new_v4().simple().to_string()[..12].to_owned();
        let record = TokenRecord { id, principal: self.settings.principal.clone(), created: real_now() };
        self.registry.write(|session| session.insert_token(&hash_of(&token), &record)).map(|()| token)
    }

    pub fn list_tokens(&self) -> Result<Vec<TokenRecord>> {
        self.registry.read(|session| session.tokens())
    }

    pub fn revoke_token(&self, id: &str) -> Result<()> {
        self.registry.write(|session| match session.tokens()?.iter().any(|token| token.id == id) {
            true => session.delete_token(id),
            false => Err(Error::NotFound("there is no token with that id; `transom token list` gives the ids".into())),
        })
    }

    pub fn accepts_token(&self, token: &str) -> Result<bool> {
        let hashes = self.token_hashes.get(&self.registry, "", || {
            Ok(self.registry.read(|session| session.token_hashes())?.into_iter().collect())
        })?;
        Ok(hashes.contains(&hash_of(token)))
    }
}
