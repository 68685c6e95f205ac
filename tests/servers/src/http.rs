//! Plain HTTP on loopback, for tests that need to say exactly what is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use serde_json::Value;

use crate::link::relay;

/// A query server, spoken to with one connection for each request.
#[derive(Clone, Copy)]
pub struct Http(pub SocketAddr);

/// A server's answer.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Http {
    /// Sends a request such as `GET /health`. `Host` is the address unless `headers` has it.
    pub fn send(self, request: &str, headers: &[&str], body: &[u8]) -> Reply {
        let host = format!("Host: {}", self.0);
        let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(host.as_str());
        let headers: String =
            headers.iter().copied().chain(host).flat_map(|header| [header, "\r\n"]).collect();
        let head = format!(
            "{request} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let mut connection = TcpStream::connect(self.0).unwrap();
        connection.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").expect("the server replies");
        Reply { status: head[9..12].parse().unwrap(), body: body.to_owned() }
    }

    /// Posts JSON.
    pub fn post(self, path: &str, body: &Value) -> Reply {
        self.send(&format!("POST {path}"), &[], body.to_string().as_bytes())
    }

    /// The value of one of `/metrics`, named without the prefix. A counter that has not appeared is zero.
    pub fn metric(self, name: &str) -> f64 {
        let (report, prefix) = (self.send("GET /metrics", &[], b"").body, format!("lakewright_{name} "));
        assert!(report.contains(&format!("lakewright_{}", name.split("_total").next().unwrap())), "{report}");
        report.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0.0, |value| value.parse().unwrap())
    }
}

impl Reply {
    /// The body, whatever the status.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The body of a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json()
    }

    /// Checks that this is a refusal in the form of `/v1`.
    #[track_caller]
    pub fn refused(&self, status: u16, kind: &str, phrase: &str) {
        let error = &self.json()["error"];
        assert_eq!((self.status, error["kind"].as_str()), (status, Some(kind)), "{}", self.body);
        assert!(error["message"].as_str().unwrap().contains(phrase), "{}", self.body);
    }
}

/// Starts a proxy that sends each request to the next server in turn, and knows nothing of sessions.
pub fn round_robin(servers: Vec<SocketAddr>) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (client, server) in listener.incoming().flatten().zip(servers.iter().cycle()) {
            let Ok(mut server) = TcpStream::connect(server) else { continue };
            // With one request on each connection, taking turns by connection is taking turns by request.
            let mut first_line = String::new();
            BufReader::with_capacity(1, &client).read_line(&mut first_line).ok();
            write!(server, "{first_line}Connection: close\r\n").ok();
            relay(&client, &server);
            relay(&server, &client);
        }
    });
    address
}
