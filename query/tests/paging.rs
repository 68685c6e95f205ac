//! `/v1`: pages and cursors, slow queries, deadlines, and the end of a query or a server.

use std::time::Duration;

use lakewright::{Config, Mode};
use lakewright_query::{Admission, Client, Cluster, QueryState, ServerOptions};
use lakewright_test_servers::{Link, eventually};
use serde_json::{Value, json};

use crate::support::{Lake, ORDERS, Served, Stage, hasty, lines, one_slot, orders, patient};

const SCAN: &str = "SELECT id, total FROM orders";
const JOIN: &str = "SELECT a.id, sum(b.total) FROM orders a JOIN orders b ON a.id = b.id GROUP BY a.id";
/// Never ends, and so never gives up its slot by itself.
const ENDLESS: &str = "SELECT value FROM range(1000000000000)";

fn member(lake: &Lake) -> Served {
    let cluster = Cluster::open(lake.path("cluster").to_str().unwrap(), &Config::new()).unwrap();
    lake.serve(ServerOptions { admission: Admission::Cluster(cluster), ..patient() })
}

#[track_caller]
fn assert_is_every_order(mut rows: Vec<Value>) {
    rows.sort_by_key(|row| row[0].as_i64());
    assert_eq!(rows, (0..ORDERS).map(|id| json!([id, 2 * id])).collect::<Vec<_>>());
}

#[test]
fn any_query_pages_and_a_repeated_request_gives_the_same_page() {
    let lake = Lake::with_orders();
    let served = lake.serve(patient());
    for sql in [SCAN, JOIN, "SELECT id, max(total) OVER (PARTITION BY id) FROM orders"] {
        let request = json!({"query": sql, "fetch_size": 300, "query_id": sql.len().to_string()});
        let mut page = served.ask(request.clone()).ok();
        assert_eq!(served.ask(request).ok(), page);
        let mut pages = vec![page["rows"].as_array().unwrap().clone()];
        while !page["cursor"].is_null() {
            let next = served.after(&page).ok();
            assert_eq!(served.after(&page).ok(), next);
            pages.push(next["rows"].as_array().unwrap().clone());
            page = next;
        }
        assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [300, 300, 300, 100]);
        assert_is_every_order(pages.concat());
    }
    eventually("three queries, and no more, have run", || {
        served.http.metric("queries_total{outcome=\"done\"}") == 3.0
    });
    assert_eq!(served.http.metric("scans_resumed_total"), 0.0);
}

