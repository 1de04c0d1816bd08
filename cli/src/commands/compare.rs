//! `rowcall compare`.

use rowcall_common::Result;
use rowcall_common::spec::Work;

use super::comparison::ComparisonFlags;
use super::database;
use crate::Exit;
use crate::remote::Remote;

const AFTER_HELP: &str = "\
Examples:
  rowcall compare postgres://db1/shop postgres://db2/shop
  rowcall compare main replica
  rowcall compare main replica --dry-run
  rowcall compare old new --all-schemas --fail-on structure,sequences
  rowcall compare main=$SOURCE replica=$TARGET --table orders --diffs orders.csv
  rowcall compare $SOURCE $TARGET --table events --time-column created --from -24h

Exit status:
  0  everything was read and is equal
  1  everything was read and something differs
  2  something was not checked, or the command was wrong";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The database that is right: a URL, or a name from `rowcall db list`. LABEL= before it names it in reports
    source: String,

    /// Its copies, in the same form
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<String>,

    #[command(flatten)]
    flags: ComparisonFlags,
}

pub async fn run(Arguments { source, targets, flags }: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    let label = |place: usize| if targets.len() == 1 { "target".to_owned() } else { format!("target{place}") };
    let sides = (1..).zip(&targets).map(|(place, target)| (label(place), target));
    flags.run(database::job(Work::Compare, [("source".to_owned(), &source)].into_iter().chain(sides)), remote).await
}
