//! The little of Protocol Buffers that an HFile uses: messages of numbers and byte strings.

use super::block::take;
use crate::error::{Result, bail};

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The fields of a message, each with its number.
pub fn fields(mut message: &[u8]) -> Result<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let tag = take_number(&mut message)?;
        let field = match tag & 7 {
            NUMBER => Field::Number(take_number(&mut message)?),
            BYTES => Field::Bytes(take_sized(&mut message)?),
            other => bail!(Corrupt, "the HFile has a field of the unknown kind {other}"),
        };
        fields.push((tag >> 3, field));
    }
    Ok(fields)
}

/// Takes bytes that follow their length.
pub fn take_sized<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_number(rest)?;
    take(rest, length)
}

fn take_number(rest: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = super::block::take_number(rest, 1)?;
        number |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    bail!(Corrupt, "a number in the HFile is too long")
}

pub fn put_number_field(out: &mut Vec<u8>, field: u64, number: u64) {
    put_number(out, field << 3 | NUMBER);
    put_number(out, number);
}

pub fn put_bytes_field(out: &mut Vec<u8>, field: u64, bytes: &[u8]) {
    put_number(out, field << 3 | BYTES);
    put_sized(out, bytes);
}

pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
