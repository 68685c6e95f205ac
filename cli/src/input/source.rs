//! One input file: its format, its compression, and its bytes, which can be read more than once.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use lakewright::{Error, ErrorKind, Result};
use tempfile::TempPath;

use super::invalid;
use crate::console;

/// How much of a file is looked at to tell its format.
const HEAD_BYTES: u64 = 512;

/// Formats that people may offer and that we do not read, by their first bytes.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"BZh91AY", "compressed with bzip2; use gzip or zstd, or pipe it through bzcat"),
    (b"\xfd7zXZ", "compressed with xz; use gzip or zstd, or pipe it through xzcat"),
    (b"SQLite format", "an SQLite database; export the table as CSV"),
];

/// The format of an input file.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Parquet,
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json")]
    Jsonl,
    Avro,
    Arrow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    None,
    Gzip,
    Zstd,
}

/// Where a file's content is.
pub enum Bytes {
    /// Opened for each pass, so that thousands of files do not need a descriptor each.
    Path(PathBuf),
    /// A pipe's content, in a temporary file that has no name and so cannot be left behind.
    Spooled(File),
    /// A copy of an object, removed on drop.
    Fetched(TempPath),
}

/// An input file of a known format.
pub struct Source {
    /// How messages name it.
    pub name: String,
    pub format: Format,
    compression: Compression,
    bytes: Bytes,
    /// The size as it is stored.
    pub size: u64,
    /// Advances by the stored bytes that are read.
    pub progress: ProgressBar,
}

impl Source {
    /// Opens a file, or standard input for `-`. A pipe is read to its end first.
    pub fn open(name: String, bytes: Bytes, format: Option<Format>) -> Result<Self> {
        let (compression, progress) = (Compression::None, ProgressBar::hidden());
        let mut source = Self { name, format: Format::Csv, compression, bytes, size: 0, progress };
        source.examine(format).map_err(|cause| source.blame(cause))?;
        Ok(source)
    }

    fn examine(&mut self, format: Option<Format>) -> Result<()> {
        match &self.bytes {
            Bytes::Path(path) if path.as_os_str() == "-" => {
                if io::stdin().is_terminal() {
                    console::note("reading rows from the terminal; end them with Ctrl-D");
                }
                self.bytes = Bytes::Spooled(spool(io::stdin().lock())?);
            }
            Bytes::Path(path) if !path.metadata()?.is_file() => {
                self.bytes = Bytes::Spooled(spool(File::open(path)?)?);
            }
            _ => {}
        }
        self.size = self.stored()?.metadata()?.len();
        let mut head = self.head()?;
        self.compression = match head[..] {
            [0x1f, 0x8b, ..] => Compression::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Compression::Zstd,
            _ => Compression::None,
        };
        if self.compression != Compression::None {
            head = self.head()?;
        }
        self.format = format.map_or_else(|| detect(&head, Path::new(&self.name)), Ok)?;
        if head.is_empty() && self.format != Format::Jsonl {
            return Err(invalid("the file is empty"));
        }
        Ok(())
    }

    fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.stream()?.take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(head)
    }

    /// The content from its start, decompressed.
    pub fn stream(&self) -> Result<Box<dyn Read>> {
        let file = self.progress.wrap_read(self.stored()?);
        Ok(match self.compression {
            Compression::None => Box::new(file),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Compression::Zstd => Box::new(zstd::Decoder::new(file)?),
        })
    }

    /// The same content, for a format that is read out of order.
    pub fn file(&self) -> Result<File> {
        Ok(if self.compression == Compression::None { self.stored()? } else { spool(self.stream()?)? })
    }

    fn stored(&self) -> io::Result<File> {
        match &self.bytes {
            Bytes::Path(path) => File::open(path),
            Bytes::Fetched(path) => File::open(path),
            Bytes::Spooled(file) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                Ok(file)
            }
        }
    }

    /// Runs one pass over the file, which counts as its whole size however much of it is read.
    pub fn pass<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let end = self.progress.position() + self.size;
        let outcome = read().map_err(|cause| self.blame(cause));
        self.progress.set_position(end);
        outcome
    }

    /// Names this file in an error. Damage here is bad input: the table is not the one at fault.
    pub fn blame(&self, cause: Error) -> Error {
        let kind = match cause.kind() {
            kept @ (ErrorKind::NotFound | ErrorKind::Interrupted) => kept,
            _ => ErrorKind::InvalidInput,
        };
        Error::new(kind, format_args!("{}: {cause}", self.name))
    }
}

fn spool(mut content: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut content, &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// The format by its signature, else by the file's name, else by whether the text opens like JSON.
fn detect(head: &[u8], path: &Path) -> Result<Format> {
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(signature, _)| head.starts_with(signature)) {
        return Err(invalid(format!("this is {what}")));
    }
    let by_content = match head {
        [b'P', b'A', b'R', b'1', ..] => Some(Format::Parquet),
        [b'O', b'b', b'j', 1, ..] => Some(Format::Avro),
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Format::Arrow),
        _ => None,
    };
    Ok(by_content.or_else(|| by_extension(path)).unwrap_or_else(|| {
        match head.iter().find(|byte| byte.is_ascii_graphic()) {
            Some(b'{' | b'[') => Format::Jsonl,
            None if head.is_ascii() => Format::Jsonl,
            _ => Format::Csv,
        }
    }))
}

fn by_extension(path: &Path) -> Option<Format> {
    match path.extension().and_then(OsStr::to_str)?.to_ascii_lowercase().as_str() {
        "gz" | "zst" | "zstd" => by_extension(Path::new(path.file_stem()?)),
        "parquet" | "pq" => Some(Format::Parquet),
        "csv" | "tsv" => Some(Format::Csv),
        "json" | "jsonl" | "ndjson" => Some(Format::Jsonl),
        "avro" => Some(Format::Avro),
        "arrow" | "arrows" | "feather" | "ipc" => Some(Format::Arrow),
        _ => None,
    }
}
