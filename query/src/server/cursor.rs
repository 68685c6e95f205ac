//! The cursor: a signed note of where a result goes on. Its signature is checked before any of it is parsed.

use std::time::SystemTime;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::query::QueryKey;
use crate::cluster::KEY_BYTES;
use crate::engine::Bookmark;
use crate::error::{Result, bail, error};

const VERSION: u8 = 1;
const SIGNATURE_BYTES: usize = 32;
const MAX_CHARS: usize = 96 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub query: QueryKey,
    /// The URL of the server that holds the live stream.
    pub owner: String,
    /// How many rows lie before the next page.
    pub offset: u64,
    pub fetch_size: usize,
    pub expires: SystemTime,
    pub deadline: SystemTime,
    /// Present for a scan, which any server can resume.
    pub bookmark: Option<Bookmark>,
}

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(key: &[u8; KEY_BYTES]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub fn seal(&self, cursor: &Cursor) -> Result<String> {
        let mut bytes = vec![VERSION];
        serde_json::to_writer(&mut bytes, cursor).map_err(|cause| error!(Failed, "cursor: {cause}"))?;
        let signature = hmac::sign(&self.0, &bytes);
        bytes.extend(signature.as_ref());
        Ok(BASE64.encode(bytes))
    }

    pub fn open(&self, text: &str) -> Result<Cursor> {
        if text.len() > MAX_CHARS {
            bail!(TooLarge, "the cursor is longer than {MAX_CHARS} characters, so it is not ours");
        }
        let bytes = BASE64.decode(text).unwrap_or_default();
        let (content, signature) = bytes.split_at(bytes.len().saturating_sub(SIGNATURE_BYTES));
        if hmac::verify(&self.0, content, signature).is_err() {
            bail!(Invalid, "the cursor has been altered, or comes from a server that is not in this cluster");
        }
        let json = content.strip_prefix(&[VERSION]);
        json.and_then(|json| serde_json::from_slice(json).ok())
            .ok_or_else(|| error!(Expired, "the cursor comes from another release; run the query again"))
    }
}
