//! Java properties files, and the checksum in `hoodie.properties`.

use std::collections::BTreeMap;
use std::fmt::Write;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::PropertiesIter;

use crate::error::{Result, error};

pub const NAME: &str = "hoodie.table.name";
const DATABASE: &str = "hoodie.database.name";
const CHECKSUM: &str = "hoodie.table.checksum";

pub type Properties = BTreeMap<String, String>;

/// Java escapes all but ASCII. People and Spark write UTF-8, and older editors Latin-1.
pub fn decode(bytes: &[u8]) -> Result<Properties> {
    let (text, ..) = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }.decode(bytes);
    let mut pairs = Properties::new();
    PropertiesIter::new_with_encoding(join_surrogates(&text).as_bytes(), UTF_8)
        .read_into(|key, value| drop(pairs.insert(key, value)))
        .map_err(|cause| error!(InvalidInput, "{cause}"))?;
    Ok(pairs)
}

/// Java escapes a character such as an emoji in two halves, each of which `java-properties` refuses.
fn join_surrogates(mut text: &str) -> String {
    let mut joined = String::with_capacity(text.len());
    while let Some(first) = text.chars().next() {
        let half = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
        let whole = half(0).zip(half(6)).and_then(|(high, low)| char::decode_utf16([high, low]).next()?.ok());
        let (piece, length) = match whole.filter(|whole| whole.len_utf16() == 2) {
            Some(whole) => (whole, 12),
            None if text.starts_with("\\\\") => {
                joined.push(first);
                (first, 2)
            }
            None => (first, first.len_utf8()),
        };
        joined.push(piece);
        text = &text[length..];
    }
    joined
}

/// The content of `hoodie.properties`. The checksum comes last, so that a cut file lacks it.
pub fn encode_table(properties: &Properties) -> Vec<u8> {
    let checksum = checksum(properties);
    let pairs =
        properties.iter().filter(|(key, _)| *key != CHECKSUM).map(|(key, value)| (key.as_str(), value));
    let lines = pairs
        .chain([(CHECKSUM, &checksum)])
        .map(|(key, value)| format!("{}={}\n", escape(key), escape(value)));
    lines.collect::<String>().into_bytes()
}

/// Java's test for whether to trust `hoodie.properties` or turn to its backup.
pub fn is_whole(properties: &Properties) -> bool {
    properties.contains_key(NAME)
        && properties.get(CHECKSUM).is_none_or(|stored| *stored == checksum(properties))
}

fn checksum(properties: &Properties) -> String {
    let value = |key| properties.get(key).map_or("", String::as_str);
    crc32fast::hash(format!("{}.{}", value(DATABASE), value(NAME)).as_bytes()).to_string()
}

/// Escapes to ASCII. The `java-properties` writer emits Windows-1252 bytes, which Java would read as Latin-1.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let _ = match u8::try_from(unit).map(char::from) {
            Ok(special @ ('\\' | '=' | ':' | '#' | '!' | ' ')) => write!(escaped, "\\{special}"),
            Ok(plain @ '!'..='~') => write!(escaped, "{plain}"),
            _ => write!(escaped, "\\u{unit:04X}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_javas() {
        let stored = decode(b"hoodie.database.name=default\nhoodie.table.name=v6_trips_8i1u").unwrap();
        assert_eq!(checksum(&stored), "3843273058");
    }

    #[test]
    fn awkward_values_round_trip() {
        let value = " a=b:c\\d\n#é€😀\\uD83D\\uDE00";
        let stored = decode(&encode_table(&Properties::from([(NAME.to_owned(), value.to_owned())]))).unwrap();
        assert_eq!(stored[NAME], value);
        assert!(is_whole(&stored));
    }

    #[test]
    fn a_file_typed_in_utf8_or_latin1_keeps_its_letters() {
        for bytes in ["k=café".as_bytes(), b"k=caf\xe9", "\u{feff}k=café\r\n".as_bytes()] {
            assert_eq!(decode(bytes).unwrap()["k"], "café");
        }
    }
}
