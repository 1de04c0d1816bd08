//! No side is the source: for each key, the version that most nodes hold is right.

use std::collections::BTreeSet;

use async_trait::async_trait;
use rowcall_common::Result;
use rowcall_common::merge::{Ballot, Count, Decision, Group, Merge, Panel, Ruling};
use rowcall_common::row::cell_at;
use rowcall_common::spec::Side;
use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::{ColumnValue, Difference, Version};

use super::Referee;
use super::settle::{Candidate, Candidates, Look};
use crate::findings::Findings;
use crate::reader::Reader;
use crate::slot::Attempt;

pub(super) struct ByMajority<'a> {
    panel: Panel,
    labels: &'a [String],
    /// By input.
    sides: Vec<Side>,
    /// By input, and then the lane of what has no majority, which also keeps the doubts.
    lanes: Vec<Findings<'a>>,
}

impl<'a> ByMajority<'a> {
    pub(super) fn new(attempt: &Attempt<'a>, labels: &'a [String], readers: &[Reader]) -> Result<Self> {
        let sides: Vec<_> = readers.iter().map(|reader| reader.side).collect();
        let lanes = sides.iter().copied().chain([labels.len()]).map(|lane| Findings::new(attempt, lane)).collect();
        Ok(Self { panel: attempt.plan.panel()?, labels, sides, lanes })
    }

    fn undecided(&mut self) -> &mut Findings<'a> {
        &mut self.lanes[self.sides.len()]
    }

    async fn record(&mut self, ballots: &[Ballot<'_>], winner: usize, rulings: Vec<Ruling>) -> Result<()> {
        let majority = ballots[winner];
        for (input, ruling) in rulings.into_iter().enumerate() {
            let (node, rows) = ballots[input];
            self.lanes[input]
                .record(self.panel.judge(majority.0, node), majority.1.count(), majority, rows, ruling)
                .await?;
        }
        Ok(())
    }

    async fn record_undecided(&mut self, kind: Kind, ballots: &[Ballot<'_>], versions: &[Vec<usize>]) -> Result<()> {
        let Some(&(speller, spelt)) = ballots.iter().find(|(_, rows)| !rows.is_empty()) else { return Ok(()) };
        let mut disputed = BTreeSet::new();
        for (node, rows) in versions.iter().map(|version| ballots[version[0]]).filter(|(_, rows)| !rows.is_empty()) {
            self.panel.judge(speller, node).changed_columns(spelt.row(0), rows.row(0), |place, _, _, _| {
                disputed.insert(place);
                Ok(())
            })?;
        }
        let (labels, findings) = (self.labels, self.undecided());
        let version = |holders: &Vec<usize>| {
            let (node, rows) = ballots[holders[0]];
            let value = |&place: &usize| {
                let value = findings.value(&findings.plan.sides[&node].columns[place], cell_at(rows.row(0), place)?)?;
                Ok(ColumnValue { column: place as u32, value })
            };
            let nodes: BTreeSet<_> = holders.iter().map(|input| ballots[*input].0).collect();
            Ok(Version {
                nodes: nodes.into_iter().map(|node| labels[node].clone()).collect(),
                rows: rows.count(),
                values: disputed.iter().filter(|_| !rows.is_empty()).map(value).collect::<Result<_>>()?,
            })
        };
        let mut versions = versions.iter().map(version).collect::<Result<Vec<_>>>()?;
        // Which node leads depends on the servers' statistics, and must not show.
        versions.sort_by(|a, b| b.nodes.len().cmp(&a.nodes.len()).then_with(|| a.nodes.cmp(&b.nodes)));
        findings.add(Difference { versions, ..findings.keyed(kind, speller, spelt.row(0))? }, 1).await
    }
}

#[async_trait]
impl<'a> Referee<'a> for ByMajority<'a> {
    fn lanes(&mut self) -> &mut [Findings<'a>] {
        &mut self.lanes
    }

    async fn scanned(
        &mut self,
        merge: &Merge<'_>,
        readers: &mut [Reader<'a>],
        later: &mut Candidates<'a>,
    ) -> Result<()> {
        let ballots: Vec<_> = self.sides.iter().enumerate().map(|(input, side)| (*side, merge.group(input))).collect();
        let is_final = later.scan_is_final(&ballots);
        match self.panel.vote(&ballots)? {
            Decision::Split(versions) if is_final => {
                return self.record_undecided(Kind::Split, &ballots, &versions).await;
            }
            Decision::Split(_) => {}
            Decision::Stands(winner) => {
                let judgements = ballots.iter().map(|ballot| self.panel.compare(ballots[winner], *ballot));
                let judgements = judgements.collect::<Result<Vec<_>>>()?;
                if is_final || judgements.iter().all(|judgement| judgement.findings.is_empty()) {
                    return self.record(&ballots, winner, judgements.into_iter().map(Ruling::Final).collect()).await;
                }
            }
        }
        later.push(merge, readers, &Vec::from_iter(0..ballots.len()), ballots.len())
    }

    async fn looked_up(&mut self, candidate: &Candidate, groups: &[Option<&Group>], look: Look) -> Result<()> {
        // A node's failure has ended the attempt before this.
        let ballots: Vec<_> = self.sides.iter().copied().zip(groups.iter().flatten().copied()).collect();
        if candidate.doubt.scanned_rows.is_none() {
            let most = ballots.iter().map(|(_, rows)| rows.count()).max().unwrap_or(0);
            self.lanes
                .iter_mut()
                .zip(&ballots)
                .for_each(|(findings, (_, rows))| findings.count_rows(most, rows.count()));
        }
        match self.panel.settle(&candidate.doubt, &ballots, look.wait.is_some())? {
            Count::Decided(winner, rulings) => self.record(&ballots, winner, rulings).await,
            Count::Split(versions) => self.record_undecided(Kind::Split, &ballots, &versions).await,
            Count::Unsettled => self.record_undecided(Kind::Unsettled, &ballots, &[]).await,
            Count::Wait => look.again(self.undecided(), candidate, 0, &ballots, ballots.len()).await,
            Count::CaughtUp => Ok(()),
        }
    }
}
