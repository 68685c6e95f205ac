//! The options that every command takes: the settings that a table is opened with, and the form of the result.

use std::path::PathBuf;
use std::sync::OnceLock;

use lakewright::{Config, Error, ErrorKind, Table, TableBuilder};
use serde::Serialize;

use crate::failure::{Failure, Outcome};
use crate::{console, interrupt};

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Every command")]
pub struct Context {
    /// A setting, by Hudi's key or ours; may be repeated, and overrides --props
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = setting)]
    conf: Vec<(String, String)>,

    /// A Java properties file of settings
    #[arg(long, global = true, value_name = "FILE")]
    props: Option<PathBuf>,

    /// Print the result, or the error, as JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// Log what is being done; twice for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,

    #[arg(skip)]
    settings: OnceLock<Config>,
}

impl Context {
    /// Those of `--props`, under those of `--conf`.
    pub fn settings(&self) -> Outcome<Config> {
        // The file may be a pipe, which can be read only once.
        if let Some(settings) = self.settings.get() {
            return Ok(settings.clone());
        }
        let read = |path: &PathBuf| {
            let config =
                std::fs::read(path).map_err(Error::from).and_then(|bytes| Config::from_properties(&bytes));
            config.map_err(|cause| {
                Error::new(ErrorKind::InvalidInput, format_args!("{}: {cause}", path.display()))
            })
        };
        let typed: Config = self.conf.iter().cloned().collect();
        // A job's file is full of keys that only tune Spark, but one that was typed is meant to do something.
        for key in typed.ignored_keys().filter(|_| !self.json) {
            console::note(format_args!("warning: --conf {key} has no effect on Lakewright; is it misspelt?"));
        }
        let settings = self.props.as_ref().map(read).transpose()?.unwrap_or_default().with(&typed);
        Ok(self.settings.get_or_init(|| settings).clone())
    }

    /// A builder with the user's settings.
    pub fn builder(&self, location: &str) -> Outcome<TableBuilder> {
        // The library first asks as it takes the lock. Until then, a signal may as well end the process at once.
        let is_interrupted = || {
            interrupt::defer();
            interrupt::requested()
        };
        Ok(Table::builder(location).config(self.settings()?).interrupt(is_interrupted))
    }

    /// Opens a table that must exist.
    pub fn open(&self, location: &str) -> Outcome<Table> {
        Ok(self.builder(location)?.open()?)
    }

    /// Prints a result on stdout: one line of JSON, or the text for people.
    pub fn report(&self, result: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
        let line = if self.json { serde_json::to_string(result).map_err(Error::from)? } else { text() };
        Ok(console::print(&line)?)
    }

    /// Like [`report`](Self::report), for a command that takes several tables: the JSON says which this is.
    pub fn report_on(&self, table: &str, result: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
        #[derive(Serialize)]
        struct Named<'a, T> {
            table: &'a str,
            #[serde(flatten)]
            result: &'a T,
        }
        self.report(&Named { table, result }, text)
    }

    /// Runs `action` on every table, also after one has failed. Failures are printed as they happen, and the whole is
    /// worth retrying only if each of them is.
    pub fn for_each_table(&self, locations: &[String], mut action: impl FnMut(&str) -> Outcome) -> Outcome {
        if let [only] = locations {
            return action(only);
        }
        let mut kinds = Vec::new();
        for location in locations {
            match action(location) {
                // The remaining tables still need their work, though nobody reads the reports.
                Ok(()) | Err(Failure::ClosedPipe) => {}
                Err(Failure::Error(error)) => {
                    kinds.push((error.is_retryable(), error.kind()));
                    let _ = Failure::Error(Error::new(error.kind(), format_args!("{location}: {error}")))
                        .report(self.json);
                }
                Err(other) => return Err(other),
            }
        }
        let Some((_, kind)) = kinds.iter().min_by_key(|(retryable, _)| *retryable) else { return Ok(()) };
        Err(Error::new(*kind, format_args!("{} of {} tables failed", kinds.len(), locations.len())).into())
    }
}

fn setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
