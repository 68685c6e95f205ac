//! The client's URL: `lakewright://[user:token@]host1:port,host2:port[/schema]?option=value&...`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{QueryError, Result, bail, error};

const DEFAULT_PORT: u16 = 8765;

/// How the host for each query is chosen.
#[derive(Clone, Copy)]
pub enum Policy {
    Random,
    RoundRobin,
}

/// Not `Debug`, so that the token cannot reach a log.
pub struct ServerUrl {
    /// Each is an origin, such as `http://127.0.0.1:8765`.
    pub hosts: Vec<String>,
    pub token: Option<String>,
    pub schema: Option<String>,
    pub policy: Policy,
    pub seed: Option<u64>,
    pub failover: bool,
    pub fetch_size: usize,
    pub timeout_ms: Option<u64>,
    pub socket_timeout_ms: u64,
    pub ca_file: Option<PathBuf>,
    tls: Option<bool>,
}

impl FromStr for ServerUrl {
    type Err = QueryError;

    /// No message repeats a part of the URL that could be the token.
    fn from_str(text: &str) -> Result<Self> {
        let Some(rest) = text.strip_prefix("lakewright://") else {
            bail!(Invalid, "a server URL looks like lakewright://host1:port,host2:port");
        };
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, schema) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if schema.contains('@') || options.contains('@') {
            bail!(
                Invalid,
                "write `/`, `?` and `@` in the server URL's token and options as %2F, %3F and %40"
            );
        }
        let token = credentials.split_once(':').map_or(credentials, |(_user, token)| token);
        let mut url = Self {
            hosts: Vec::new(),
            token: decoded(token),
            schema: decoded(schema),
            policy: Policy::Random,
            seed: None,
            failover: true,
            fetch_size: 65_536,
            timeout_ms: None,
            socket_timeout_ms: 60_000,
            ca_file: None,
            tls: None,
        };
        for (option, value) in url::form_urlencoded::parse(options.as_bytes()) {
            url.set(&option, &value)?;
        }
        url.hosts = hosts.split(',').map(|host| url.origin(host)).collect::<Result<_>>()?;
        Ok(url)
    }
}

impl ServerUrl {
    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        const NUMBER: &str = "a whole number";
        const SWITCH: &str = "true or false";
        match (option, value) {
            ("policy", "random") => self.policy = Policy::Random,
            ("policy", "round-robin") => self.policy = Policy::RoundRobin,
            ("policy", _) => bail!(Invalid, "policy must be random or round-robin, not {value:?}"),
            ("seed", _) => self.seed = Some(parsed(option, value, NUMBER)?),
            ("failover", _) => self.failover = parsed(option, value, SWITCH)?,
            ("fetch_size", _) => self.fetch_size = parsed(option, value, NUMBER)?,
            ("timeout_ms", _) => self.timeout_ms = Some(parsed(option, value, NUMBER)?),
            ("socket_timeout_ms", _) => self.socket_timeout_ms = parsed(option, value, NUMBER)?,
            ("tls", _) => self.tls = Some(parsed(option, value, SWITCH)?),
            ("ca_file", _) => self.ca_file = Some(value.into()),
            _ => bail!(
                Invalid,
                "the server URL has no option {option:?}; it has policy, seed, failover, fetch_size, \
                 timeout_ms, socket_timeout_ms, tls and ca_file"
            ),
        }
        Ok(())
    }

    /// A token leaves the machine in the clear only if the URL says so.
    fn origin(&self, host: &str) -> Result<String> {
        // A scheme that `Url` does not know keeps every port as it was written.
        let parsed = Url::parse(&format!("lakewright://{}", host.trim())).ok();
        let Some((name, port)) = parsed.as_ref().and_then(|url| Some((url.host_str()?, url.port()))) else {
            bail!(Invalid, "each server in the URL must be a host or host:port");
        };
        let tls = self.tls.unwrap_or(self.ca_file.is_some() || !is_loopback(name));
        Ok(format!("{}://{name}:{}", if tls { "https" } else { "http" }, port.unwrap_or(DEFAULT_PORT)))
    }
}

/// Whether a host name, or an address as a URL writes it, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}

fn parsed<T: FromStr>(option: &str, value: &str, expected: &str) -> Result<T> {
    value.parse().map_err(|_| error!(Invalid, "{option} must be {expected}, not {value:?}"))
}
