//! A value of a text file before it has a type.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::TextOptions;

/// The named values of a record or of a nested object, in the order written.
pub type Members<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

/// Why a value was refused. The caller adds the file, line and column.
pub type Refusal = String;

/// A value, as it was written.
pub enum Value<'a> {
    Null,
    /// A CSV cell, or the value in a folder's name.
    Cell(&'a str),
    /// A JSON number, with its digits as written, or a JSON boolean.
    Literal(&'a str),
    /// A JSON string.
    Quoted(Cow<'a, str>),
    /// The text of a JSON array or object.
    Nested(&'a str),
}

impl<'a> Value<'a> {
    fn from_json(json: &'a RawValue) -> serde_json::Result<Self> {
        let json = json.get();
        Ok(match json.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b'"') if !json.contains('\\') => Self::Quoted(json[1..json.len() - 1].into()),
            Some(b'"') => Self::Quoted(serde_json::from_str::<Text>(json)?.0),
            Some(b'[' | b'{') => Self::Nested(json),
            _ => Self::Literal(json),
        })
    }

    /// The text, unless the value is null.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Cell(text) | Self::Literal(text) | Self::Nested(text) => Some(text),
            Self::Quoted(text) => Some(text),
        }
    }

    /// The text without spaces around it. To a column that is not text, a blank is null.
    pub fn content(&self) -> Option<&str> {
        self.text().map(str::trim).filter(|text| !text.is_empty())
    }

    /// The options that apply to this value: JSON's own numbers have one spelling, whatever the flags say.
    pub fn spelling<'o>(&self, options: &'o TextOptions) -> &'o TextOptions {
        static PLAIN: LazyLock<TextOptions> = LazyLock::new(TextOptions::default);
        if matches!(self, Self::Literal(_)) { &PLAIN } else { options }
    }
}

/// The members of a JSON object.
pub fn members(json: &str) -> serde_json::Result<Members<'_>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let members = parser.deserialize_map(MembersVisitor)?;
    parser.end()?;
    Ok(members)
}

/// The elements of a JSON array.
pub fn elements(json: &str) -> serde_json::Result<Vec<Value<'_>>> {
    serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(Value::from_json).collect()
}

/// A value for a message: in quotes, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Unlike a map, keeps repeated names, so that they can be refused.
struct MembersVisitor;

impl<'a> Visitor<'a> for MembersVisitor {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some((Text(name), json)) = object.next_entry()? {
            members.push((name, Value::from_json(json).map_err(serde::de::Error::custom)?));
        }
        Ok(members)
    }
}
