//! A scratch folder in which to run the command.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with the table `t`, whose key is `id`, made from CSV text.
    pub fn with_table(flags: &str, csv: &str) -> Self {
        let folder = Self::new();
        folder.pipe(&format!("upsert t - --key id {flags}"), csv).ok();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The command, with its arguments split as a shell would split them.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakewright"));
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Run {
        self.pipe(line, "")
    }

    pub fn pipe(&self, line: &str, input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(line).spawn().unwrap();
        // The command may rightly stop before it has read everything.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        Run { line: line.to_owned(), output: child.wait_with_output().unwrap() }
    }

    /// Runs a script that stops at its first failure. It can call `lakewright`, or `"$BINARY"`.
    #[cfg(unix)]
    pub fn shell(&self, script: &str) -> Run {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("lakewright() {{ \"$BINARY\" \"$@\"; }}\n{script}")]);
        shell.env("BINARY", env!("CARGO_BIN_EXE_lakewright")).current_dir(self.0.path());
        Run { line: script.to_owned(), output: shell.output().unwrap() }
    }

    /// Runs the shell examples of a page of the manual, in order.
    #[cfg(unix)]
    pub fn run_examples(&self, page: &str) -> Run {
        let blocks = page.split("```sh\n").skip(1).filter_map(|block| block.split("```").next());
        self.shell(&blocks.collect::<String>())
    }

    /// The rows that `scan` gives with these arguments, as sorted lines of exact CSV without the header.
    pub fn rows(&self, arguments: &str) -> Vec<String> {
        let text = self.run(&format!("scan {arguments} --format csv --exact")).ok();
        let mut rows: Vec<_> = text.lines().skip(1).map(str::to_owned).collect();
        rows.sort();
        rows
    }

    /// A whole table as Arrow.
    pub fn batch(&self, table: &str) -> RecordBatch {
        let stream = self.run(&format!("scan {table} --format arrow")).bytes();
        let reader = StreamReader::try_new(&stream[..], None).unwrap();
        concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
    }
}

/// A command that has ended.
pub struct Run {
    line: String,
    output: Output,
}

impl Run {
    pub fn succeeded(&self) -> bool {
        self.output.status.success()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }

    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(&self) -> Vec<u8> {
        assert!(self.output.status.success(), "`{}` failed: {}", self.line, self.stderr());
        self.output.stdout.clone()
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks the exit status, and that the message has each of the phrases.
    #[track_caller]
    pub fn exits(&self, status: i32, phrases: &[&str]) {
        let message = self.stderr();
        assert_eq!(self.output.status.code(), Some(status), "`{}` said: {message}", self.line);
        for phrase in phrases {
            assert!(message.contains(phrase), "`{}` should say {phrase:?}, and said: {message}", self.line);
        }
        assert!(!message.contains("panicked"), "`{}` said: {message}", self.line);
    }

    #[track_caller]
    pub fn fails(&self, phrases: &[&str]) {
        self.exits(1, phrases);
    }
}

/// Whether the slow sweeps should run in full.
pub fn is_sweep() -> bool {
    std::env::var_os("LAKEWRIGHT_SWEEP").is_some_and(|value| value == "1")
}

/// CSV with the columns `id` and `v`, and one row for each id below `count`.
pub fn numbered_rows(count: usize) -> String {
    (0..count).fold("id,v\n".to_owned(), |text, id| text + &format!("{id},{id}\n"))
}
