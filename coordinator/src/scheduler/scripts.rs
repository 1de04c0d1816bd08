//! Runs the scenarios in `scripts/`. A line is an event, and the indented lines under it are the commands that
//! the scheduler answers with. `ROWCALL_RECORD=1` writes those anew, for review.

use std::fmt::Write;
use std::fs;

use super::*;

struct Stage {
    scheduler: Scheduler,
    now: Instant,
    /// The workers that send heartbeats.
    beating: Vec<WorkerId>,
}

impl Stage {
    fn play(&mut self, line: &str) -> Vec<Command> {
        let words: Vec<_> = line.split_whitespace().collect();
        let number = |place: usize| words[place].parse::<u64>().unwrap();
        let named = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let list = |name: &str| named(name).unwrap().split(',');
        let scheduler = &mut self.scheduler;
        match words[0] {
            "submit" => {
                let connections = list("databases").map(|database| (database.to_owned(), 1)).collect();
                let most_slots = named("slots").map_or(u32::MAX, |slots| slots.parse().unwrap());
                scheduler.add_job(
                    number(1) as JobKey,
                    Demand { connections, cap: named("cap").unwrap().parse().unwrap(), most_slots },
                );
            }
            "planned" => {
                let (job, targets) =
                    (number(1) as JobKey, || list("targets").map(|side| side.parse().unwrap()).collect());
                list("shards").for_each(|shard| {
                    scheduler.add_work(
                        job,
                        Work::new(shard.parse().unwrap(), job, targets()).joint(words.contains(&"joint")),
                    )
                });
                scheduler.planning_ended(job);
            }
            "join" => {
                self.beating.push(number(1));
                scheduler.worker_joined(number(1), named("slots").unwrap().parse().unwrap(), self.now);
            }
            "end" => {
                let error_of = |side: Lane| {
                    named(&side.to_string())
                        .map(|code| serde_json::from_value::<Code>(code.into()).unwrap().error(code))
                };
                scheduler.attempt_ended(named("worker").unwrap().parse().unwrap(), number(1), error_of, self.now);
            }
            "closed" => scheduler.slot_closed(named("worker").unwrap().parse().unwrap(), number(1)),
            "leave" => scheduler.worker_left(number(1), self.now),
            "freeze" => self.beating.retain(|worker| *worker != number(1)),
            "drain" => scheduler.drain(number(1)),
            "cancel" => scheduler.cancel(number(1) as JobKey),
            "pause" => scheduler.wind_down(number(1) as JobKey),
            "stand-still" => self.now += Duration::from_secs(number(1)),
            "wait" => return (0..number(1)).flat_map(|_| self.second_passes()).collect(),
            other => panic!("no event {other}"),
        }
        self.scheduler.advance(self.now)
    }

    fn second_passes(&mut self) -> Vec<Command> {
        self.now += Duration::from_secs(1);
        self.beating.iter().for_each(|worker| self.scheduler.heard_from(*worker, self.now));
        self.scheduler.advance(self.now)
    }
}

fn describe(command: Command) -> String {
    match command {
        Command::StartPlanning(job) => format!("plan job {job}"),
        Command::StopPlanning(job) => format!("stop planning job {job}"),
        Command::OpenSlot { worker, slot, job } => format!("open slot {slot} on worker {worker} for job {job}"),
        Command::Run { slot, attempt, work, stalls, .. } => {
            format!("attempt {attempt} in slot {slot}: shard {}, targets {:?}, {stalls} stalls", work.shard, work.lanes)
        }
        Command::CloseSlot { slot, .. } => format!("close slot {slot}"),
        Command::Fail(_, Failure { shard, lane, error }) => format!("fail shard {shard}, target {lane}: {error}"),
        Command::Dismiss(worker) => format!("dismiss worker {worker}"),
        Command::End(job) => format!("end job {job}"),
    }
}

#[test]
fn every_scenario_plays_as_recorded() {
    let files: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/scheduler/scripts")).unwrap().collect();
    assert!(!files.is_empty());
    for path in files.into_iter().map(|file| file.unwrap().path()) {
        let recorded = fs::read_to_string(&path).unwrap();
        let mut stage = Stage { scheduler: Scheduler::default(), now: Instant::now(), beating: Vec::new() };
        let mut played = String::new();
        for line in recorded.lines().filter(|line| !line.starts_with(' ')) {
            writeln!(played, "{line}").unwrap();
            if !line.is_empty() && !line.starts_with('#') {
                stage.play(line).into_iter().for_each(|command| writeln!(played, "  {}", describe(command)).unwrap());
            }
        }
        if std::env::var_os("ROWCALL_RECORD").is_some() {
            fs::write(&path, &played).unwrap();
        } else {
            assert_eq!(played, recorded, "{}", path.display());
        }
    }
}
