//! `completions`, which prints a script that lets a shell complete commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Arguments;
use crate::failure::Outcome;
use crate::output::Destination;

/// Print a script that makes a shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lakewright completions bash > ~/.local/share/bash-completion/completions/lakewright
  lakewright completions zsh > ~/.zfunc/_lakewright
  lakewright completions fish > ~/.config/fish/completions/lakewright.fish")]
pub struct Completions {
    /// The shell that the script is for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "lakewright", &mut script);
        Ok(Destination::stdout()?.write_text(&script)?)
    }
}
