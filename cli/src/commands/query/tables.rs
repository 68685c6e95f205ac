//! The tables that `sql` and `serve` offer, and the engine that runs queries on them.

use std::path::PathBuf;

use lakewright::{Error, ErrorKind};
use lakewright_query::{Catalog, Engine, EngineOptions};

use crate::context::Context;
use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct Tables {
    /// A table and the name that SQL knows it by; may be repeated. Without NAME=, its folder's name
    #[arg(long = "table", value_name = "NAME=TABLE", value_parser = named_table)]
    tables: Vec<(String, String)>,

    /// Every table directly under this path or URL, by its folder's name, also those made later
    #[arg(long, value_name = "DIR_OR_URL")]
    folder: Option<String>,

    /// For the sorts, joins and aggregates of all queries together; past it they spill to disk
    #[arg(long, value_name = "MIB", default_value_t = (EngineOptions::default().memory_limit_bytes >> 20) as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    memory_limit_mib: u32,

    /// Where they spill [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    spill_folder: Option<PathBuf>,
}

impl Tables {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.folder.is_none()
    }

    pub fn engine(self, context: &Context) -> Outcome<Engine> {
        let catalog = match &self.folder {
            Some(folder) => Catalog::from_folder(folder, &context.settings()?)?,
            None => Catalog::new(),
        };
        if let Some(folder) = &self.folder
            && catalog.names()?.is_empty()
        {
            let message = format_args!("there is no Hudi table directly under {folder}");
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        for (name, location) in &self.tables {
            catalog.add(name, context.open(location)?)?;
        }
        let memory_limit_bytes = (self.memory_limit_mib as usize) << 20;
        Ok(Engine::new(catalog, &EngineOptions { memory_limit_bytes, spill_folder: self.spill_folder })?)
    }
}

/// A path may hold `=` too, but a name holds no `/`.
fn named_table(argument: &str) -> Result<(String, String), &'static str> {
    let folder = || Some((argument.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next()?, argument));
    match argument.split_once('=').filter(|(name, _)| !name.contains('/')).or_else(folder) {
        Some((name, location)) if !name.is_empty() && !location.is_empty() => {
            Ok((name.into(), location.into()))
        }
        _ => Err("expected NAME=TABLE"),
    }
}
