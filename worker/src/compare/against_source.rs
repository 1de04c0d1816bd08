//! The source is right, and each target is ruled on alone.

use async_trait::async_trait;
use rowcall_common::Result;
use rowcall_common::merge::{Group, Judge, Merge, Ruling};
use rowcall_common::spec::SOURCE;

use super::Referee;
use super::settle::{Candidate, Candidates, Look};
use crate::findings::Findings;
use crate::reader::Reader;
use crate::slot::Attempt;

/// Both have one for each input after the source.
pub(super) struct AgainstSource<'a> {
    judges: Vec<Judge>,
    targets: Vec<Findings<'a>>,
}

impl<'a> AgainstSource<'a> {
    pub(super) fn new(attempt: &Attempt<'a>, readers: &[Reader]) -> Result<Self> {
        let sides = readers[1..].iter().map(|target| target.side);
        Ok(Self {
            judges: sides.clone().map(|side| attempt.plan.judge(SOURCE, side)).collect::<Result<_>>()?,
            targets: sides.map(|side| Findings::new(attempt, side)).collect(),
        })
    }
}

#[async_trait]
impl<'a> Referee<'a> for AgainstSource<'a> {
    fn lanes(&mut self) -> &mut [Findings<'a>] {
        &mut self.targets
    }

    async fn scanned(
        &mut self,
        merge: &Merge<'_>,
        readers: &mut [Reader<'a>],
        later: &mut Candidates<'a>,
    ) -> Result<()> {
        let source = merge.group(0);
        let mut inputs = vec![0];
        for (input, (judge, findings)) in (1..).zip(self.judges.iter().zip(&mut self.targets)) {
            if readers[input].error.is_some() {
                continue;
            }
            let target = merge.group(input);
            let judgement = judge.judge(source, target)?;
            if judgement.findings.is_empty() || later.scan_is_final(&[(SOURCE, source), (findings.lane, target)]) {
                findings.record(judge, source.count(), (SOURCE, source), target, Ruling::Final(judgement)).await?;
            } else {
                inputs.push(input);
            }
        }
        if inputs.len() == 1 { Ok(()) } else { later.push(merge, readers, &inputs, 1) }
    }

    async fn looked_up(&mut self, candidate: &Candidate, groups: &[Option<&Group>], look: Look) -> Result<()> {
        for &input in &candidate.inputs[1..] {
            let (Some(source), Some(target)) = (groups[0], groups[input]) else { continue };
            let (judge, findings) = (&self.judges[input - 1], &mut self.targets[input - 1]);
            let scanned = candidate.doubt.scanned_rows.unwrap_or_else(|| {
                findings.count_rows(source.count(), target.count());
                source.count()
            });
            match candidate.doubt.rule(judge, (SOURCE, source), target, look.wait.is_some())? {
                Ruling::Wait => {
                    let ballots = [(SOURCE, source), (findings.lane, target)];
                    look.again(findings, candidate, scanned, &ballots, 1).await?;
                }
                ruling => findings.record(judge, scanned, (SOURCE, source), target, ruling).await?,
            }
        }
        Ok(())
    }
}
