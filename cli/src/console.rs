//! Text for people: results on stdout; notes, progress and logs on stderr. Control characters never pass raw.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;

/// Prints a result on stdout.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", printable_lines(text.trim_end()))
}

/// Prints one line on stderr.
pub fn note(text: impl Display) {
    // A terminal may be showing a bar on this line, which is drawn again below.
    let erase = if io::stderr().is_terminal() { "\r\x1b[K" } else { "" };
    // If stderr is gone there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("{erase}{}\n", printable(&text.to_string())).as_bytes());
}

/// Whether a terminal would act on the character and not show it. Those that reverse the direction of text count.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with control characters spelled as JSON spells them. JSON therefore stays valid.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_control)
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| c != '\n' && is_control(c))
}

fn escape(text: &str, is_escaped: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_escaped) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            _ if !is_escaped(c) => escaped.push(c),
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            _ => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
        }
    }
    escaped.into()
}

/// A number of things, as in "1 row" and "12,000 rows".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A line on stderr that shows that work is going on, if stderr is a terminal. It goes when dropped.
pub fn spinner(activity: &'static str) -> ProgressBar {
    let spinner = progress(ProgressBar::new_spinner().with_style(style("")));
    keep_spinning(&spinner, activity);
    spinner
}

/// Like [`spinner`], for work on a known number of bytes.
pub fn byte_bar(activity: &'static str, bytes: u64) -> ProgressBar {
    let template = "{spinner} {prefix} [{bar:30}] {bytes} of {total_bytes} ({eta} left)";
    progress(ProgressBar::new(bytes).with_style(style(template).progress_chars("#> ")).with_prefix(activity))
}

/// Turns a bar into a spinner, for work of unknown length that follows.
pub fn keep_spinning(bar: &ProgressBar, activity: &'static str) {
    bar.set_style(style("{spinner} {prefix} {msg} ({elapsed})"));
    bar.set_prefix(activity);
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn progress(bar: ProgressBar) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// Does the work with a [`spinner`] showing.
pub fn while_busy<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = spinner(activity);
    work()
}

/// Sends the library's log to stderr: warnings, and more for each `-v`.
pub fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    tracing_subscriber::fmt().with_writer(|| Log).with_max_level(level).with_target(false).init();
}

/// Takes whole lines of the log, which may quote users' text.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        note(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
