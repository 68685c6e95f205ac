//! The text of a cursor. It holds all that another process needs to go on, and a checksum against damage.

use std::hash::Hasher;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::options::Query;
use super::split::Split;
use crate::error::{Result, bail, error};

const PREFIX: &str = "lw1.";
/// Room for the longest filter.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub table: String,
    pub query: Query,
    /// Of the plan's files. If planning again finds others, some have been cleaned.
    pub fingerprint: u64,
    /// Names the lease.
    pub reader: u64,
    /// Where the next row is.
    pub split: usize,
    pub position: u64,
    pub rows_left: Option<u64>,
}

impl Cursor {
    pub fn encode(&self) -> Result<String> {
        let mut bytes = serde_json::to_vec(self)?;
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        Ok(format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
    }

    pub fn decode(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            bail!(InvalidInput, "the cursor is longer than {MAX_BYTES} bytes, so it is none of ours");
        }
        let Some(body) = text.trim().strip_prefix(PREFIX) else {
            bail!(
                InvalidInput,
                "this is no cursor of this release of Lakewright: one starts with {PREFIX:?}"
            );
        };
        let parse = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(body).ok()?;
            let (json, checksum) = bytes.split_last_chunk()?;
            (crc32fast::hash(json).to_be_bytes() == *checksum).then(|| serde_json::from_slice(json).ok())?
        };
        parse().ok_or_else(|| {
            error!(InvalidInput, "the cursor is cut or damaged; pass it on exactly as it was given")
        })
    }
}

pub fn fingerprint(splits: &[Split]) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    for slice in splits.iter().map(|split| &split.slice) {
        hasher.write(slice.partition.as_bytes());
        slice.files().for_each(|(name, _)| hasher.write(name.as_bytes()));
    }
    hasher.finish()
}
