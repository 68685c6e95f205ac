//! Bad requests get a clear error in their protocol's own form, and other queries go on.

use lakewright_query::{QueryErrorKind, ServerOptions};
use lakewright_test_servers::eventually;
use serde_json::json;

use crate::support::{Lake, ORDERS, Served, Stage, failure, hasty, one_slot, patient};

/// Runs `abuse` while another query is between two pages.
fn beside_an_open_query(abuse: impl FnOnce(&Served)) {
    let lake = Lake::with_orders();
    let served = lake.serve(patient());
    let page = served.ask(json!({"query": "SELECT id FROM orders ORDER BY id", "fetch_size": 600})).ok();
    abuse(&served);
    assert_eq!(served.rest(page).len() as i64, ORDERS);
}

#[test]
fn wrong_sql_is_named_in_both_protocols() {
    beside_an_open_query(|served| {
        let connection = served.jdbc();
        for (sql, phrase) in [
            ("SELEC 1", "SELEC"),
            ("SELECT 'open", "Unterminated"),
            ("", "exactly one statement"),
            ("SELECT * FROM missing", "missing"),
            ("SELECT totl FROM orders", "totl"),
            ("SELECT nothing(id) FROM orders", "nothing"),
            ("SELECT 1 / (id - 5) FROM orders", "Divide by zero"),
            ("SELECT CAST(region AS INT) FROM orders", "Cannot cast"),
            ("DELETE FROM orders", "read-only"),
        ] {
            served.sql(sql).refused(400, "invalid", phrase);
            assert!(connection.query(sql).unwrap_err().0.contains(phrase), "{sql}");
        }
    });
}

#[test]
fn a_malformed_request_is_named() {
    beside_an_open_query(|served| {
        for (request, phrase) in [
            (json!({}), "either"),
            (json!({"query": "SELECT 1", "cursor": "x"}), "either"),
            (json!({"sql": "SELECT 1"}), "unknown field `sql`"),
            (json!({"query": 1}), "expected a string"),
            (json!({"query": "SELECT 1", "fetch_size": 0}), "at least 1"),
            (json!({"query": "SELECT 1", "fetch_size": -1}), "-1"),
            (json!({"query": "SELECT 1", "query_id": "a\nb"}), "query_id"),
            (json!({"query": "SELECT 1", "schema": "other"}), "no schema"),
            (json!({"query": "SELECT 1", "parameters": [1]}), "parameters"),
        ] {
            served.ask(request).refused(400, "invalid", phrase);
        }
        served.http.send("POST /v1/query", &[], b"\xff\x00").refused(400, "invalid", "JSON");
        served.http.send("GET /v1/query", &[], b"").refused(400, "invalid", "POST");
        served.http.send("GET /", &[], b"").refused(404, "not_found", "/v1/query");

        let with = |value: i64| json!({"query": "SELECT ?", "parameters": [value], "query_id": "once", "fetch_size": u64::MAX, "timeout_ms": u64::MAX});
        served.ask(with(1)).ok();
        served.ask(with(2)).refused(400, "invalid", "another query has the id");
    });
}

#[test]
fn an_oversized_or_deeply_nested_request_is_refused() {
    beside_an_open_query(|served| {
        let nested = |open: &str, core: &str, close: &str, depth| {
            format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
        };
        let doubling: String = (1..40)
            .map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1))
            .collect();
        let connection = served.jdbc();
        for (sql, phrase) in [
            (format!("SELECT '{}'", "x".repeat(5 << 20)), "larger than"),
            (format!("SELECT '{}'", "x".repeat(2 << 20)), "longer than"),
            (format!("SELECT {}", nested("(", "1", ")", 10_000)), "nests too deeply"),
            (nested("SELECT * FROM (", "SELECT 1", ")", 3_000), "nests too deeply"),
            (format!("SELECT {}", nested("[", "1", "]", 10_000)), "nests too deeply"),
            (format!("SELECT CAST(NULL AS {})", nested("ARRAY<", "INT", " >", 5_000)), "nests too deeply"),
            (format!("SELECT 1{}", " + 1".repeat(20_000)), "operators deep"),
            (format!("SELECT 1{}", " + 1".repeat(200_000)), "names and operators"),
            (format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(5_000)), "tables and SELECTs"),
            (format!("WITH t0 AS (SELECT 1){doubling} SELECT * FROM t39"), "tables and SELECTs"),
            ("SELECT repeat('x', 2000000000)".into(), "MiB"),
            ("SELECT array_repeat(id, 1000000000) FROM orders".into(), "MiB"),
            ("SELECT lpad(region, 200000000) FROM orders".into(), "MiB"),
        ] {
            served.sql(&sql).refused(413, "too_large", phrase);
            assert!(connection.query(&sql).unwrap_err().0.contains(phrase), "{phrase}");
        }
        served.ask(json!({"cursor": "A".repeat(1 << 20)})).refused(413, "too_large", "cursor");

        let deep = nested("[", "", "]", 500_000);
        let body = format!(r#"{{"query": "SELECT ?", "parameters": {deep}}}"#);
        served.http.send("POST /v1/query", &[], body.as_bytes()).refused(400, "invalid", "recursion limit");
        assert_eq!(served.http.send("POST /avatica", &[], deep.as_bytes()).json()["response"], "error");

        let within_limits =
            format!("SELECT count(*), repeat('ab', 2) FROM orders WHERE id = 0{}", " + 1".repeat(400));
        assert_eq!(served.sql(&within_limits).ok()["rows"], json!([[1, "abab"]]));
    });
}

#[test]
fn a_full_queue_refuses_in_every_protocol_and_the_waiting_query_still_runs() {
    let lake = Lake::new();
    let valve = lake.valve("slow", Stage::Running);
    let served = lake.serve(ServerOptions { admission: one_slot(), max_queued: 1, ..hasty() });
    let pages = ["queries_running", "queries_queued"].map(|gauge| {
        let page = served.sql("SELECT n FROM slow").ok();
        eventually(gauge, || served.http.metric(gauge) == 1.0);
        page
    });
    served.settle(served.sql("SELECT 1")).refused(429, "queue_full", "try again later");
    assert_eq!(failure(served.client("").query("SELECT 1")).kind(), QueryErrorKind::QueueFull);
    assert!(served.jdbc().query("SELECT 1").unwrap_err().0.contains("queue is full"));
    valve.cancel();
    for page in pages {
        assert_eq!(served.rest(page), [json!([42])]);
    }
}
