//! `servers`: lists a cluster's members, and changes its limits.

use std::num::NonZeroUsize;

use lakewright::{Error, ErrorKind};
use lakewright_query::{Cluster, Limits, Member};
use serde_json::json;

use crate::console;
use crate::context::Context;
use crate::failure::Outcome;
use crate::output::{Align, Grid};

/// List a cluster's servers, or change its limit on running queries
#[derive(clap::Args)]
#[command(after_help = "\
Running servers follow a change within ten seconds. If both limits are set, the smaller total wins.

Examples:
  lakewright servers --cluster ./cluster
  lakewright servers --cluster ./cluster --max-queries 12
  lakewright servers --cluster ./cluster --max-queries 0 --max-queries-per-server 4")]
pub struct Servers {
    /// The folder that the servers were started with
    #[arg(long, value_name = "DIR_OR_URL")]
    cluster: String,

    /// How many queries the whole cluster runs at once; 0 removes this limit
    #[arg(long, value_name = "N")]
    max_queries: Option<usize>,

    /// How many it runs for each server; 0 removes this limit
    #[arg(long, value_name = "N")]
    max_queries_per_server: Option<usize>,
}

impl Servers {
    pub fn run(self, context: &Context) -> Outcome {
        let cluster = Cluster::open(&self.cluster, &context.settings()?)?;
        let mut limits = cluster.limits()?;
        if self.max_queries.or(self.max_queries_per_server).is_some() {
            limits.max_queries = self.max_queries.map_or(limits.max_queries, NonZeroUsize::new);
            limits.max_queries_per_server =
                self.max_queries_per_server.map_or(limits.max_queries_per_server, NonZeroUsize::new);
            cluster.set_limits(limits)?;
        } else if !cluster.exists()? {
            let message = format_args!("no server has ever joined a cluster at {}", self.cluster);
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        let members = cluster.members()?;
        let count = members.len().max(1);
        let rounded_up = limits.total(count).is_some_and(|total| total < count);
        let result = json!({"limits": limits, "share": limits.share(count, count), "rounded_up": rounded_up, "members": members});
        context.report(&result, || describe(limits, &members))
    }
}

fn describe(limits: Limits, members: &[Member]) -> String {
    use Align::{Left, Right};
    let mut grid = Grid::new([("server", Left), ("slots", Right), ("running", Right), ("queued", Right)]);
    for Member { url, load, .. } in members {
        let slots = load.limit.map_or("any".to_owned(), |slots| slots.to_string());
        grid.push([url, &slots, &load.running.to_string(), &load.queued.to_string()]);
    }
    let count = members.len().max(1);
    let limit = match limits.total(count).zip(limits.share(count, count)) {
        None => "no limit on running queries".to_owned(),
        Some((total, _)) if total < count => {
            format!("the limit of {total} is rounded up to one query each, {count} in all")
        }
        Some((total, share)) => format!("the limit of {total} running queries gives each {share}"),
    };
    format!("{}{}; {limit}", grid.render(), console::count(members.len() as u64, "server"))
}
