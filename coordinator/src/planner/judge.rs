//! A vote that a command decides. It has no shards: the planner reads the query on each node and hands over all rows.

use futures::future::join_all;
use rowcall_common::plan::Plan;
use rowcall_common::report::StructureKind;
use rowcall_common::shard::leading_values;
use rowcall_common::spec::Side;
use rowcall_common::text::number;
use rowcall_common::{Code, Result};
use rowcall_db::{Query, Reading, within};
use serde::{Deserialize, Serialize};

use super::Planner;
use super::election::{Election, note};
use super::probe::Probe;
use crate::hook;
use crate::store::{Paired, ResultRow};

/// For each node.
const MOST_ROWS: usize = 100_000;
const MOST_BYTES: usize = 16 << 20;
const LONGEST_MESSAGE: usize = 1_000;

type Rows = Vec<Vec<Option<String>>>;

#[derive(Serialize)]
struct Case<'a> {
    columns: &'a [String],
    nodes: Vec<Testimony<'a>>,
}

#[derive(Serialize)]
struct Testimony<'a> {
    node: &'a str,
    rows: Rows,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    verdict: Finding,
    #[serde(default)]
    outliers: Vec<String>,
    message: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Finding {
    Equal,
    Different,
}

impl Planner {
    /// `results` are by lane.
    pub(super) async fn ask_judge(
        &mut self,
        name: &str,
        plan: &Plan,
        election: &Election<'_>,
        results: &[ResultRow],
    ) -> Result<()> {
        let (spec, wanted) = (self.spec.clone(), name.to_owned());
        let judge = self.dispatcher.call(move |dispatcher| dispatcher.registry().config.judge(&wanted)).await?;
        let undecided = &results[self.probes.len()];
        let readers = self.probes.iter_mut().enumerate().filter(|(side, _)| plan.sides.contains_key(side));
        let answers = join_all(readers.map(|(side, probe)| read(probe, plan, side)).collect::<Vec<_>>()).await;
        let mut nodes = Vec::new();
        for (&side, rows) in plan.sides.keys().zip(answers) {
            match rows {
                Ok(rows) => nodes.push(Testimony { node: &spec.databases[side].label, rows }),
                Err(error) => self.fail(vec![results[side].key], error).await?,
            }
        }
        if nodes.len() < self.probes.len() {
            let error =
                Code::Conflict.error(format!("the judge {name} was not asked, since a node gave no like answer"));
            return self.fail(vec![undecided.key], error).await;
        }
        let case = Case { columns: &plan.layout.columns, nodes };
        let input = serde_json::to_vec(&case).map_err(|error| Code::Internal.error(error))?;
        let answer = match hook::run(&judge, input).await.and_then(|output| Answer::read(&output, &case)) {
            Ok(answer) => answer,
            Err(error) => {
                return self
                    .fail(results.iter().map(|lane| lane.key).collect(), error.within(format!("the judge {name}")))
                    .await;
            }
        };

        let reason = answer.message.filter(|_| !spec.no_values);
        let reason = reason.map(|text| format!(": {}", &text[..text.floor_char_boundary(LONGEST_MESSAGE)]));
        let blame = |whom: &str| {
            note(
                StructureKind::Judged,
                format!("the judge {name} {whom}{}", reason.as_deref().unwrap_or_default()),
                true,
            )
        };
        for voter in &election.voters {
            let Testimony { node, rows } = &case.nodes[voter.side];
            let structure =
                Vec::from_iter(answer.outliers.iter().any(|it| it == node).then(|| blame(&format!("names {node}"))));
            self.conclude(&results[voter.side], Paired { structure, rows: rows.len() as u64, ..Paired::default() })
                .await;
        }
        let names_nobody = answer.verdict == Finding::Different && answer.outliers.is_empty();
        let structure = Vec::from_iter(names_nobody.then(|| blame("finds that the nodes differ")));
        self.conclude(undecided, Paired { structure, ..Paired::default() }).await;
        Ok(())
    }
}

impl Answer {
    fn read(output: &[u8], case: &Case) -> Result<Self> {
        // The parser's own message could quote a value.
        let answer: Self = serde_json::from_slice(output).map_err(|_| {
            Code::Invalid.error(r#"it must print {"verdict": "equal" or "different", "outliers": […], "message": "…"}"#)
        })?;
        if !answer.outliers.iter().all(|outlier| case.nodes.iter().any(|it| it.node == outlier)) {
            return Err(Code::Invalid.error("its outliers must be labels of the nodes"));
        }
        if answer.verdict == Finding::Equal && !answer.outliers.is_empty() {
            return Err(Code::Invalid.error("it names outliers, yet says equal"));
        }
        Ok(answer)
    }
}

async fn read(probe: &mut Probe, plan: &Plan, side: Side) -> Result<Rows> {
    let (own, patience) = (&plan.sides[&side], probe.patience);
    let read = within(patience, async {
        let session = probe.session().await?;
        session.begin(Reading { table: &own.table, time_zone: &plan.time_zone, patience }).await?;
        session.start(&Query::chosen_rows(plan, side)).await?;
        let (mut rows, mut bytes) = (Rows::new(), 0);
        while let Some(batch) = session.next_batch().await? {
            bytes += batch.size();
            if rows.len() + batch.len() > MOST_ROWS || bytes > MOST_BYTES {
                let (rows, megabytes) = (number(MOST_ROWS as u64), MOST_BYTES >> 20);
                return Err(Code::Unsupported
                    .error(format!("a judge takes at most {rows} rows and {megabytes} MB from a node")));
            }
            for row in batch.iter() {
                rows.push(
                    leading_values(row, &own.columns)?.iter().map(|value| value.text().map(Into::into)).collect(),
                );
            }
        }
        session.end().await.map(|()| rows)
    })
    .await;
    probe.checked(read).await
}
