//! Files roll over on the bytes written, whatever earlier commits looked like.

use std::ops::Range;

use crate::support::*;

const TARGET_BYTES: usize = 200_000;

/// Rows whose values do not compress.
fn noisy(ids: Range<i64>, part: &str, value_bytes: usize) -> Vec<Row> {
    let mut rng = fastrand::Rng::with_seed(1);
    ids.map(|id| row(id, part, 1, &(0..value_bytes).map(|_| rng.alphanumeric()).collect::<String>()))
        .collect()
}

/// hudi#2393
#[test]
fn all_files_but_the_last_are_near_the_target_whatever_came_before() {
    let target = TARGET_BYTES.to_string();
    for (earlier_bytes, later_bytes) in [(20_000, 100), (1, 2_000)] {
        let place = TestTable::new(Kind::COW, &[("hoodie.parquet.max.file.size", &target), NO_SERVICES[0]]);
        place.upsert(&noisy(0..3, "earlier", earlier_bytes));
        let later = noisy(0..(1_500_000 / later_bytes) as i64, "later", later_bytes);
        place.upsert(&later);

        let files = place.data_files().into_iter().filter(|path| path.contains("later"));
        let mut sizes: Vec<_> = files.map(|path| place.store.read(&path).len()).collect();
        sizes.sort();
        let is_near = |size: &usize| (TARGET_BYTES * 3 / 4..TARGET_BYTES * 5 / 4).contains(size);
        assert!(sizes.len() > 3 && sizes[1..].iter().all(is_near), "{sizes:?}");
        assert_eq!(scan(&place.open(), &filtered("part = 'later'")).unwrap(), later);
    }
}

#[test]
fn small_writes_fill_a_small_file_instead_of_adding_more() {
    let place = TestTable::new(Kind::COW, NO_SERVICES);
    (0..5).for_each(|step| drop(place.upsert(&rows(step * 10..step * 10 + 10, "a", 1, "x"))));
    assert_eq!(place.open().check().unwrap().files, 1);
    assert_eq!(place.rows(), rows(0..50, "a", 1, "x"));
}
