//! Input files on an S3 server.

use lakewright::connect_store;
use lakewright::locks::block_on;
use lakewright::object_store::ObjectStoreExt;
use lakewright_test_servers::S3;

use crate::support::{Folder, Run};

/// Puts objects below a new location, and returns that.
fn upload(objects: &[(&str, &'static str)]) -> String {
    let location = S3::shared().new_location();
    for &(name, content) in objects {
        let settings = S3::shared().options().into_iter().collect();
        let (store, key) = connect_store(&format!("{location}/{name}"), &settings).unwrap();
        block_on(async move { store.put(&key, content.into()).await }).unwrap().unwrap();
    }
    location
}

fn insert(folder: &Folder, url: &str) -> Run {
    let settings = S3::shared().options().map(|(key, value)| format!("--conf {key}={value}")).join(" ");
    let run =
        folder.shell(&format!("mkdir -p tmp; TMPDIR=tmp \"$BINARY\" insert t '{url}' --key id {settings}"));
    assert_eq!(folder.path("tmp").read_dir().unwrap().count(), 0, "a copy was left behind");
    run
}

#[test]
fn a_url_names_an_object_a_folder_or_a_pattern() {
    let location = upload(&[
        ("_SUCCESS", "done"),
        ("year=2023", ""),
        ("year=2023/a b.csv", "id\n1\n"),
        ("year=2024/a.csv", "id\n2\n"),
        ("year=2024/b.json", "{\"id\": 3}"),
        ("year=2024/_temporary/c.csv", "id\n4\n"),
    ]);
    for (rest, rows) in [
        ("/year=2023/a b.csv", &["1"][..]),
        ("/", &["1,2023", "2,2024", "3,2024"]),
        ("/year=2024", &["2", "3"]),
        ("/*/a*.csv", &["1", "2"]),
        ("/year=*4", &["2", "3"]),
    ] {
        let folder = Folder::new();
        insert(&folder, &format!("{location}{rest}")).ok();
        assert_eq!(folder.rows("t"), rows, "{rest}");
    }
}

#[test]
fn a_url_that_cannot_be_read_is_named_and_nothing_is_written() {
    let location = upload(&[("bad.csv", "id,v\n1,2\n3\n"), ("table/.hoodie/hoodie.properties", "x")]);
    let folder = Folder::new();
    for (url, phrase) in [
        (format!("{location}/bad.csv"), format!("{location}/bad.csv: line 3")),
        (format!("{location}/nope.csv"), "nope.csv: no files found".into()),
        (location.clone(), format!("{location}/table is a Hudi table")),
        ("s3://no-such-bucket/rows.csv".into(), "NoSuchBucket".into()),
        (format!("{}/rows.csv", S3::shared().endpoint), "curl".into()),
    ] {
        insert(&folder, &url).fails(&[&phrase]);
    }
    assert!(!folder.path("t").exists());
}
