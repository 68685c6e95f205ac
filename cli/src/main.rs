//! The `lakewright` command. It uses only the library's public API.

mod commands;
mod console;
mod context;
mod failure;
mod input;
mod interrupt;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::context::Context;
use crate::failure::Failure;

/// A write frees and takes again many large buffers; mimalloc reuses their pages where the system's would not.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Write, read and maintain Apache Hudi tables without a JVM.
#[derive(Parser)]
#[command(
    name = "lakewright",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  lakewright upsert ./orders orders.parquet --key id --partition-by region
  lakewright scan ./orders --where \"total > 100\" --limit 10
  lakewright status ./orders

TABLE is a path or a URL (s3://, gs://, az://). `lakewright COMMAND --help` has more examples.
Exit status: 0 done or nothing to do, 1 failed, 2 wrong usage, 75 worth retrying."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    match Arguments::try_parse() {
        Ok(Arguments { command, context }) => {
            console::start_logging(context.verbose);
            command.run(&context).map_or_else(|failure| failure.report(context.json), |()| ExitCode::SUCCESS)
        }
        Err(usage) if usage.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let message = usage.to_string();
            let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Failure::Usage(cause.to_owned()).report(true)
        }
        Err(usage_or_help) => usage_or_help.exit(),
    }
}
