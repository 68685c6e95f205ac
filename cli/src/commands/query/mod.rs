//! The commands of the query layer: `sql`, `serve` and `servers`.

mod serve;
mod servers;
mod sql;
mod tables;

use lakewright_query::QueryError;
use serde_json::json;

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    Sql(sql::Sql),
    Serve(Box<serve::Serve>),
    Servers(servers::Servers),
}

impl Command {
    pub fn run(self, context: &crate::context::Context) -> crate::failure::Outcome {
        match self {
            Self::Sql(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::Servers(command) => command.run(context),
        }
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        if crate::interrupt::requested() {
            return Self::Interrupted;
        }
        Self::Query {
            kind: json!(error.kind()),
            message: error.to_string(),
            is_retryable: error.is_retryable(),
        }
    }
}

impl From<lakewright_query::Error> for Failure {
    fn from(error: lakewright_query::Error) -> Self {
        QueryError::from(error).into()
    }
}
