//! Expands the FILE arguments (files, folders, patterns and URLs) into a list of files, in a fixed order.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use lakewright::{Config, Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;

use super::source::Bytes;
use super::{invalid, remote};

/// Deeper than any real layout, and the end of a loop of links.
const MAX_FOLDER_DEPTH: usize = 32;

/// What Hive and Spark put in a folder's name for a null.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The columns that folders such as `year=2024/` give to the files below them. A null is empty.
pub type FolderValues = Vec<(String, String)>;

/// A file to read.
pub struct Found {
    /// How messages name it.
    pub name: String,
    pub bytes: Bytes,
    pub folder_values: FolderValues,
}

impl Found {
    fn local(path: PathBuf, folder_values: FolderValues) -> Self {
        let name = if path.as_os_str() == "-" { "standard input".into() } else { path.display().to_string() };
        Self { name, bytes: Bytes::Path(path), folder_values }
    }
}

/// Lists the files in the order given, and those of one folder or pattern by name.
pub fn expand(arguments: &[PathBuf], settings: &Config) -> Result<Vec<Found>> {
    if arguments.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
        return Err(invalid("standard input (-) can be read only once"));
    }
    let mut found = Vec::new();
    for argument in arguments {
        let before = found.len();
        match argument.to_str().and_then(|text| Some((text, text.split_once("://")?))) {
            None => add_local(argument, &mut found)?,
            Some((_, ("file", path))) => add_local(Path::new(path), &mut found)?,
            Some((_, ("http" | "https", _))) => {
                let message = "web addresses are not fetched; pipe `curl` into this command and give -";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Some((url, _)) => found.extend(remote::fetch(url, settings)?),
        }
        if found.len() == before {
            return Err(Error::new(ErrorKind::NotFound, format!("{}: no files found", argument.display())));
        }
    }
    Ok(found)
}

fn add_local(argument: &Path, found: &mut Vec<Found>) -> Result<()> {
    for path in matches(argument)? {
        if path.as_os_str() != "-" && path.is_dir() {
            walk(&path, &[], 0, found)?;
        } else {
            found.push(Found::local(path, Vec::new()));
        }
    }
    Ok(())
}

/// The path itself or, if it is a pattern that no shell has expanded, what it matches.
fn matches(argument: &Path) -> Result<Vec<PathBuf>> {
    let text = argument.to_string_lossy();
    if argument.exists() || !text.contains(['*', '?', '[']) {
        return Ok(vec![argument.to_owned()]);
    }
    let paths = glob::glob(&text).map_err(|cause| invalid(format!("{text}: {cause}")))?;
    paths.map(|path| path.map_err(invalid)).collect()
}

fn walk(folder: &Path, values: &[(String, String)], depth: usize, found: &mut Vec<Found>) -> Result<()> {
    let shown = folder.display();
    if depth > MAX_FOLDER_DEPTH {
        return Err(invalid(format!("{shown}: folders are nested more than {MAX_FOLDER_DEPTH} deep")));
    }
    check_is_no_table(&shown, |marker| folder.join(marker).exists())?;
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(|cause| invalid(format!("{shown}: {cause}")))?;
    entries.sort();
    for path in entries {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_hidden(&name) {
            continue;
        }
        if path.is_dir() {
            let values: Vec<_> = values.iter().cloned().chain(folder_value(&name)).collect();
            walk(&path, &values, depth + 1, found)?;
        } else {
            found.push(Found::local(path, values.to_vec()));
        }
    }
    Ok(())
}

/// A table's folder also holds old versions of its rows. `has` says whether the folder has an entry.
pub fn check_is_no_table(folder: impl Display, has: impl Fn(&str) -> bool) -> Result<()> {
    if has(".hoodie") {
        return Err(invalid(format!(
            "{folder} is a Hudi table; pipe `lakewright scan {folder} --format arrow` into this command and give -"
        )));
    }
    if has("_delta_log") {
        return Err(invalid(format!("{folder} is a Delta table; export its current rows first")));
    }
    Ok(())
}

/// Whether Hadoop would pass over the name, as it does `_SUCCESS`.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// The column and value in a folder's name.
pub fn folder_value(name: &str) -> Option<(String, String)> {
    let (column, value) = name.split_once('=')?;
    let value = if value == NULL_FOLDER { "" } else { value };
    let decoded = percent_decode_str(value).decode_utf8().unwrap_or(value.into());
    Some((column.to_owned(), decoded.into_owned()))
}
