//! From Hudi's keys to a lock.

use std::sync::Arc;
use std::time::Duration;

use lakewright_locks::{LeaseTerms, LockError, LockSettings, LockTarget, Place};
use object_store::memory::InMemory;

use crate::failure;

const SERVER: (&str, &str) = ("zookeeper.url", "127.0.0.1:2181");
const IMPLICIT: (&str, &str) =
    ("provider", "org.apache.hudi.client.transaction.lock.ZookeeperBasedImplicitBasePathLockProvider");

fn target(url: &str) -> LockTarget {
    let place = match url.strip_prefix("file://") {
        Some(folder) => Place::Local(folder.into()),
        None => Place::Store(Arc::new(InMemory::new()), "t".into()),
    };
    LockTarget { url: url.into(), table_name: "trips".into(), place }
}

fn parse(url: &str, keys: &[(&str, &str)]) -> Result<LockSettings, LockError> {
    let keys = keys.iter().map(|(key, value)| (format!("hoodie.write.lock.{key}"), value.to_string()));
    LockSettings::parse(&keys.collect(), &target(url))
}

fn znodes(url: &str, keys: &[(&str, &str)]) -> Vec<String> {
    let LockSettings::ZooKeeper(settings) = parse(url, keys).unwrap() else { panic!("another lock") };
    settings.znodes
}

#[test]
fn with_no_keys_the_lock_suits_the_place() {
    assert_eq!(
        parse("file:///t", &[]).unwrap(),
        LockSettings::File { folder: "/t/.hoodie".into(), expiry: None }
    );
    let javas = LeaseTerms { validity: Duration::from_secs(300), renewal_interval: Duration::from_secs(30) };
    assert_eq!(parse("s3://b/t", &[]).unwrap(), LockSettings::Storage(javas));
}

#[test]
fn a_class_name_and_its_short_name_are_one_lock() {
    for (url, short, class, spans_hosts) in [
        ("file:///t", "noop", "NoopLockProvider", false),
        ("file:///t", "in-process", "InProcessLockProvider", false),
        ("file:///t", "file", "FileSystemBasedLockProvider", false),
        ("file:///t", "zookeeper", "ZookeeperBasedLockProvider", true),
        ("s3://b/t", "storage", "StorageBasedLockProvider", true),
    ] {
        let named =
            |name| parse(url, &[("provider", name), SERVER, ("zookeeper.base_path", "/hudi")]).unwrap();
        let class = format!("org.apache.hudi.client.transaction.lock.{class}");
        assert_eq!(named(short), named(&class));
        assert_eq!(named(short).provider(&target(url)).unwrap().spans_hosts(), spans_hosts);
    }
}

#[test]
fn the_explicit_znode_is_the_base_path_and_the_key_or_table_name() {
    let base = ("zookeeper.base_path", "/hudi/locks/");
    assert_eq!(znodes("file:///t", &[SERVER, base]), ["/hudi/locks/trips"]);
    assert_eq!(znodes("file:///t", &[SERVER, base, ("zookeeper.lock_key", "k")]), ["/hudi/locks/k"]);
}

/// hudi#18814. The hash is the one that Java Hudi computes.
#[test]
fn every_spelling_of_a_table_gives_javas_implicit_znode() {
    let plain = znodes("s3://my-bucket/my_lake/my_table", &[IMPLICIT, SERVER]);
    assert_eq!(plain[0], "/tmp/C0E15D0CE1AD11CC/lock_key");
    for url in ["s3://my-bucket/my_lake/my_table/", "s3a://my-bucket/my_lake/my_table//"] {
        assert_eq!(znodes(url, &[IMPLICIT, SERVER]), plain);
    }
    assert_eq!(znodes("file:///t/", &[SERVER]), znodes("file:///t", &[IMPLICIT, SERVER]));
}

/// hudi#9674
#[test]
fn settings_exclude_each_other_when_they_name_one_lock() {
    let excludes =
        |ours, theirs| parse("file:///t", ours).unwrap().excludes(&parse("file:///t", theirs).unwrap());
    assert!(excludes(&[], &[("filesystem.path", "file:/t//.hoodie/"), ("filesystem.expire", "5")]));
    assert!(excludes(&[SERVER], &[("zookeeper.url", "127.0.0.1"), ("zookeeper.session_timeout_ms", "9")]));
    assert!(!excludes(&[], &[("filesystem.path", "/t/.hoodie/.aux")]));
    assert!(!excludes(&[], &[("provider", "noop")]));
    assert!(!excludes(&[SERVER], &[("zookeeper.url", "127.0.0.1:2182")]));
    assert!(!excludes(&[SERVER], &[("zookeeper.url", "127.0.0.1:2181/chroot")]));
    assert!(!excludes(&[SERVER], &[SERVER, ("zookeeper.base_path", "/hudi")]));
}

#[test]
fn a_wrong_setting_is_named_and_no_password_is_quoted() {
    let cases: [(&str, &[_], &str); 11] = [
        ("file:///t", &[("provider", "zookeper")], "provider is \"zookeper\""),
        ("file:///t", &[("provider", "storage")], "needs an object store"),
        ("s3://b/t", &[("provider", "file")], "an object store cannot hold"),
        ("file:///t", &[("filesystem.path", "hdfs:///locks")], "filesystem.path must be an absolute path"),
        ("file:///t", &[("filesystem.expire", "-1")], "filesystem.expire must be a whole number"),
        ("file:///t", &[("provider", "zookeeper")], "zookeeper.url must be set"),
        ("file:///t", &[("zookeeper.url", "me:hunter2@127.0.0.1")], "zookeeper.url must be host:port"),
        ("file:///t", &[SERVER, ("zookeeper.lock_key", "k")], "zookeeper.base_path must be set"),
        ("file:///t", &[SERVER, ("zookeeper.base_path", "/a/..")], "which is no znode"),
        ("file:///t", &[SERVER, ("zookeeper.session_timeout_ms", "1 min")], "session_timeout_ms must be"),
        ("s3://b/t", &[("storage.renew.interval.secs", "200")], "validity.timeout.secs must be at least"),
    ];
    for (url, keys, expected) in cases {
        let LockError::Settings(message) = failure(parse(url, keys)) else { panic!("another kind") };
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}
