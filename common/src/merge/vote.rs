//! Decides which version of one key's rows is right, where no side is the source.
//!
//! A version wins if more than half of the *configured* nodes hold it, so a node that was not read counts against
//! every version. Having no row is a version. Under a tolerance, agreement need not carry over from one pair of nodes
//! to the next, so a majority must agree among itself, and with no node outside it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;

use super::{Doubt, Group, Judge, Judgement, Ruling};
use crate::Result;
use crate::spec::Side;
use crate::value::{ColumnTolerances, Kind};

/// A node, and its rows of the key.
pub type Ballot<'a> = (Side, &'a Group);

pub struct Panel {
    nodes: usize,
    /// Nodes whose columns are of the same kinds share a number, and so their judges.
    shapes: BTreeMap<Side, usize>,
    judges: Vec<Vec<Judge>>,
}

/// Ballots are given by their places.
#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// This ballot's version has a majority, or nobody disputes it.
    Stands(usize),
    /// The ballots of each version.
    Split(Vec<Vec<usize>>),
}

/// What becomes of a key that may be in flight.
pub enum Count {
    /// The ballot that stands, and a ruling on each ballot against it, none of which is to wait.
    Decided(usize, Vec<Ruling>),
    Split(Vec<Vec<usize>>),
    /// No version has a majority now, but each node has held one that had.
    CaughtUp,
    Wait,
    /// No version has a majority, and some node's never held still.
    Unsettled,
}

impl Panel {
    pub fn new(
        nodes: usize,
        kinds: impl Iterator<Item = (Side, Vec<Kind>)>,
        tolerances: &[ColumnTolerances],
        zone: &TimeZone,
    ) -> Self {
        let (mut distinct, mut shapes) = (Vec::new(), BTreeMap::new());
        for (side, kinds) in kinds {
            let shape = distinct.iter().position(|known| *known == kinds).unwrap_or(distinct.len());
            distinct.extend((shape == distinct.len()).then_some(kinds));
            shapes.insert(side, shape);
        }
        let against_all = |own: &Vec<Kind>| distinct.iter().map(|it| Judge::new(own, it, tolerances, zone)).collect();
        Self { nodes, shapes, judges: distinct.iter().map(against_all).collect() }
    }

    pub fn judge(&self, source: Side, target: Side) -> &Judge {
        &self.judges[self.shapes[&source]][self.shapes[&target]]
    }

    pub fn compare(&self, (a, own): Ballot, (b, theirs): Ballot) -> Result<Judgement> {
        if self.shapes[&a] == self.shapes[&b] && own == theirs {
            return Ok(Judgement { matched: own.count(), ..Judgement::default() });
        }
        self.judge(a, b).judge(own, theirs)
    }

    fn agree(&self, a: Ballot, b: Ballot) -> Result<bool> {
        Ok(self.compare(a, b)?.findings.is_empty())
    }

    fn is_majority(&self, nodes: usize) -> bool {
        2 * nodes > self.nodes
    }

