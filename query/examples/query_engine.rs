//! A query engine that embeds Lakewright: Hudi tables in a DataFusion session of its own, behind the admission gate.
//!
//! Run it on a folder of tables, such as the one that the `ingest` example writes into:
//!
//! ```sh
//! cargo run -p lakewright-query --example query_engine -- /tmp/lake 'SELECT max(celsius) FROM readings'
//! ```

use std::error::Error;
use std::sync::Arc;

use lakewright::Config;
use lakewright_query::datafusion::prelude::SessionContext;
use lakewright_query::{Catalog, Gate, Limits};

const MAX_QUEUED: usize = 100;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (folder, statements) = arguments.split_first().ok_or("usage: query_engine FOLDER SQL...")?;

    // Each statement pins the latest snapshot of the tables that it names. INSERT commits to them.
    let session = SessionContext::new();
    let tables = Arc::new(Catalog::from_folder(folder, &Config::new())?);
    session.catalog("datafusion").ok_or("no default catalog")?.register_schema("public", tables)?;

    // An engine counts its own servers and entry points, and sets the limit again when they change.
    let (servers, entry_points) = (3, 2);
    let limits = Limits { max_queries_per_server: 2.try_into().ok(), ..Limits::default() };
    let gate = Gate::new(MAX_QUEUED);
    gate.set_limit(limits.share(servers, entry_points));

    let run = async |sql: &String| -> Result<(), Box<dyn Error>> {
        let _slot = gate.admit().await?;
        Ok(session.sql(sql).await?.show().await?)
    };
    futures::future::try_join_all(statements.iter().map(run)).await?;
    Ok(())
}
