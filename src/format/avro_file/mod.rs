//! Timeline metadata in Avro: serde structs to and from datums and container files.
//!
//! Fields are matched by name, and a null counts as absent, so one struct with `#[serde(default)]` reads the
//! files of every Hudi release. No schema is parsed twice: these files lie on the path of every commit.

pub(super) mod decode;
pub mod encode;
pub mod shape;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::{Codec, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::decode::Decoder;
use crate::error::{Error, Result, bail, error};

const MAGIC: &[u8] = b"Obj\x01";
/// Readers search for the marker only to split a file, which nobody does to a file of one record.
const SYNC_MARKER: &[u8; 16] = b"\x9dlakewright\x00\xe3\x17\xb4\x6a";
const MAX_REMEMBERED_SCHEMAS: usize = 64;

/// A parsed Avro schema, with its text.
pub struct AvroSchema {
    text: String,
    root: Schema,
    named: HashMap<Name, Schema>,
}

/// One of our own schemas, built on first use: `static PLAN: OwnSchema = OwnSchema::new(|| own(shape()))`.
pub type OwnSchema = LazyLock<Result<Arc<AvroSchema>>>;

/// Parses a schema that was put together with the functions of [`shape`].
pub fn own(schema: serde_json::Value) -> Result<Arc<AvroSchema>> {
    AvroSchema::parse(&shape::to_text(schema))
}

impl AvroSchema {
    /// Parses a schema, or recalls it. A table's files hold only a handful of different ones.
    pub fn parse(text: &str) -> Result<Arc<Self>> {
        static PARSED: Mutex<Vec<Arc<AvroSchema>>> = Mutex::new(Vec::new());
        let parsed = || PARSED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = parsed().iter().find(|known| known.text == text) {
            return Ok(known.clone());
        }
        let mut json = serde_json::from_str(text)?;
        shape::drop_defaults(&mut json);
        let root = Schema::parse(json)?;
        let resolved = ResolvedSchema::try_from(&root)?;
        let named =
            resolved.get_names().iter().map(|(name, &schema)| (name.clone(), schema.clone())).collect();
        let schema = Arc::new(Self { text: text.to_owned(), root, named });
        let mut parsed = parsed();
        if parsed.len() == MAX_REMEMBERED_SCHEMAS {
            parsed.clear();
        }
        parsed.push(schema.clone());
        Ok(schema)
    }

    /// The schema as JSON.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Decodes one bare datum that was written under this schema.
    pub fn decode_datum<T: DeserializeOwned>(&self, datum: &[u8]) -> Result<T> {
        Decoder::new(self, datum).value()
    }

    /// Encodes one bare datum. Fields that the schema lacks are left out; those that the value lacks are null.
    pub fn encode_datum(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        let mut datum = Vec::new();
        encode::value(self, &self.root, &serde_json::to_value(value)?, &mut datum)?;
        Ok(datum)
    }

    fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.named.get(name).unwrap_or(schema),
            other => other,
        }
    }
}

/// Whether the bytes start as an Avro container file does.
pub fn is_container(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// A container file that holds `value` alone.
pub fn encode_file(schema: &OwnSchema, value: &impl Serialize) -> Result<Vec<u8>> {
    let schema = schema.as_ref().map_err(Error::clone)?;
    let datum = schema.encode_datum(value)?;
    let mut file = Vec::with_capacity(schema.text.len() + datum.len() + 80);
    file.extend(MAGIC);
    encode::long(1, &mut file);
    encode::bytes(b"avro.schema", &mut file);
    encode::bytes(schema.text.as_bytes(), &mut file);
    encode::long(0, &mut file);
    file.extend(SYNC_MARKER);
    encode::long(1, &mut file);
    encode::bytes(&datum, &mut file);
    file.extend(SYNC_MARKER);
    Ok(file)
}

/// The first record of a container file. It is an error if there is none.
pub fn decode_file<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_file_if_any(bytes)?.ok_or_else(|| error!(Corrupt, "the Avro file is empty"))
}

/// The first record of a container file, or `None` if the file is empty or has only a header.
pub fn decode_file_if_any<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let Some(mut rest) = bytes.strip_prefix(MAGIC) else { bail!(Corrupt, "this is not an Avro file") };
    let header = read_header(&mut rest)?;
    let marker = decode::take(&mut rest, SYNC_MARKER.len())?;
    if rest.is_empty() || decode::long(&mut rest)? == 0 {
        return Ok(None);
    }
    let block = decode::bytes(&mut rest)?;
    if !rest.starts_with(marker) {
        bail!(Corrupt, "the Avro file is cut short or damaged");
    }
    let schema = AvroSchema::parse(decode::text(header.get("avro.schema").copied().unwrap_or_default())?)?;
    match header.get("avro.codec").copied().map(decode::text).transpose()? {
        None | Some("null") => schema.decode_datum(block).map(Some),
        Some(name) => {
            let codec: Codec =
                name.parse().map_err(|_| error!(Unsupported, "unknown Avro codec {name:?}"))?;
            let mut block = block.to_vec();
            codec.decompress(&mut block)?;
            schema.decode_datum(&block).map(Some)
        }
    }
}

fn read_header<'a>(rest: &mut &'a [u8]) -> Result<BTreeMap<&'a str, &'a [u8]>> {
    let mut header = BTreeMap::new();
    let mut left_in_block = 0;
    while decode::has_next_item(rest, &mut left_in_block)? {
        header.insert(decode::text(decode::bytes(rest)?)?, decode::bytes(rest)?);
    }
    Ok(header)
}

#[cfg(test)]
mod tests;
