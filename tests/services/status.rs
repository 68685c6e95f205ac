//! `status` tells an operator how the files stand, and who holds the lock.

use super::*;

#[test]
fn status_counts_base_files_small_files_and_the_log_backlog() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, NO_SERVICES);
        let bytes_of = |kind: &str| {
            let files = place.data_files().into_iter().filter(|path| path.contains(kind));
            files.map(|path| place.store.read(&path).len() as u64).sum::<u64>()
        };
        let files = place.open().status().unwrap().files;
        assert_eq!((files.partitions, files.base.files, files.small.files), (2, 3, 2), "{kind:?}");
        assert_eq!((files.logs.files, files.commits_in_logs, files.old.files), (2, 2, 0));
        assert_eq!((files.base.bytes, files.logs.bytes), (bytes_of(".parquet"), bytes_of(".log.")));

        place.open().compact(Mode::Run).unwrap();
        let files = place.open().status().unwrap().files;
        assert_eq!((files.base.files, files.logs.files, files.old.files), (3, 0, 3));
    }
}

#[test]
fn status_names_the_holder_of_the_lock() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().to_str().unwrap();
    let holder = Table::builder(location).create(Kind::COW.spec()).unwrap();
    let status = holder.with_lock(|_| Table::open(location)?.status()).unwrap();
    assert!(status.lock_holder.unwrap().to_string().contains(&format!("process {}", std::process::id())));
}
