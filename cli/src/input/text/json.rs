//! Splits JSON text into records: objects one after another, or the objects of an array.

use std::ops::Range;

use lakewright::{Error, Result};
use memchr::{memchr, memrchr_iter};

use super::blocks::Block;
use super::value::Value;
use super::{MAX_DEPTH, Record, at_line, utf8, value};

/// The objects in a block of a JSON file.
pub struct JsonRecords {
    block: Block,
    cursor: Cursor,
    /// True until a line shows otherwise.
    has_object_on_each_line: bool,
    /// The current object, if it had to be changed to be JSON.
    repaired: Vec<u8>,
}

/// A place between two objects.
#[derive(Clone, Copy)]
struct Cursor {
    at: usize,
    line: usize,
    in_array: bool,
}

enum Step {
    Object { line: usize, place: Range<usize>, has_bare_words: bool },
    CutShort,
    End,
}

/// Where the last whole object of `text` ends. `in_array` holds for the start of the text, and then for that place.
pub fn end_of_objects(text: &[u8], in_array: &mut bool) -> Option<usize> {
    // Inside a value, a comma would stand between these braces.
    let is_between_objects =
        |at: &usize| text[*at..].starts_with(b"}\n{") || text[*at..].starts_with(b"}\r\n{");
    if !*in_array
        && text.trim_ascii_start().starts_with(b"{")
        && let Some(brace) = memrchr_iter(b'}', text).find(is_between_objects)
    {
        return Some(brace + 1);
    }
    let mut cursor = Cursor { at: 0, line: 1, in_array: *in_array };
    loop {
        match cursor.step(text) {
            Ok(Step::Object { .. }) => {}
            Ok(Step::CutShort | Step::End) => break,
            // The block's reader meets the same fault.
            Err(_) => return Some(text.len()),
        }
    }
    *in_array = cursor.in_array;
    Some(cursor.at - usize::from(text[..cursor.at].ends_with(b"\r"))).filter(|end| *end > 0)
}

impl JsonRecords {
    pub fn new(block: Block, in_array: bool) -> Self {
        Self {
            cursor: Cursor { at: 0, line: block.line, in_array },
            block,
            has_object_on_each_line: !in_array,
            repaired: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        if self.has_object_on_each_line {
            match self.cursor.take_line(&self.block.text) {
                Some(record) => return Ok(Some(record)),
                None => self.has_object_on_each_line = false,
            }
        }
        let fault = match self.cursor.step(&self.block.text)? {
            Step::Object { line, place, has_bare_words } => {
                let mut object = &self.block.text[place];
                if has_bare_words {
                    self.repaired = quote_bare_words(object);
                    object = &self.repaired;
                }
                let members =
                    value::members(utf8(object, line)?).map_err(|cause| syntax_error(line, &cause))?;
                return Ok(Some(Record { line, members }));
            }
            Step::CutShort => "the record is cut short, or a quote or bracket is left open",
            Step::End if self.cursor.in_array && self.block.is_last => "the array is cut short",
            Step::End => return Ok(None),
        };
        Err(at_line(self.cursor.line, fault))
    }
}

impl Cursor {
    /// The usual case, which spares the search for the end of the object.
    fn take_line<'a>(&mut self, text: &'a [u8]) -> Option<Record<'a>> {
        self.find_object(text).ok().filter(|found| *found)?;
        let end = memchr(b'\n', &text[self.at..]).map_or(text.len(), |length| self.at + length);
        let members = value::members(str::from_utf8(&text[self.at..end]).ok()?).ok()?;
        let is_too_deep = |json: &str| {
            let mut nesting = Nesting { depth: 1, ..Nesting::default() };
            json.bytes().any(|byte| nesting.ends_with(byte))
        };
        if members.iter().any(|(_, value)| matches!(value, Value::Nested(json) if is_too_deep(json))) {
            return None;
        }
        self.at = end;
        Some(Record { line: self.line, members })
    }

    /// Moves past the next object or, if that is cut short, to its start.
    fn step(&mut self, text: &[u8]) -> Result<Step> {
        if !self.find_object(text)? {
            return Ok(Step::End);
        }
        let (line, start, mut nesting) = (self.line, self.at, Nesting::default());
        let Some(last) = text[start..].iter().position(|&byte| nesting.ends_with(byte)) else {
            return Ok(Step::CutShort);
        };
        if nesting.depth > MAX_DEPTH {
            return Err(at_line(line, format!("values may be nested at most {MAX_DEPTH} deep")));
        }
        (self.at, self.line) = (start + last + 1, line + nesting.line_breaks);
        Ok(Step::Object { line, place: start..self.at, has_bare_words: nesting.has_bare_words })
    }

    /// Moves to the next opening brace, past what may stand between records.
    fn find_object(&mut self, text: &[u8]) -> Result<bool> {
        loop {
            match text.get(self.at) {
                Some(b'{') => return Ok(true),
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                None => return Ok(false),
                Some(other) => {
                    let found = other.escape_ascii();
                    return Err(at_line(
                        self.line,
                        format!("expected a JSON object for each row, found `{found}`"),
                    ));
                }
            }
            self.at += 1;
        }
    }
}

/// Follows brackets and strings to find where a record ends. serde_json checks everything else.
#[derive(Default)]
struct Nesting {
    depth: usize,
    line_breaks: usize,
    in_string: bool,
    escaped: bool,
    has_bare_words: bool,
}

impl Nesting {
    /// Whether there is no need to read past this byte.
    fn ends_with(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' if self.in_string => self.escaped = true,
            // No string may span lines, so this record is broken and the parser will say how.
            b'\n' if self.in_string => return true,
            _ if self.in_string => {}
            b'\n' => self.line_breaks += 1,
            b'N' | b'I' => self.has_bare_words = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.depth == 0 || self.depth > MAX_DEPTH
    }
}

/// Python writes floats that are not finite as bare words, which JSON does not allow.
fn quote_bare_words(mut object: &[u8]) -> Vec<u8> {
    let (mut quoted, mut nesting) = (Vec::new(), Nesting::default());
    while let Some(&byte) = object.first() {
        let mut words = [&b"NaN"[..], b"Infinity", b"-Infinity"].into_iter();
        if let Some(word) = words.find(|word| !nesting.in_string && object.starts_with(word)) {
            quoted.extend([b"\"", word, b"\""].concat());
            object = &object[word.len()..];
        } else {
            nesting.ends_with(byte);
            quoted.push(byte);
            object = &object[1..];
        }
    }
    quoted
}

/// The parser counts lines from the start of the record; the user needs the file's.
fn syntax_error(first_line: usize, cause: &serde_json::Error) -> Error {
    let message = cause.to_string();
    let (what, _) = message.split_once(" at line ").unwrap_or((&message, ""));
    let ended_a_line = usize::from(cause.column() == 0);
    let line = first_line + cause.line().saturating_sub(1 + ended_a_line);
    at_line(line, format!("not valid JSON ({what})"))
}
