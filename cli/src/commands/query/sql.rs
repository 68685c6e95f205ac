//! `sql`: runs a query in this process or on servers, and lists and kills the queries of servers.

use arrow::array::RecordBatchReader;
use lakewright::{Error, ErrorKind};
use lakewright_query::{Client, QueryError};
use serde_json::json;

use super::tables::Tables;
use crate::commands::target::Target;
use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::output::{Align, Grid};
use crate::{console, interrupt};

/// Run a SQL query, on tables or on servers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lakewright sql --table orders=./orders 'SELECT region, sum(total) FROM orders GROUP BY region'
  lakewright sql --folder ./lake - --output result.parquet < query.sql
  lakewright sql --server lakewright://127.0.0.1:8765,127.0.0.1:8766 'SELECT count(*) FROM orders'
  lakewright sql --server lakewright://127.0.0.1:8765 --list")]
pub struct Sql {
    /// One statement that only reads; - reads it from stdin
    #[arg(required_unless_present_any = ["list", "kill"], allow_hyphen_values = true, value_parser = statement)]
    query: Option<String>,

    /// lakewright://[user:token@]host1:port,host2:port[?options]. The token may be in LAKEWRIGHT_TOKEN
    #[arg(long, value_name = "URL", conflicts_with = "Tables")]
    server: Option<String>,

    /// List the queries that are open on the servers
    #[arg(long, requires = "server", conflicts_with_all = ["query", "kill"])]
    list: bool,

    /// Kill the query with this id
    #[arg(long, value_name = "ID", requires = "server", conflicts_with = "query")]
    kill: Option<String>,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    tables: Tables,
}

/// SQL may start with a comment, but one word that starts with a hyphen is a mistyped option.
fn statement(argument: &str) -> Result<String, &'static str> {
    let is_option =
        argument.len() > 1 && argument.starts_with('-') && !argument.contains(char::is_whitespace);
    if is_option { Err("there is no such option") } else { Ok(argument.to_owned()) }
}

impl Sql {
    pub fn run(self, context: &Context) -> Outcome {
        let client = self.server.as_deref().map(Client::new).transpose()?;
        let query = match (&client, self.query, &self.kill) {
            (Some(client), None, Some(id)) => {
                client.kill(id)?;
                return context.report(&json!({"killed": id}), || format!("killed query {id}"));
            }
            (Some(client), None, None) => return list(client, context),
            (_, query, _) => query.filter(|text| text != "-").map_or_else(read_stdin, Ok)?,
        };
        let (path, format) = (self.target.path(), self.target.format(context)?);
        let rows: Box<dyn RecordBatchReader> = match client {
            Some(client) => {
                // The server should hear that the query is no longer wanted.
                interrupt::defer();
                Box::new(client.interruptible(interrupt::requested).query(&query)?)
            }
            None => Box::new(self.tables.engine(context)?.query(&query)?),
        };
        if path.is_some() {
            interrupt::defer();
        }
        let rows = self.target.write(format, rows, |cause| QueryError::from(cause).into(), context)?;
        let Some(path) = path.filter(|path| path.is_file()) else { return Ok(()) };
        context.report(&json!({"rows": rows}), || {
            format!("wrote {} to {}", console::count(rows, "row"), path.display())
        })
    }
}

fn read_stdin() -> Outcome<String> {
    let text = std::io::read_to_string(std::io::stdin()).map_err(|cause| {
        Error::new(ErrorKind::InvalidInput, format_args!("cannot read the query: {cause}"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A server that does not answer fails the command, but does not hide the others' queries.
fn list(client: &Client, context: &Context) -> Outcome {
    use Align::{Left, Right};
    let mut grid = Grid::new([
        ("server", Left),
        ("id", Left),
        ("state", Left),
        ("ms", Right),
        ("rows", Right),
        ("query", Left),
    ]);
    let (mut listed, mut failure) = (Vec::new(), None);
    for (server, queries) in client.servers().iter().zip(client.queries()) {
        for query in queries.map_err(|error| failure = Some(Failure::from(error))).unwrap_or_default() {
            let (state, text) = (
                format!("{:?}", query.state).to_lowercase(),
                query.query.split_whitespace().collect::<Vec<_>>().join(" "),
            );
            grid.push([
                server,
                &query.query_id,
                &state,
                &query.elapsed_ms.to_string(),
                &query.rows.to_string(),
                &text,
            ]);
            let mut entry = json!(query);
            entry["server"] = json!(server);
            listed.push(entry);
        }
    }
    context.report(&json!({"queries": listed}), || grid.render())?;
    failure.map_or(Ok(()), Err)
}
