//! Input in an object store. The objects that a URL names are copied to temporary files, since each is read twice.

use std::io::Write;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use glob::{MatchOptions, Pattern};
use indicatif::ProgressBar;
use lakewright::locks::block_on;
use lakewright::object_store::path::Path;
use lakewright::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use lakewright::{Config, Error, Result, connect_store};
use tempfile::{NamedTempFile, TempPath};

use super::files::{Found, check_is_no_table, folder_value, is_hidden};
use super::invalid;
use super::source::Bytes;
use crate::{console, interrupt};

const DOWNLOADS_IN_FLIGHT: usize = 8;

type Store = Arc<dyn ObjectStore>;

/// The object that `url` names, those in that folder, or those that the pattern matches, in order of name.
pub fn fetch(url: &str, settings: &Config) -> Result<Vec<Found>> {
    let fixed_part = url.find(['*', '[']).and_then(|wildcard| url[..wildcard].rfind('/'));
    let (base, pattern) = url.split_at(fixed_part.unwrap_or(url.len()));
    let (store, root) = connect_store(base, settings)?;
    let (base, pattern) = (base.trim_end_matches('/'), pattern.trim_matches('/'));
    let objects = block_on(list(store.clone(), root.clone()))?.map_err(|cause| within(url, cause))?;

    let matcher = Pattern::new(pattern).map_err(|cause| invalid(format!("{url}: {cause}")))?;
    let by_part = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let mut wanted = Vec::new();
    for object in objects {
        let relative = object.location.as_ref().strip_prefix(root.as_ref()).unwrap_or_default();
        let parts: Vec<_> = relative.split('/').filter(|part| !part.is_empty()).collect();
        // A pattern may match a folder, which is then read as if it had been named.
        let is_match = |depth: &usize| matcher.matches_with(&parts[..*depth].join("/"), by_part);
        let Some(below) = (0..=parts.len()).find(is_match).map(|depth| &parts[depth..]) else { continue };
        if let Some(marker) = below.iter().position(|part| is_hidden(part)) {
            let folder = [&[base][..], &parts[..parts.len() - below.len() + marker]].concat().join("/");
            check_is_no_table(folder, |name| name == below[marker])?;
            continue;
        }
        // An empty object is how Hadoop and the consoles mark a folder.
        if object.size == 0 {
            continue;
        }
        let folder_values = below.iter().rev().skip(1).rev().filter_map(|part| folder_value(part)).collect();
        wanted.push(([&[base][..], &parts].concat().join("/"), folder_values, object));
    }

    // From here on there are files to remove.
    interrupt::defer();
    let bar = console::byte_bar("fetching", wanted.iter().map(|(.., object)| object.size).sum());
    let copies = stream::iter(wanted).map(move |(name, folder_values, object)| {
        let copying = download(store.clone(), object.location, bar.clone());
        async move {
            let copy = copying.await.map_err(|cause| within(&name, cause))?;
            Ok(Found { name, bytes: Bytes::Fetched(copy), folder_values })
        }
    });
    block_on(copies.buffered(DOWNLOADS_IN_FLIGHT).try_collect())?
}

async fn list(store: Store, root: Path) -> Result<Vec<ObjectMeta>> {
    if !root.is_root() {
        match store.head(&root).await {
            Ok(object) if object.size > 0 => return Ok(vec![object]),
            // A refused HEAD has no body, so the listing is left to say why.
            Ok(_)
            | Err(object_store::Error::NotFound { .. } | object_store::Error::PermissionDenied { .. }) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    let mut objects: Vec<ObjectMeta> = store.list(Some(&root)).try_collect().await?;
    objects.retain(|object| object.location != root);
    objects.sort_by(|one, other| one.location.cmp(&other.location));
    Ok(objects)
}

async fn download(store: Store, key: Path, bar: ProgressBar) -> Result<TempPath> {
    let mut copy = NamedTempFile::with_prefix("lakewright-input-")?;
    let mut chunks = store.get(&key).await?.into_stream();
    while let Some(chunk) = chunks.try_next().await? {
        interrupt::check()?;
        copy.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    Ok(copy.into_temp_path())
}

fn within(url: &str, cause: Error) -> Error {
    Error::new(cause.kind(), format_args!("{url}: {cause}"))
}
