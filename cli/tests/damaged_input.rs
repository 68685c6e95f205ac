//! Input files with seeded damage: each is written or refused by name, and none crashes the command.

use lakewright_test_servers::{damaged, for_each_seed};

use crate::support::Folder;

const CSV: &str = "Title\r\n\r\nid;name;total;at\r\n1;\"a \"\"b\"\"\r\nc\";-1.5e3;2024-03-01T10:15:00+01:00\r\n2;é;;1 Feb 2024 10:00Z\r\n";
const JSON: &str =
    r#"[{"id":1,"tags":["a",null],"at":{"day":"2024-03-01","x":NaN}},{"id":2,"n":12345678901234567890.5}]"#;

#[test]
fn a_damaged_file_is_written_or_refused() {
    let source = Folder::with_table("", JSON);
    let exported = |format| source.run(&format!("scan t --format {format}")).bytes();
    let samples = [CSV.into(), JSON.into(), CSV.into(), JSON.into(), exported("parquet"), exported("arrow")];
    for_each_seed(60, |random| {
        let (folder, sample): (_, &Vec<u8>) = (Folder::new(), random.choice(&samples).unwrap());
        folder.put("rows", damaged(sample, random));
        let run = folder.run("upsert t rows --key id --conf lakewright.sync=false");
        if run.succeeded() {
            assert!(!run.stderr().contains("panicked"), "{}", run.stderr());
        } else {
            run.fails(&["error: "]);
            assert!(!folder.path("t/.hoodie/hoodie.properties").exists(), "{}", run.stderr());
        }
    });
}
