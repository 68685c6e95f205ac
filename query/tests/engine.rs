//! The engine: numbers, parameters, the catalog and the memory limit.

use lakewright_query::{Engine, EngineOptions, Parameter, QueryErrorKind};

use crate::support::{Lake, answer, failure, lines, orders};

#[test]
fn decimals_are_exact_and_floats_stay_floats() {
    let engine = Lake::new().engine();
    assert_eq!(answer(&engine, "SELECT 0.1 + 0.2 = 0.3, 1e-1 + 2e-1 = 3e-1"), ["true|false"]);
    let floats = "(VALUES (1e-20), (1e300), (CAST('NaN' AS DOUBLE)), (0e0)) AS t(x)";
    assert_eq!(answer(&engine, &format!("SELECT count(*) FROM {floats} WHERE x > 0.0")), ["3"]);
}

#[test]
fn parameters_are_values_and_never_sql() {
    let lake = Lake::with_orders();
    let engine = lake.engine();
    let count = |region: &str| {
        let values = [Parameter::Text(region.into()), Parameter::Integer(100)];
        lines(
            engine
                .query_with("SELECT count(*), '?' FROM orders WHERE region = ? AND id < ?", &values)
                .unwrap(),
        )
    };
    assert_eq!(count("r1"), ["25|?"]);
    assert_eq!(count("r1' OR 'a' = 'a"), ["0|?"]);
    assert!(failure(engine.query("SELECT ?")).to_string().contains("1 parameters, and 0 were given"));
    assert!(
        failure(engine.query_with("SELECT ?", &[Parameter::Date("soon".into())]))
            .to_string()
            .contains("parameter 1")
    );
}

#[test]
fn a_folders_tables_are_listed_as_they_appear() {
    let lake = Lake::with_orders();
    let engine = lake.engine();
    let tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1";
    assert_eq!(answer(&engine, tables), ["orders"]);
    lake.table("Returns", &[]).upsert(orders(0..3, 1)).unwrap();
    assert_eq!(answer(&engine, tables), ["Returns", "orders"]);
    assert_eq!(answer(&engine, "SELECT count(*) FROM Returns"), ["3"]);
    assert_eq!(answer(&engine, "DESCRIBE orders").len(), 3);
    assert_eq!(answer(&engine, "SHOW COLUMNS FROM orders").len(), 3);
}

#[test]
fn sorts_aggregates_and_joins_spill_past_the_memory_limit() {
    let lake = Lake::new();
    let options = EngineOptions { memory_limit_bytes: 48 << 20, spill_folder: Some(lake.path("spill")) };
    let engine = Engine::new(lake.catalog.clone(), &options).unwrap();
    // 60 MB of text.
    let wide = "(SELECT value AS n, repeat('x', 100) || (value * 7919 % 600000) AS text FROM range(600000))";
    let sort = format!("SELECT n FROM {wide} ORDER BY text");
    let profile = answer(&engine, &format!("EXPLAIN ANALYZE {sort}")).concat();
    assert!(profile.split("spill_count=").skip(1).any(|rest| !rest.starts_with('0')), "{profile}");
    assert_eq!(
        answer(&engine, &format!("SELECT count(*) FROM (SELECT text FROM {wide} GROUP BY text)")),
        ["600000"]
    );
    assert_eq!(
        answer(&engine, &format!("SELECT count(*) FROM {wide} a JOIN {wide} b USING (text)")),
        ["600000"]
    );

    let unspillable = failure(engine.query(&format!("SELECT array_agg(text) FROM {wide}")));
    assert_eq!(unspillable.kind(), QueryErrorKind::OutOfMemory, "{unspillable}");
    assert_eq!(answer(&engine, "SELECT 1"), ["1"]);
}
