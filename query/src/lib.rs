//! SQL on Apache Hudi tables.
//!
//! | To | Use |
//! | --- | --- |
//! | Put tables in a DataFusion session of your own | [`Catalog`], [`TableSnapshot`] |
//! | Run read-only SQL in this process | [`Engine`] |
//! | Serve it over HTTP and JDBC | [`Server`], [`Cluster`] |
//! | Query servers | [`Client`] |
//! | Limit the queries of another engine | [`Gate`], [`Limits`] |

mod admission;
mod cluster;
mod engine;
mod error;
mod provider;
mod server;
mod threads;

pub use admission::{Gate, Limits, Load, Slot};
pub use cluster::{Cluster, Member};
pub use datafusion;
pub use engine::{Engine, EngineOptions, LocalRows};
pub use error::{Error, Result};
pub use lakewright_client::{
    Client, Parameter, QueryError, QueryErrorKind, QueryInfo, QueryState, RemoteRows,
};
pub use provider::{Catalog, TableSnapshot};
pub use server::{Admission, Server, ServerOptions, Tls, Token};
