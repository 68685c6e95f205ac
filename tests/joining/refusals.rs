//! Tables and settings that we cannot keep correct are refused by name, before any file is written.

use std::fs;
use std::path::{Path, PathBuf};

use lakewright::{ErrorKind, Table};

use crate::support::{Kind, batch, reader, row};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let below = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => files_under(&path),
        path => vec![path],
    };
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().flat_map(below).collect();
    files.sort();
    files
}

#[test]
fn a_table_that_we_cannot_keep_correct_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().to_str().unwrap();
    let rows = || reader(batch(&[row(1, "a", 1, "")]));
    Table::builder(location).create(Kind::MOR.spec()).unwrap().upsert(rows()).unwrap();
    let properties = folder.path().join(".hoodie/hoodie.properties");
    let (stored, files) = (fs::read_to_string(&properties).unwrap(), files_under(folder.path()));
    for (property, name) in [
        ("hoodie.compaction.payload.class=com.example.OurPayload", "com.example.OurPayload"),
        ("hoodie.record.merge.strategy.id=12345678-0000-0000-0000-000000000000", "custom record merger"),
        ("hoodie.table.base.file.format=LANCE", "LANCE base files"),
        ("hoodie.bootstrap.base.path=/old", "bootstrapped"),
        ("hoodie.table.version=10", "version 10"),
        ("hoodie.table.cdc.enabled=true", "change data capture"),
        ("hoodie.table.keygenerator.class=com.example.OurKeys", "com.example.OurKeys"),
        ("lakewright.recorded.hoodie.index.type=HBASE", "HBASE"),
    ] {
        fs::write(&properties, format!("{stored}\n{property}\n")).unwrap();
        let error = Table::open(location).and_then(|table| table.upsert(rows())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{property}: {error}");
        assert!(error.to_string().contains(name), "{property}: {error}");
        assert_eq!(files_under(folder.path()), files, "{property}");
    }
}

#[test]
fn a_new_table_is_refused_settings_that_it_would_not_honour() {
    for (key, value, name) in [
        ("hoodie.populate.meta.fields", "false", "no meta columns"),
        ("hoodie.datasource.write.drop.partition.columns", "true", "partition columns dropped"),
        ("hoodie.datasource.write.payload.class", "com.example.OurPayload", "com.example.OurPayload"),
        ("hoodie.write.concurrency.mode", "NON_BLOCKING_CONCURRENCY_CONTROL", "BUCKET"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let builder = Table::builder(folder.path().to_str().unwrap()).conf(key, value);
        let error = builder.create(Kind::MOR.spec()).unwrap_err();
        assert!(error.to_string().contains(name), "{key}: {error}");
        assert_eq!(files_under(folder.path()), Vec::<PathBuf>::new());
    }
}