#[test]
fn json_keeps_every_digit_and_parameters_keep_their_types() {
    let served = Lake::new().serve(patient());
    let reply = served.ask(json!({
        "query": "SELECT ? a, ? b, ? c, ? d, ? e, ? f, ? g, ? h, named_struct('k', [true]) i",
        "parameters": [{"decimal": "12345678901234567890123456789.012345678"}, i64::MAX, {"double": "NaN"}, "\"\n",
            {"date": "1969-12-31"}, {"timestamp": "2024-01-02T04:04:05.678901+01:00"}, {"binary": "AP8="}, [1, null]],
    }));
    let row = r#"[12345678901234567890123456789.012345678,9223372036854775807,"NaN","\"\n","1969-12-31","2024-01-02T03:04:05.678901","AP8=",[1,null],{"k":[true]}]"#;
    assert!(reply.body.ends_with(&format!(r#""rows":[{row}],"cursor":null}}"#)), "{}", reply.body);
    let page = reply.ok();
    let types: Vec<_> =
        page["schema"].as_array().unwrap().iter().map(|column| column["type"].as_str().unwrap()).collect();
    assert_eq!(
        types.join("; "),
        "DECIMAL(38, 9); BIGINT; DOUBLE; VARCHAR; DATE; TIMESTAMP; VARBINARY; ARRAY<BIGINT>; STRUCT<k ARRAY<BOOLEAN>>"
    );
}

#[test]
fn a_slow_plan_run_or_queue_gives_empty_pages_and_then_the_rows() {
    let lake = Lake::new();
    let valves = [lake.valve("running", Stage::Running), lake.valve("planning", Stage::Planning)];
    let served = lake.serve(ServerOptions { admission: one_slot(), ..hasty() });
    let running = served.sql("SELECT n FROM running").ok();
    eventually("it has the slot", || served.http.metric("queries_running") == 1.0);
    let pages = [running, served.sql("SELECT n FROM planning").ok(), served.sql("SELECT 42").ok()];
    let pages = pages.map(|page| served.after(&page).ok());
    assert!(pages.iter().all(|page| page["rows"] == json!([]) && page["cursor"].is_string()));
    eventually("the list shows how far each has come", || {
        let queries = served.client("").queries().remove(0).unwrap();
        queries.iter().map(|query| query.state).eq([
            QueryState::Running,
            QueryState::Planning,
            QueryState::Queued,
        ])
    });
    valves.iter().for_each(|valve| valve.cancel());
    for page in pages {
        assert_eq!(served.rest(page), [json!([42])]);
    }
}

#[test]
fn a_scan_resumes_on_other_servers_on_its_own_snapshot() {
    let lake = Lake::with_orders();
    let table = lake.table("orders", &["region"]);
    let request =
        json!({"query": format!("{SCAN} WHERE id % 1000 >= ?"), "parameters": [0], "fetch_size": 170});
    let mut page = member(&lake).ask(request).ok();
    let mut rows = page["rows"].as_array().unwrap().clone();
    while !page["cursor"].is_null() {
        table.upsert(orders(0..ORDERS + 50, 3)).unwrap();
        table.compact(Mode::Run).unwrap();
        page = member(&lake).after(&page).ok();
        rows.extend(page["rows"].as_array().unwrap().iter().cloned());
    }
    assert_is_every_order(rows);
}

#[test]
fn a_resumed_scan_keeps_its_limit_and_an_old_cursor_its_page() {
    let lake = Lake::with_orders();
    let first = member(&lake).ask(json!({"query": format!("{SCAN} LIMIT 500"), "fetch_size": 100})).ok();
    let served = member(&lake);
    let second = served.after(&first).ok();
    assert_eq!(served.rest(second.clone()).len(), 400);
    assert_eq!(served.after(&first).ok()["rows"], second["rows"]);
}

#[test]
fn any_other_query_that_has_lost_its_owner_says_so() {
    let lake = Lake::with_orders();
    let survivor = member(&lake);
    for sql in [
        JOIN,
        "SELECT id FROM orders ORDER BY id",
        "SELECT id, random() FROM orders",
        "SELECT id, now() FROM orders",
    ] {
        let owner = member(&lake);
        let first = owner.ask(json!({"query": sql, "fetch_size": 10})).ok();
        let forwarded = survivor.after(&first).ok();
        assert_eq!(forwarded["rows"].as_array().unwrap().len(), 10);
        drop(owner);
        survivor.after(&forwarded).refused(410, "lost", "run the query again");
    }
}

#[test]
fn the_client_asks_again_for_a_page_that_a_broken_link_lost() {
    let lake = Lake::with_orders();
    let served = lake.serve(patient());
    let link = Link::to(served.http.0);
    let client = Client::new(&format!("lakewright://{}?fetch_size=200", link.address())).unwrap();
    let rows = client.query(&format!("{JOIN} ORDER BY 1")).unwrap().inspect(|_| {
        link.cut();
        link.mend();
    });
    assert_eq!(lines(rows), (0..ORDERS).map(|id| format!("{id}|{}", 2 * id)).collect::<Vec<_>>());
}

#[test]
fn closing_killing_and_dropping_each_free_the_slot() {
    let served = Lake::new().serve(ServerOptions { admission: one_slot(), ..patient() });
    let page = served.sql(ENDLESS).ok();
    assert_eq!(served.http.metric("queries_running"), 1.0);
    served.http.post("/v1/query/close", &json!({"cursor": page["cursor"]})).ok();
    assert_eq!(served.http.metric("queries_running"), 0.0);
    served.after(&page).refused(410, "cancelled", "closed");

    let page = served.ask(json!({"query": ENDLESS, "query_id": "mine"})).ok();
    served.client("").kill("mine").unwrap();
    served.after(&page).refused(410, "cancelled", "killed");
    assert!(served.client("").kill("mine").unwrap_err().to_string().contains("no server has"));

    drop(served.client("").query(ENDLESS).unwrap());
    assert_eq!(served.http.metric("queries_running"), 0.0);
}

#[test]
fn an_idle_cursor_expires_and_frees_its_slot() {
    let lake = Lake::new();
    let served = lake.serve(ServerOptions {
        admission: one_slot(),
        cursor_timeout: Duration::from_millis(300),
        ..patient()
    });
    let page = served.sql(ENDLESS).ok();
    assert_eq!(served.sql("SELECT 1").ok()["rows"], json!([[1]]));
    served.after(&page).refused(410, "expired", "expired");
    eventually("nothing is open", || served.http.metric("queries_open") == 0.0);
}

#[test]
fn the_deadline_stops_a_query_that_computes_and_one_that_waits_in_the_queue() {
    let served = Lake::new().serve(ServerOptions { admission: one_slot(), ..patient() });
    let busy = json!({"query": "SELECT sum(value % 7) FROM range(1000000000000)", "timeout_ms": 300});
    served.ask(busy).refused(422, "timeout", "deadline");
    served.sql(ENDLESS).ok();
    served.ask(json!({"query": "SELECT 1", "timeout_ms": 300})).refused(422, "timeout", "queue");
    eventually("it has left the queue", || served.http.metric("queries_queued") == 0.0);
}

#[test]
fn a_draining_server_finishes_open_queries_and_refuses_new_ones() {
    let lake = Lake::with_orders();
    let served = lake.serve(patient());
    let page = served.ask(json!({"query": JOIN, "fetch_size": 400})).ok();
    assert_eq!(served.http.send("GET /health", &[], b"").status, 200);
    let drained = served.server.drain();
    assert_eq!(served.http.send("GET /health", &[], b"").status, 503);
    served.sql("SELECT 1").refused(421, "unavailable", "shutting down");
    assert_is_every_order(served.rest(page));
    futures::executor::block_on(drained);
}