    /// The ballots that are exactly equal, the most first.
    fn versions(&self, ballots: &[Ballot]) -> Result<Vec<Vec<usize>>> {
        let mut versions: Vec<Vec<usize>> = Vec::new();
        'ballots: for (place, ballot) in ballots.iter().enumerate() {
            for version in &mut versions {
                let judgement = self.compare(ballots[version[0]], *ballot)?;
                if judgement.findings.is_empty() && judgement.tolerated == 0 {
                    version.push(place);
                    continue 'ballots;
                }
            }
            versions.push(vec![place]);
        }
        versions.sort_by_key(|version| std::cmp::Reverse(version.len()));
        Ok(versions)
    }

    /// Takes at least one ballot.
    pub fn vote(&self, ballots: &[Ballot]) -> Result<Decision> {
        let versions = self.versions(ballots)?;
        let mut allies: Vec<_> = (0..versions.len()).map(|own| BTreeSet::from([own])).collect();
        for own in 0..versions.len() {
            for other in 0..own {
                if self.agree(ballots[versions[other][0]], ballots[versions[own][0]])? {
                    allies[own].insert(other);
                    allies[other].insert(own);
                }
            }
        }
        let stands = |bloc: &BTreeSet<usize>| {
            let votes = bloc.iter().map(|version| versions[*version].len()).sum();
            (votes == ballots.len() || self.is_majority(votes)) && bloc.iter().all(|ally| allies[*ally] == *bloc)
        };
        Ok(match allies.iter().position(stands) {
            Some(version) => Decision::Stands(versions[version][0]),
            None => Decision::Split(versions),
        })
    }

    /// Rules on a fresh reading of every node. Without `may_wait` it is the last.
    pub fn settle(&self, doubt: &Doubt, ballots: &[Ballot], may_wait: bool) -> Result<Count> {
        let has_moved = ballots.iter().any(|(side, rows)| doubt.versions_of(*side).any(|earlier| earlier != *rows));
        let is_excused = |ballot: Ballot| Ok(has_moved && self.has_held_a_majority_version(doubt, ballots, ballot)?);
        let winner = match self.vote(ballots)? {
            Decision::Stands(winner) => winner,
            Decision::Split(versions) => {
                let excused = ballots.iter().map(|ballot| is_excused(*ballot)).collect::<Result<Vec<_>>>()?;
                return Ok(match excused.contains(&false) {
                    false => Count::CaughtUp,
                    true if may_wait => Count::Wait,
                    true if has_moved => Count::Unsettled,
                    true => Count::Split(versions),
                });
            }
        };
        let mut rulings = Vec::new();
        for &ballot in ballots {
            let judgement = self.compare(ballots[winner], ballot)?;
            rulings.push(if judgement.findings.is_empty() {
                Ruling::Final(judgement)
            } else if is_excused(ballot)? {
                Ruling::Final(Judgement::default())
            } else if may_wait {
                return Ok(Count::Wait);
            } else {
                doubt.rule(self.judge(ballots[winner].0, ballot.0), ballots[winner], ballot.1, false)?
            });
        }
        Ok(Count::Decided(winner, rulings))
    }

    /// Nodes that lag by different times may never show a majority at one moment, though each version reaches all.
    fn has_held_a_majority_version(&self, doubt: &Doubt, ballots: &[Ballot], node: Ballot) -> Result<bool> {
        let history = |(side, now)| doubt.versions_of(side).chain([now]).map(move |rows| (side, rows));
        for version in history(node) {
            let mut holders = 0;
            for other in ballots {
                let mut agreements = history(*other).map(|held| self.agree(version, held));
                holders += usize::from(agreements.find(|it| *it != Ok(false)).transpose()?.is_some());
            }
            if self.is_majority(holders) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{Tolerances, Value};

    fn panel(nodes: usize, tolerate: &[&str]) -> Panel {
        let rules: Vec<_> = tolerate.iter().map(|rule| (*rule).to_owned()).collect();
        let tolerances = [Tolerances::parse(&rules).unwrap().for_column("value")];
        Panel::new(nodes, (0..nodes).map(|side| (side, vec![Kind::Float])), &tolerances, &TimeZone::UTC)
    }

    fn group(value: Option<f64>) -> Group {
        let (mut group, mut row) = (Group::default(), Vec::new());
        if let Some(value) = value {
            Value::Float(value).encode(&mut row);
            group.push(&row, 1).unwrap();
        }
        group
    }

    fn vote(panel: &Panel, values: &[Option<f64>]) -> Decision {
        let groups: Vec<_> = values.iter().copied().map(group).collect();
        panel.vote(&Vec::from_iter(groups.iter().enumerate())).unwrap()
    }

    /// Each look has one value for each node. The last is ruled on.
    fn settle(looks: &[&[f64]], may_wait: bool) -> String {
        let (mut doubt, (last, earlier)) = (Doubt::default(), looks.split_last().unwrap());
        for (side, value) in earlier.iter().flat_map(|look| look.iter().enumerate()) {
            doubt.add_version(side, &group(Some(*value)));
        }
        let groups: Vec<_> = last.iter().map(|value| group(Some(*value))).collect();
        match panel(last.len(), &[]).settle(&doubt, &Vec::from_iter(groups.iter().enumerate()), may_wait).unwrap() {
            Count::Decided(_, rulings) => (rulings.iter())
                .map(|ruling| match ruling {
                    Ruling::Final(judgement) if judgement.findings.is_empty() => '=',
                    Ruling::Final(_) => 'x',
                    _ => '?',
                })
                .collect(),
            Count::Split(_) => "split".into(),
            Count::CaughtUp => "caught up".into(),
            Count::Wait => "wait".into(),
            Count::Unsettled => "unsettled".into(),
        }
    }

    #[test]
    fn the_winner_is_that_of_a_plain_count() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5_000 {
            let nodes = random.usize(2..10);
            let values: Vec<_> = (0..random.usize(1..=nodes))
                .map(|_| [None, Some(1.0), Some(1.0), Some(2.0)][random.usize(..4)])
                .collect();
            let votes = |value: &Option<f64>| values.iter().filter(|other| *other == value).count();
            let plain = values.iter().find(|value| votes(value) * 2 > nodes || votes(value) == values.len());
            match vote(&panel(nodes, &[]), &values) {
                Decision::Stands(place) => assert_eq!(Some(&values[place]), plain, "{values:?} of {nodes}"),
                Decision::Split(_) => assert_eq!(plain, None, "{values:?} of {nodes}"),
            }
        }
    }

    #[test]
    fn a_chain_of_tolerated_steps_is_split() {
        let panel = panel(3, &["float=0.01"]);
        assert_eq!(vote(&panel, &[Some(100.0), Some(100.4), Some(100.8)]), Decision::Stands(0));
        assert_eq!(vote(&panel, &[Some(120.0), Some(100.0), Some(100.8)]), Decision::Stands(1));
        assert!(matches!(vote(&panel, &[Some(100.0), Some(100.8), Some(101.6)]), Decision::Split(_)));
    }

    #[test]
    fn a_lagging_node_is_excused_and_a_wrong_one_is_not() {
        assert_eq!(settle(&[&[2.0, 2.0, 1.0]], true), "wait");
        assert_eq!(settle(&[&[2.0, 2.0, 1.0], &[2.0, 2.0, 1.0]], false), "==x");
        assert_eq!(settle(&[&[2.0, 2.0, 1.0], &[3.0, 3.0, 2.0]], true), "===");
        assert_eq!(settle(&[&[2.0, 2.0, 9.0], &[3.0, 3.0, 9.0]], false), "==?");
        assert_eq!(settle(&[&[3.0, 2.0, 1.0], &[4.0, 3.0, 2.0]], true), "caught up");
        assert_eq!(settle(&[&[3.0, 2.0, 1.0], &[3.0, 2.0, 1.0]], false), "split");
        assert_eq!(settle(&[&[3.0, 2.0, 1.0], &[4.0, 2.0, 1.0]], false), "unsettled");
    }
}
