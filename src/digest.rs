//! Short names for texts that only need comparing.

use sha2::{Digest, Sha256};

/// The same in every process and version, so it can be stored.
pub fn fingerprint(text: &str) -> String {
    Sha256::digest(text)[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}
