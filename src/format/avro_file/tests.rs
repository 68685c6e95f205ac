use apache_avro::types::Value as Avro;
use serde_json::{Value, json};

use super::shape::{array, map, optional, plain, record};
use super::*;
use crate::ErrorKind;

static SCHEMA: OwnSchema = OwnSchema::new(|| {
    let part = || record("Part", [("size", plain("long")), ("share", optional("double"))]);
    own(record(
        "Whole",
        [("name", optional("string")), ("parts", array(part())), ("spares", optional(map(part())))],
    ))
});

fn sample() -> Value {
    json!({"name": "é", "parts": [{"size": i64::MIN, "share": 0.5}, {"size": 300}], "spares": {"a": {"size": -1}}})
}

#[test]
fn the_avro_crate_reads_our_files_and_we_read_its_compressed_ones() {
    let ours = encode_file(&SCHEMA, &sample()).unwrap();
    let reader = apache_avro::Reader::new(ours.as_slice()).unwrap();
    let schema = reader.writer_schema().clone();
    let records: Vec<Avro> = reader.map(Result::unwrap).collect();

    let mut writer =
        apache_avro::Writer::with_codec(&schema, Vec::new(), Codec::Deflate(Default::default())).unwrap();
    writer.extend(records).unwrap();
    assert_eq!(decode_file::<Value>(&writer.into_inner().unwrap()).unwrap(), sample());
}

#[test]
fn a_file_cut_anywhere_gives_no_record() {
    let file = encode_file(&SCHEMA, &sample()).unwrap();
    for length in 0..file.len() {
        assert_eq!(decode_file::<Value>(&file[..length]).unwrap_err().kind(), ErrorKind::Corrupt, "{length}");
    }
}

#[test]
fn endless_and_bottomless_data_is_refused() {
    let nulls = AvroSchema::parse(r#"{"type":"array","items":"null"}"#).unwrap();
    let mut huge_count = Vec::new();
    encode::long(i64::MAX, &mut huge_count);
    assert!(nulls.decode_datum::<Value>(&huge_count).unwrap_err().to_string().contains("more values"));

    let chain = r#"{"type":"record","name":"Link","fields":[{"name":"next","type":["null","Link"]}]}"#;
    let refusal = AvroSchema::parse(chain).unwrap().decode_datum::<Value>(&[2; 100_000]).unwrap_err();
    assert!(refusal.to_string().contains("nested"));
}
