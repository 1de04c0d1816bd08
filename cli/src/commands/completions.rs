//! `rowcall completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use rowcall_common::Result;

use crate::Exit;
use crate::output::terminal;

const AFTER_HELP: &str = "\
Examples:
  rowcall completions bash > ~/.local/share/bash-completion/completions/rowcall
  rowcall completions zsh > ~/.zfunc/_rowcall
  rowcall completions fish > ~/.config/fish/completions/rowcall.fish";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments) -> Result<Exit> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Arguments::command(), "rowcall", &mut script);
    terminal::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
}
