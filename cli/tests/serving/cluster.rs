//! Three servers, and the ways in which clients spread over them and outlive them.

use std::collections::BTreeSet;

use lakewright_client::{Client, QueryError, QueryErrorKind};
use lakewright_test_servers::{Jdbc, round_robin};
use serde_json::json;

use super::{Process, SCAN, assert_has_each_id_once, client, folder_with_table, ids};

const SORTED: &str = "SELECT id FROM t ORDER BY id";

fn jdbc_ids(rows: Vec<Vec<String>>) -> Vec<i64> {
    rows.iter().map(|row| row[0].parse().unwrap()).collect()
}

#[test]
fn the_client_spreads_queries_by_its_policy_and_passes_over_a_dead_host() {
    let folder = folder_with_table();
    let mut servers = Process::members(&folder, 3);
    let urls: Vec<_> = servers.iter().map(Process::url).collect();
    let choices = |client: &Client| -> Vec<String> {
        (0..9).map(|_| client.query("SELECT 1").unwrap().server().to_owned()).collect()
    };

    let in_turn = client(&servers, "policy=round-robin");
    assert_eq!(choices(&in_turn), [&urls[..]; 3].concat());
    let seeded = choices(&client(&servers, "policy=random&seed=3"));
    assert_eq!(seeded, choices(&client(&servers, "policy=random&seed=3")));
    assert!(seeded.iter().any(|url| *url != seeded[0]));

    let stubborn = client(&servers, "policy=round-robin&failover=false");
    servers.remove(0);
    assert_eq!(BTreeSet::from_iter(choices(&in_turn)), BTreeSet::from_iter(urls[1..].to_vec()));
    assert_eq!(stubborn.query("SELECT 1").err().unwrap().kind(), QueryErrorKind::Unavailable);
}

#[test]
fn a_scan_outlives_each_of_its_servers_and_a_sort_says_that_it_did_not() {
    let folder = folder_with_table();
    let mut servers = Process::members(&folder, 3);
    let mut sorted = client(&servers, "policy=round-robin&fetch_size=500").query(SORTED).unwrap();
    let mut scan = client(&servers, "policy=round-robin&fetch_size=500").query(SCAN).unwrap();
    folder.run("delete t --where 'id > 10'").ok();

    let mut seen = Vec::new();
    while servers.len() > 1 {
        let owner = scan.server().to_owned();
        servers.retain(|server| server.url() != owner);
        while scan.server() == owner {
            seen.extend(ids(scan.by_ref().take(1)));
        }
    }
    seen.extend(ids(scan));
    assert_has_each_id_once(seen);
    assert_eq!(QueryError::from(sorted.find_map(Result::err).unwrap()).kind(), QueryErrorKind::Lost);
}

#[test]
fn a_cursor_survives_a_restart() {
    let folder = folder_with_table();
    let (mut request, mut seen) = (json!({"query": SCAN, "fetch_size": 1100}), Vec::new());
    while request["query"].is_string() || request["cursor"].is_string() {
        let server = Process::start(&folder, "--table t --cluster cluster --fetch-timeout-ms 50000");
        let page = server.http.post("/v1/query", &request).ok();
        seen.extend(page["rows"].as_array().unwrap().iter().map(|row| row[0].as_i64().unwrap()));
        request = json!({"cursor": page["cursor"]});
    }
    assert_has_each_id_once(seen);
}

#[test]
fn jdbcs_own_host_list_balances_and_passes_over_a_dead_server() {
    let folder = folder_with_table();
    let mut servers = Process::members(&folder, 3);
    let urls: Vec<_> = servers.iter().map(|server| format!("{}/avatica", server.url())).collect();
    let settings = format!(
        "url={};use_client_side_lb=true;lb_urls={};lb_connection_failover_sleep_time=10;\
         lb_strategy=org.apache.calcite.avatica.ha.RoundRobinLBStrategy",
        urls[0],
        urls.join(",")
    );
    let query_thrice = || {
        (0..3).for_each(|_| {
            assert_eq!(Jdbc::connect(&settings, "").unwrap().query("SELECT 1").unwrap(), [["1"]])
        })
    };
    let sent = |servers: &[Process]| {
        servers.iter().map(|server| server.http.metric("rows_sent_total")).collect::<Vec<_>>()
    };
    query_thrice();
    assert_eq!(sent(&servers), [1.0; 3]);
    servers.remove(0);
    query_thrice();
    assert_eq!(sent(&servers).iter().sum::<f64>(), 5.0);
}

#[test]
fn behind_a_round_robin_proxy_cursors_work_and_jdbc_is_right_or_fails() {
    let folder = folder_with_table();
    let servers = Process::members(&folder, 3);
    let proxy = round_robin(servers.iter().map(|server| server.http.0).collect());
    let client = Client::new(&format!("lakewright://{proxy}?fetch_size=400")).unwrap();
    for sql in [SCAN, SORTED] {
        assert_has_each_id_once(ids(client.query(sql).unwrap()));
    }
    assert!(servers.iter().map(|server| server.http.metric("requests_forwarded_total")).sum::<f64>() > 0.0);

    // A result is cut short only if its first requests reach one server, so the turn is passed after each count.
    let mut outcomes = BTreeSet::new();
    for run in [1, 2, 3, 4, 5, 6, 7, 8, 50] {
        let proxy = round_robin(servers.iter().flat_map(|server| vec![server.http.0; run]).collect());
        let rows = Jdbc::connect(&format!("url=http://{proxy}/avatica"), "").and_then(|connection| {
            let statement = connection.object("prepareStatement", json!([SORTED]))?;
            statement.call("setFetchSize", json!([400]))?;
            statement.object("executeQuery", json!([]))?.rows()
        });
        outcomes.insert(match rows {
            Ok(rows) => {
                assert_has_each_id_once(jdbc_ids(rows));
                "right"
            }
            Err(error) if error.0.contains("rest of the result") => "failed in mid-result",
            Err(_) => "failed at the start",
        });
    }
    assert!(outcomes.contains("right") && outcomes.contains("failed in mid-result"), "{outcomes:?}");
}
