//! Where output goes: stdout, or a file that appears only once it is whole.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::console::printable_lines;

/// The sink for rows. Dropped before [`finish`](Self::finish), it leaves no file and changes none.
pub struct Destination {
    out: Box<dyn Write + Send>,
    is_terminal: bool,
    staged: Option<Staged>,
}

/// A file that is written beside the one that it will become.
struct Staged {
    file: File,
    temporary: TempPath,
    target: PathBuf,
}

impl Destination {
    /// Standard output.
    pub fn stdout() -> io::Result<Self> {
        // Not through `Stdout`, which would search every buffer for line breaks.
        #[cfg(unix)]
        let out = File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
        #[cfg(not(unix))]
        let out = io::stdout();
        Ok(Self { is_terminal: out.is_terminal(), out: Box::new(out), staged: None })
    }

    /// A file. A device or a named pipe is written in place.
    pub fn file(path: &Path) -> io::Result<Self> {
        let named =
            |cause: io::Error| io::Error::new(cause.kind(), format!("{}: {}", path.display(), cause.kind()));
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let out = File::create(path).map_err(named)?;
            return Ok(Self { is_terminal: out.is_terminal(), out: Box::new(out), staged: None });
        }
        // A link stays a link, and what it points to is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(named)?;
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".lakewright-")
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))
            .map_err(named)?
            .into_parts();
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions()).map_err(named)?;
        }
        Ok(Self {
            out: Box::new(file.try_clone()?),
            is_terminal: false,
            staged: Some(Staged { file, temporary, target }),
        })
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.staged.is_some()
    }

    /// Writes UTF-8 text, which a terminal gets with its control characters spelled out.
    pub fn write_text(&mut self, text: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            return self.out.write_all(printable_lines(&String::from_utf8_lossy(text)).as_bytes());
        }
        self.out.write_all(text)
    }

    /// Puts the file in its place.
    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()?;
        let Some(Staged { file, temporary, target }) = self.staged else { return Ok(()) };
        file.sync_data()?;
        Ok(temporary.persist(target)?)
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
