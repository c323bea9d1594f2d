//! The file that ties a folder to a shared registry.
//!
//! Either is wrong without the other: the catalog would name tables that are not there, and upkeep would take the
//! folder's tables for abandoned.

use std::fs::Permissions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::embedded;
use crate::error::{Context, Result, refuse};

const FILE: &str = "registry.json";

#[derive(Serialize, Deserialize)]
pub struct Tie {
    pub id: String,
    /// False until the registry is known to exist, so that a first opening that was cut short can be repeated.
    pub is_confirmed: bool,
}

impl Tie {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        match std::fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => serde_json::from_slice(&text?).context(|| FILE),
        }
    }

    pub fn check_not_embedded(folder: &Path) -> Result<()> {
        if folder.join(embedded::FILE).try_exists()? {
            refuse!(
                "it has its own registry, {}; leave out `registry=` and unset $TRANSOM_REGISTRY, or share a new folder",
                embedded::FILE
            );
        }
        Ok(())
    }

    /// The tie between `folder` and `registry`, which has the id `registered` if it exists. It writes nothing.
    pub fn between(folder: &Path, registry: &str, registered: Option<&str>) -> Result<Self> {
        match (Self::read(folder)?, registered) {
            (Some(tie), Some(id)) if tie.id == id => Ok(tie),
            (Some(tie), None) if !tie.is_confirmed => Ok(tie),
            (Some(_), _) => {
                refuse!("it belongs to another registry than {registry}; give the URL that it was made with")
            }
            (None, Some(_)) => refuse!(
                "{registry} belongs to another folder. Check that the shared folder is mounted and is the one named, \
                 or give a new workspace a registry of its own by adding `?schema=name` to the URL"
            ),
            (None, None) if folder.join("tables").try_exists()? => {
                refuse!("it holds tables that {registry} does not know; share a new folder")
            }
            (None, None) => Ok(Self { id: Uuid::new_v4().simple().to_string(), is_confirmed: false }),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        // Colleagues must read it, as far as the umask lets them.
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(FILE)).map_err(|failure| failure.error)?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }
}
