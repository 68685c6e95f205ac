//! The delete blocks of Hudi 0.13 and earlier: an array of Java objects, as Kryo 4 writes it.
//!
//! Each object starts with its class, unless its field's type is final. Then, unless it is a number, comes a
//! marker: null, new, or the number of an earlier object. Fields follow in alphabetical order.

use std::rc::Rc;

use super::avro_file::decode::{take, take_array};
use crate::error::{Result, bail, error};

/// The array, a delete, its key, and a string in that.
const MAX_DEPTH: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub enum Object {
    Null,
    Int(i32),
    Long(i64),
    Float(f64),
    Text(Rc<str>),
    /// The record key and the ordering value.
    Delete(Rc<str>, Rc<Object>),
    Array(Rc<[Object]>),
}

#[derive(Clone, Copy)]
enum Class {
    Text,
    AvroText,
    Key,
    Delete,
    Array,
}

struct Reader<'a> {
    rest: &'a [u8],
    classes: Vec<Class>,
    objects: Vec<Object>,
}

/// The record key and the ordering value of each delete.
pub fn decode(content: &[u8]) -> Result<Vec<(Rc<str>, Rc<Object>)>> {
    let Object::Array(items) = Reader { rest: content, classes: Vec::new(), objects: Vec::new() }.any(1)?
    else {
        bail!(Corrupt, "the Kryo delete block holds no array")
    };
    let delete = |item: &Object| match item {
        Object::Delete(key, ordering) => Ok((key.clone(), ordering.clone())),
        _ => bail!(Corrupt, "the Kryo delete block holds something that is no delete"),
    };
    items.iter().map(delete).collect()
}

impl Reader<'_> {
    fn any(&mut self, depth: usize) -> Result<Object> {
        let class = match self.number()? {
            0 => return Ok(Object::Null),
            1 => self.named_class()?,
            2 => return Ok(Object::Int(self.signed()? as i32)),
            3 => Class::Text,
            4 => return Ok(Object::Float(f32::from_be_bytes(take_array(&mut self.rest)?).into())),
            9 => return Ok(Object::Long(self.signed()?)),
            10 => return Ok(Object::Float(f64::from_be_bytes(take_array(&mut self.rest)?))),
            29 => Class::AvroText,
            id => return Err(unknown_class(format_args!("number {id}"))),
        };
        self.of_class(class, depth)
    }

    fn named_class(&mut self) -> Result<Class> {
        let index = self.number()? as usize;
        if let Some(known) = self.classes.get(index) {
            return Ok(*known);
        }
        let name = self.text()?;
        let class = match name.replace("org.apache.hudi.common.model.", "").as_str() {
            "HoodieKey" => Class::Key,
            "DeleteRecord" => Class::Delete,
            "[LHoodieKey;" | "[LDeleteRecord;" => Class::Array,
            _ => return Err(unknown_class(name)),
        };
        self.classes.push(class);
        Ok(class)
    }

    fn of_class(&mut self, class: Class, depth: usize) -> Result<Object> {
        match self.number()? {
            0 => return Ok(Object::Null),
            1 if depth <= MAX_DEPTH => {}
            marker => {
                let earlier = marker.checked_sub(2).and_then(|index| self.objects.get(index as usize));
                return earlier.cloned().ok_or_else(|| error!(Corrupt, "the Kryo delete block is damaged"));
            }
        }
        let index = self.objects.len();
        self.objects.push(Object::Null);
        self.objects[index] = self.content(class, depth + 1)?;
        Ok(self.objects[index].clone())
    }

    fn content(&mut self, class: Class, depth: usize) -> Result<Object> {
        Ok(match class {
            Class::Text => Object::Text(self.text()?.into()),
            Class::AvroText => {
                let length = self.number()?.saturating_sub(1) as usize;
                Object::Text(String::from_utf8_lossy(take(&mut self.rest, length)?).into())
            }
            Class::Key => match (self.of_class(Class::Text, depth)?, self.of_class(Class::Text, depth)?) {
                (_partition, Object::Text(key)) => Object::Delete(key, Object::Null.into()),
                _ => bail!(Corrupt, "a Kryo delete has no record key"),
            },
            Class::Delete => match (self.any(depth)?, self.any(depth)?) {
                (Object::Delete(..), Object::Delete(..) | Object::Array(_)) => {
                    bail!(Corrupt, "a Kryo delete has no proper ordering value")
                }
                (Object::Delete(key, _), ordering) => Object::Delete(key, ordering.into()),
                _ => bail!(Corrupt, "a Kryo delete has no key"),
            },
            Class::Array => {
                Object::Array((1..self.number()?).map(|_| self.any(depth)).collect::<Result<_>>()?)
            }
        })
    }

    /// ASCII whose last byte has the top bit set, or else a count of UTF-16 units, each encoded as in UTF-8.
    fn text(&mut self) -> Result<String> {
        let first = self.byte()?;
        if first < 0x80 {
            let length = self.rest.iter().position(|byte| *byte >= 0x80).unwrap_or(self.rest.len()) + 1;
            let others = take(&mut self.rest, length)?.iter().map(|byte| byte & 0x7f);
            return Ok([first].into_iter().chain(others).map(char::from).collect());
        }
        let high = if first & 0x40 == 0 { 0 } else { self.number()? << 6 };
        let units = (1..high | u64::from(first & 0x3f)).map(|_| self.utf16_unit());
        Ok(String::from_utf16_lossy(&units.collect::<Result<Vec<_>>>()?))
    }

    fn utf16_unit(&mut self) -> Result<u16> {
        let (more, bits) = match self.byte()? {
            first @ ..0x80 => (0, first),
            first @ ..0xe0 => (1, first & 0x1f),
            first => (2, first & 0x0f),
        };
        Ok(take(&mut self.rest, more)?
            .iter()
            .fold(bits.into(), |high, byte| high << 6 | u16::from(byte & 0x3f)))
    }

    fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Seven bits a byte, but eight in the ninth.
    fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.byte()?) << 56)
    }

    fn byte(&mut self) -> Result<u8> {
        take_array(&mut self.rest).map(|[byte]| byte)
    }
}

