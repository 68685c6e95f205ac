//! What `/metrics` reports to Prometheus.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::admission::Load;
use crate::engine::Engine;
use crate::error::{Result, error};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    queries: Family<[(&'static str, String); 1], Counter>,
    durations: Histogram,
    pub rows: Counter,
    pub resumed: Counter,
    pub forwarded: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            queries: Family::default(),
            durations: Histogram::new(exponential_buckets(0.004, 4.0, 11)),
            rows: Counter::default(),
            resumed: Counter::default(),
            forwarded: Counter::default(),
        }
    }

    pub fn count_query(&self, outcome: &Result<()>, elapsed: Duration) {
        let kind = outcome.as_ref().err().and_then(|error| serde_json::to_value(error.kind()).ok());
        let label = kind.as_ref().and_then(|kind| kind.as_str()).unwrap_or("done");
        self.queries.get_or_create(&[("outcome", label.to_owned())]).inc();
        self.durations.observe(elapsed.as_secs_f64());
    }

    pub fn report(&self, open: usize, load: Load, engine: &Engine) -> Result<String> {
        let mut report = Registry::with_prefix("lakewright");
        report.register("queries", "Queries that have ended, by how", self.queries.clone());
        report.register(
            "query_duration_seconds",
            "From a query's arrival to its end",
            self.durations.clone(),
        );
        report.register("rows_sent", "Rows sent to clients", self.rows.clone());
        report.register("scans_resumed", "Scans taken up from a cursor", self.resumed.clone());
        report.register(
            "requests_forwarded",
            "Requests answered by a cursor's owner",
            self.forwarded.clone(),
        );
        let gauges = [
            ("queries_open", "Queries that have not ended", open as f64),
            ("queries_running", "Queries that hold a slot", load.running as f64),
            ("queries_queued", "Queries that wait for a slot", load.queued as f64),
            (
                "admission_limit",
                "This server's slots",
                load.limit.map_or(f64::INFINITY, |limit| limit as f64),
            ),
            (
                "memory_reserved_bytes",
                "Memory of sorts, joins and aggregates",
                engine.reserved_bytes() as f64,
            ),
            ("spilled_bytes", "Size of the spill files", engine.spilled_bytes() as f64),
        ];
        for (name, help, value) in gauges {
            report.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        encode(&mut text, &report).map_err(|cause| error!(Failed, "metrics: {cause}"))?;
        Ok(text)
    }
}
