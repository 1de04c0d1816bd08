//! `rowcall vote`.

use rowcall_common::Result;
use rowcall_common::spec::{VoteSpec, Work};

use super::comparison::ComparisonFlags;
use super::database;
use crate::Exit;
use crate::remote::Remote;

const AFTER_HELP: &str = "\
Examples:
  rowcall vote shard1 shard2 shard3 --table currencies
  rowcall vote a=$A b=$B c=$C --diffs disputed.csv
  rowcall vote shard1 shard2 shard3 --counts
  rowcall vote shard1 shard2 shard3 --sql 'SELECT state, count(*) AS n FROM tenants GROUP BY 1' --key state

Exit status:
  0  every node was read and all agree
  1  every node was read and something differs
  2  something was not checked, or the command was wrong";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("tables", |flag| {
    flag.value_name("NAME").help("A table or a glob. Repeatable [default: every table that any node has]")
}))]
pub struct Arguments {
    /// The copies: each a URL, or a name from `rowcall db list`. LABEL= before one names it in reports
    #[arg(required = true, num_args = 2.., value_name = "NODE")]
    nodes: Vec<String>,

    /// Vote on the rows of this read-only query, instead of on tables
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true, help_heading = "Tables and columns")]
    sql: Option<String>,

    /// Let this command, named under `judges` in the coordinator's rowcall.yaml, decide on the query's rows
    #[arg(long, value_name = "NAME", requires = "sql", help_heading = "Tables and columns")]
    judge: Option<String>,

    #[command(flatten)]
    flags: ComparisonFlags,
}

pub async fn run(Arguments { nodes, sql, judge, flags }: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    let sides = (1..).zip(&nodes).map(|(place, node)| (format!("node{place}"), node));
    flags.run(database::job(Work::Vote(VoteSpec { sql, judge }), sides), remote).await
}