fn unknown_class(class: impl std::fmt::Display) -> crate::Error {
    error!(
        Unsupported,
        "it has a Kryo delete block with a value of the class {class}; compact the table with Java Hudi first"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    /// What `SerializationUtils.serialize` of Hudi 0.13.1 gave.
    const DELETES: &[u8] = b"\x01\x00[Lorg.apache.hudi.common.model.DeleteRecord\xbb\x01\x08\
        \x01\x01org.apache.hudi.common.model.DeleteRecor\xe4\x01\x01\x02org.apache.hudi.common.model.HoodieKe\xf9\
        \x01\x01par\xf4\x01\x85\xc3\xa9\xe2\x82\xac\xed\xa0\xbd\xed\xb8\x80\x09\xff\xff\xff\xff\xff\xff\xff\xff\xff\
        \x01\x01\x01\x01\x02\x01\x05\x01\xc7\x01\
        kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk\x02\x09\
        \x01\x01\x01\x01\x02\x01\x05\x01agai\xee\x0a\x3f\xf8\0\0\0\0\0\0\
        \x01\x01\x01\x01\x02\x0b\x03\x01tex\xf4\
        \x01\x01\x01\x01\x02\x01\x01\x81\x0e\x02\0\
        \x01\x01\x01\x01\x02\x01\x11\x01\x82f\x04\x40\x20\0\0\
        \x01\x01\x01\x01\x02\x01\x11\x01\x82u\x1d\x01\x04utf";

    #[test]
    fn javas_deletes_are_read_with_their_shared_objects() {
        let expected = [
            ("é€😀", Object::Long(i64::MIN)),
            (&"k".repeat(70), Object::Int(-5)),
            ("again", Object::Float(1.5)),
            ("again", Object::Text("text".into())),
            ("text", Object::Int(0)),
            ("f", Object::Float(2.5)),
            ("u", Object::Text("utf".into())),
        ];
        assert_eq!(decode(DELETES).unwrap(), expected.map(|(key, ordering)| (key.into(), ordering.into())));
    }

    #[test]
    fn a_cut_block_is_an_error_and_a_damaged_one_no_panic() {
        for at in 0..DELETES.len() {
            assert_eq!(decode(&DELETES[..at]).unwrap_err().kind(), ErrorKind::Corrupt);
            for byte in [0, 1, 2, 0x7f, 0xff] {
                let _ = decode(&[&DELETES[..at], &[byte], &DELETES[at + 1..]].concat());
            }
        }
    }
}
