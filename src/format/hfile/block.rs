//! One block: a header, the content, and four bytes of checksum for each 16 KiB.
//!
//! Like Hudi, we neither fill in nor compare those checksums. Gzip's own covers the content.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use crate::error::{Result, bail, error};

pub const DATA: &[u8] = b"DATABLK*";
pub const META: &[u8] = b"METABLKc";
pub const ROOT_INDEX: &[u8] = b"IDXROOT2";
pub const MIDDLE_INDEX: &[u8] = b"IDXINTE2";
pub const LEAF_INDEX: &[u8] = b"IDXLEAF2";
pub const FACTS: &[u8] = b"FILEINF2";

const HEADER_BYTES: usize = 33;
const BYTES_PER_CHECKSUM: usize = 16 << 10;
/// One value may be large, such as the list of a partition's files, but Java holds it in one array.
const MAX_CONTENT_BYTES: u64 = 1 << 30;

/// The content of the block of kind `magic` with which `stored` starts.
pub fn unpack(stored: &Bytes, magic: &[u8], is_gzip: bool) -> Result<Bytes> {
    let mut rest = &stored[..];
    if take(&mut rest, 8)? != magic {
        bail!(Corrupt, "the HFile lacks a {} block where its index has one", magic.escape_ascii());
    }
    let _size_with_checksums = take(&mut rest, 4)?;
    let size = take_number(&mut rest, 4)?;
    let _previous_block_and_checksum_settings = take(&mut rest, 13)?;
    let packed_size = take_number(&mut rest, 4)?.saturating_sub(HEADER_BYTES as u64);
    let packed = take(&mut rest, packed_size)?;
    let content = if is_gzip { inflate(packed, size)? } else { stored.slice_ref(packed) };
    if content.len() as u64 != size {
        bail!(Corrupt, "a block of the HFile is not of the size that its header gives");
    }
    Ok(content)
}

fn inflate(packed: &[u8], size: u64) -> Result<Bytes> {
    if size > MAX_CONTENT_BYTES {
        bail!(Corrupt, "a block of the HFile claims {size} bytes");
    }
    // The claimed size is not trusted with an allocation. One byte more makes gzip check its checksum.
    let mut content = Vec::with_capacity((size as usize).min(packed.len() * 16));
    let inflated = GzDecoder::new(packed).take(size + 1).read_to_end(&mut content);
    inflated.map_err(|cause| error!(Corrupt, "a block of the HFile is damaged: {cause}"))?;
    Ok(content.into())
}

/// Appends a block of kind `magic` to `file`.
pub fn pack(file: &mut Vec<u8>, magic: &[u8], content: &[u8]) -> Result<()> {
    if content.len() as u64 > MAX_CONTENT_BYTES {
        bail!(Unsupported, "a block of {} bytes is too large for an HFile", content.len());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    let packed = encoder.finish()?;
    let checksum_bytes = (HEADER_BYTES + packed.len()).div_ceil(BYTES_PER_CHECKSUM) * 4;
    file.put_slice(magic);
    file.put_u32((packed.len() + checksum_bytes) as u32);
    file.put_u32(content.len() as u32);
    file.put_i64(-1); // No link to the previous block.
    file.put_u8(0); // No kind of checksum.
    file.put_u32(BYTES_PER_CHECKSUM as u32);
    file.put_u32((HEADER_BYTES + packed.len()) as u32);
    file.put_slice(&packed);
    file.put_bytes(0, checksum_bytes);
    Ok(())
}

pub fn take<'a>(rest: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    let taken = usize::try_from(count).ok().and_then(|count| rest.split_off(..count));
    taken.ok_or_else(|| error!(Corrupt, "the HFile is cut short or damaged"))
}

/// Takes a big-endian number of `width` bytes.
pub fn take_number(rest: &mut &[u8], width: u64) -> Result<u64> {
    Ok(take(rest, width)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// Takes a length as Hadoop writes it: one byte up to 127, else a byte that counts those that follow.
pub fn take_length(rest: &mut &[u8]) -> Result<u64> {
    match take_number(rest, 1)? {
        small @ 0..=0x7f => Ok(small),
        counter @ 0x88..=0x8f => take_number(rest, 0x90 - counter),
        _ => bail!(Corrupt, "a length in the HFile is negative"),
    }
}

pub fn put_length(out: &mut Vec<u8>, length: usize) {
    if length <= 0x7f {
        return out.put_u8(length as u8);
    }
    let width = (length.ilog2() / 8 + 1) as usize;
    out.put_u8(0x90 - width as u8);
    out.put_uint(length as u64, width);
}
