//! Damaged Avatica requests. Each must get an answer in the protocol's form, and none may harm the server.

use lakewright_test_servers::eventually;
use serde_json::{Value, json};

use crate::support::{Lake, Served, patient};

const ROUNDS: usize = 1500;

/// One sound request of each kind that has fields of its own, on a new connection with a prepared statement.
fn sound_requests(served: &Served) -> Vec<Value> {
    let sql = "SELECT ?, ?, ?, ?, ? FROM range(3)";
    let send = |request| served.http.post("/avatica", &request).ok();
    let open = json!({"request": "openConnection", "connectionId": "c", "info": {"password": "p"}});
    let prepare = json!({"request": "prepare", "connectionId": "c", "sql": sql, "maxRowCount": -1});
    send(open.clone());
    let id = send(prepare.clone())["statement"]["id"].clone();
    let values = json!([
        {"type": "NUMBER", "value": 1.5}, {"type": "JAVA_SQL_TIMESTAMP", "value": 1}, {"type": "JAVA_SQL_DATE", "value": 1},
        {"type": "BYTE_STRING", "value": "AA=="}, {"type": "ARRAY", "componentType": "INTEGER", "value": [1, null]},
    ]);
    let requests = vec![
        open,
        prepare,
        json!({"request": "execute", "statementHandle": {"connectionId": "c", "id": id}, "parameterValues": values, "maxRowCount": 1}),
        json!({"request": "fetch", "connectionId": "c", "statementId": id, "offset": 1, "fetchMaxRowCount": 1}),
        json!({"request": "prepareAndExecute", "connectionId": "c", "statementId": id, "sql": "SELECT 1", "maxRowsTotal": 5, "maxRowsInFirstFrame": 2}),
        json!({"request": "connectionSync", "connectionId": "c", "connProps": {"autoCommit": true, "schema": "public"}}),
        json!({"request": "getColumns", "connectionId": "c", "catalog": "", "tableNamePattern": "ord%", "columnNamePattern": "_d"}),
        json!({"request": "getTables", "connectionId": "c", "schemaPattern": "%", "typeList": ["TABLE"]}),
    ];
    requests.iter().for_each(|request| drop(send(request.clone())));
    requests
}

/// Replaces or removes one value, at any depth.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Object(fields) if !fields.is_empty() && random.u8(..8) == 0 => {
            let name = fields.keys().nth(random.usize(..fields.len())).unwrap().clone();
            fields.remove(&name);
            return;
        }
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) if random.u8(..8) > 0 => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = random.choice(children) {
        return mutate(child, random);
    }
    let odd = json!([
        null,
        true,
        0,
        -1,
        i32::MAX,
        i32::MIN,
        i64::MAX,
        i64::MIN,
        u64::MAX,
        1e308,
        1e-300,
        [],
        [[]],
        [null],
        {},
        "",
        "\\",
        "%\u{0}é",
        "SELECT $30000",
        "x".repeat(2000),
        "fetch",
        "syncResults",
        "executeBatch",
        "getTypeInfo",
        "commit",
        "NUMBER",
        "ARRAY",
        "FLOAT",
        "JAVA_SQL_TIME",
    ]);
    *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
}

#[test]
fn no_damaged_avatica_request_harms_the_server() {
    let lake = Lake::with_orders();
    let served = lake.serve(patient());
    let (requests, mut random) = (sound_requests(&served), fastrand::Rng::with_seed(8));
    let mut refused = 0;
    for _ in 0..ROUNDS {
        let mut request = random.choice(&requests).unwrap().clone();
        (0..random.u8(1..3)).for_each(|_| mutate(&mut request, &mut random));
        let mut bytes = request.to_string().into_bytes();
        let place = random.usize(..bytes.len());
        match random.u8(..10) {
            0 => bytes.truncate(place),
            1 => bytes[place] = random.u8(..),
            _ => {}
        }
        let reply = served.http.send("POST /avatica", &[], &bytes);
        let (answer, sent) = (reply.json(), String::from_utf8_lossy(&bytes));
        assert!(answer["response"].is_string(), "{sent}: {answer}");
        assert_eq!(reply.status, if answer["response"] == "error" { 500 } else { 200 }, "{sent}: {answer}");
        // That state is a failure of ours, such as a panic.
        assert_ne!(answer["sqlState"], "58000", "{sent}: {answer}");
        refused += usize::from(reply.status == 500);
    }
    assert!((ROUNDS / 4..ROUNDS * 9 / 10).contains(&refused), "{refused} were refused");
    assert_eq!(served.jdbc().query("SELECT count(*) FROM orders").unwrap(), [["1000"]]);
    eventually("no slot is held", || served.http.metric("queries_running") == 0.0);
}
