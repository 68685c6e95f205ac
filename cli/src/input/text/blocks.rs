//! Cuts text into blocks of whole records, which threads can parse side by side.

use std::io::Read;

use lakewright::Result;
use memchr::memchr2_iter;

use super::{MAX_RECORD_BYTES, too_long};

const BLOCK_BYTES: usize = 2 << 20;

/// Whole records, in memory.
pub struct Block {
    pub text: Vec<u8>,
    /// The line on which the text starts, from 1.
    pub line: usize,
    pub is_last: bool,
}

/// The text of a file that has yet to be cut.
pub struct Uncut {
    /// `None` after the last block.
    stream: Option<Box<dyn Read>>,
    /// What has been read past the last block.
    ahead: Vec<u8>,
    line: usize,
}

impl Uncut {
    pub fn new(stream: impl Read + 'static) -> Self {
        Self { stream: Some(Box::new(stream)), ahead: Vec::new(), line: 1 }
    }

    /// The start of the next block, of `bytes` unless the text ends sooner.
    pub fn peek(&mut self, bytes: usize) -> Result<&[u8]> {
        let missing = bytes.saturating_sub(self.ahead.len());
        self.ahead.reserve_exact(missing);
        if let Some(stream) = &mut self.stream {
            stream.take(missing as u64).read_to_end(&mut self.ahead)?;
        }
        Ok(&self.ahead[..bytes.min(self.ahead.len())])
    }

    /// `end_of_records` says where the last whole record of some text ends, if it has one.
    pub fn cut(&mut self, mut end_of_records: impl FnMut(&[u8]) -> Option<usize>) -> Result<Option<Block>> {
        let (line, mut wanted) = (self.line, BLOCK_BYTES);
        while self.stream.is_some() {
            let text = self.peek(wanted)?;
            if text.len() < wanted {
                self.stream = None;
                return Ok(Some(Block { text: std::mem::take(&mut self.ahead), line, is_last: true }));
            }
            if let Some(end) = end_of_records(text) {
                let rest = self.ahead.split_off(end);
                let text = std::mem::replace(&mut self.ahead, rest);
                self.line += line_breaks(&text);
                return Ok(Some(Block { text, line, is_last: false }));
            }
            if wanted >= MAX_RECORD_BYTES {
                return Err(too_long(
                    line + line_breaks(&text[..text.len() - text.trim_ascii_start().len()]),
                ));
            }
            wanted *= 2;
        }
        Ok(None)
    }
}

/// A line ends with a line feed, a carriage return, or both.
pub fn line_breaks(text: &[u8]) -> usize {
    memchr2_iter(b'\n', b'\r', text).filter(|at| !text[*at..].starts_with(b"\r\n")).count()
}
