//! Reads Avro's binary encoding straight into serde types, guided by the writer's schema alone.
//!
//! The Avro crate's own deserializer wants the struct to mirror that schema, which differs between releases.

use apache_avro::Schema;
use apache_avro::schema::RecordField;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::AvroSchema;
use crate::error::{Error, Result, bail, error};

const MAX_DEPTH: usize = 32;
/// Nulls and empty records take no bytes, so a damaged count could otherwise keep us busy for ever.
const MAX_VALUES_PER_BYTE: usize = 8;

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        error!(Corrupt, "{message}")
    }
}

pub fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    rest.split_off(..length).ok_or_else(|| error!(Corrupt, "the Avro data is cut short"))
}

pub fn take_array<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let mut array = [0; N];
    array.copy_from_slice(take(rest, N)?);
    Ok(array)
}

pub fn long(rest: &mut &[u8]) -> Result<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = take_array(rest)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    bail!(Corrupt, "an Avro number is too long")
}

fn size(rest: &mut &[u8]) -> Result<usize> {
    usize::try_from(long(rest)?).map_err(|_| error!(Corrupt, "an Avro length or index is negative"))
}

pub fn bytes<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = size(rest)?;
    take(rest, length)
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| error!(Corrupt, "an Avro string is not UTF-8"))
}

fn choose<'s, T>(rest: &mut &[u8], choices: &'s [T]) -> Result<&'s T> {
    choices.get(size(rest)?).ok_or_else(|| error!(Corrupt, "an Avro index is out of range"))
}

/// Steps through the blocks of an array or map.
pub fn has_next_item(rest: &mut &[u8], left_in_block: &mut u64) -> Result<bool> {
    if *left_in_block == 0 {
        let count = long(rest)?;
        if count < 0 {
            let _block_bytes = long(rest)?;
        }
        *left_in_block = count.unsigned_abs();
    }
    let has_next = *left_in_block > 0;
    *left_in_block = left_in_block.saturating_sub(1);
    Ok(has_next)
}

pub struct Decoder<'a> {
    whole: &'a AvroSchema,
    rest: &'a [u8],
    values_left: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(whole: &'a AvroSchema, datum: &'a [u8]) -> Self {
        Self { whole, rest: datum, values_left: (datum.len() + 1) * MAX_VALUES_PER_BYTE }
    }

    pub fn value<T: DeserializeOwned>(mut self) -> Result<T> {
        let schema = self.branch(&self.whole.root)?;
        T::deserialize(Datum { decoder: &mut self, schema, depth: 0 })
    }

    /// The type of the next value: for a union, the variant that it takes.
    fn branch(&mut self, schema: &'a Schema) -> Result<&'a Schema> {
        let Some(values_left) = self.values_left.checked_sub(1) else {
            bail!(Corrupt, "the Avro data claims more values than it can hold")
        };
        self.values_left = values_left;
        Ok(self.whole.resolve(match schema {
            Schema::Union(union) => choose(&mut self.rest, union.variants())?,
            other => other,
        }))
    }
}

/// The next value, whose type is known and is no union.
struct Datum<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    schema: &'a Schema,
    depth: usize,
}

impl<'de> de::Deserializer<'de> for Datum<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Self { decoder, schema, depth } = self;
        if depth == MAX_DEPTH {
            bail!(Corrupt, "the Avro data is nested more than {MAX_DEPTH} levels deep");
        }
        let depth = depth + 1;
        let rest = &mut decoder.rest;
        match schema {
            Schema::Null => visitor.visit_unit(),
            Schema::Boolean => visitor.visit_bool(take_array(rest)? != [0]),
            Schema::Int | Schema::Long => visitor.visit_i64(long(rest)?),
            Schema::Float => visitor.visit_f32(f32::from_le_bytes(take_array(rest)?)),
            Schema::Double => visitor.visit_f64(f64::from_le_bytes(take_array(rest)?)),
            Schema::String => visitor.visit_str(text(bytes(rest)?)?),
            Schema::Bytes => visitor.visit_bytes(bytes(rest)?),
            Schema::Enum(kind) => visitor.visit_str(choose(rest, &kind.symbols)?),
            Schema::Array(array) => {
                visitor.visit_seq(Items { decoder, schema: &array.items, depth, left: 0 })
            }
            Schema::Map(map) => visitor.visit_map(Items { decoder, schema: &map.types, depth, left: 0 }),
            Schema::Record(record) => {
                visitor.visit_map(Fields { decoder, fields: record.fields.iter(), schema, depth })
            }
            _ => bail!(Corrupt, "the Avro data has a type that Hudi's timeline does not use"),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if matches!(self.schema, Schema::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// The items of an array, or the entries of a map.
struct Items<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    schema: &'a Schema,
    depth: usize,
    left: u64,
}

impl<'de> SeqAccess<'de> for Items<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        has_next_item(&mut self.decoder.rest, &mut self.left)?.then(|| self.next_value_seed(seed)).transpose()
    }
}

impl<'de> MapAccess<'de> for Items<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !has_next_item(&mut self.decoder.rest, &mut self.left)? {
            return Ok(None);
        }
        seed.deserialize(StrDeserializer::new(text(bytes(&mut self.decoder.rest)?)?)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let schema = self.decoder.branch(self.schema)?;
        seed.deserialize(Datum { decoder: self.decoder, schema, depth: self.depth })
    }
}

/// The fields of a record that are not null.
struct Fields<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    fields: std::slice::Iter<'a, RecordField>,
    /// The type of the field whose name was given last.
    schema: &'a Schema,
    depth: usize,
}

impl<'de> MapAccess<'de> for Fields<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        for field in self.fields.by_ref() {
            self.schema = self.decoder.branch(&field.schema)?;
            if !matches!(self.schema, Schema::Null) {
                return seed.deserialize(StrDeserializer::new(&field.name)).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(Datum { decoder: self.decoder, schema: self.schema, depth: self.depth })
    }
}
