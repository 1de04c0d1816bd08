//! Feeds a parser damaged copies of valid samples, and random bytes. It fails at a panic, at a hang, and at memory out
//! of proportion to the input. It does not see coverage: an input that the parser accepts is damaged further.
//!
//! A test tries the same few inputs each time, unless `ROWCALL_FUZZ_SECONDS` or `ROWCALL_FUZZ_SEED` is set.
//! `scripts/fuzz` runs the tests that have `fuzz` in their path.

mod mutate;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use fastrand::Rng;

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_KEPT: usize = 2000;
const LONGEST_KEPT: usize = 2048;

pub struct Fuzzer {
    samples: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
    quick_inputs: usize,
    /// An input may take the first, and the second for each of its bytes.
    memory: (usize, usize),
}

pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// The place of the sample that it comes from.
    pub sample: usize,
    /// For a test's other choices.
    pub rng: &'a mut Rng,
}

impl Input<'_> {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes).into_owned()
    }

    pub fn pick<'t, T>(&mut self, items: &'t [T]) -> &'t T {
        &items[self.rng.usize(..items.len())]
    }
}

impl Fuzzer {
    pub fn new(samples: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let samples = samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect();
        Self { samples, words: Vec::new(), quick_inputs: 5000, memory: (1 << 20, 256) }
    }

    /// Words of the format that the samples lack, with blanks between them.
    pub fn words(self, words: &str) -> Self {
        Self { words: words.split(' ').map(Into::into).collect(), ..self }
    }

    pub fn quick_inputs(self, quick_inputs: usize) -> Self {
        Self { quick_inputs, ..self }
    }

    pub fn memory(self, fixed: usize, for_each_byte: usize) -> Self {
        Self { memory: (fixed, for_each_byte), ..self }
    }

    /// `accepts` says whether the parser took the input, as it must every sample.
    pub fn run(self, accepts: impl FnMut(Input) -> bool) {
        let (current, (finished, watched)) = (&Mutex::default(), mpsc::channel());
        thread::scope(|scope| {
            scope.spawn(move || abort_at_a_hang(current, &watched));
            let _until_the_end = finished;
            self.feed(current, accepts);
        });
    }

    fn feed(&self, current: &Mutex<Current>, mut accepts: impl FnMut(Input) -> bool) {
        let (seed, time) = (setting("ROWCALL_FUZZ_SEED").unwrap_or(1), setting("ROWCALL_FUZZ_SECONDS"));
        let mut rng = Rng::with_seed(seed);
        let mut attempt = |sample, bytes: &[u8], rng: &mut Rng| {
            let label = {
                let mut current = current.lock().unwrap();
                *current = Current { number: current.number + 1, bytes: bytes.to_vec() };
                |what| format!("{what}, with seed {seed} and {}", quote(bytes))
            };
            let mut outcome = None;
            let used = allocation_counter::measure(|| {
                outcome = catch_unwind(AssertUnwindSafe(|| accepts(Input { bytes, sample, rng }))).ok();
            });
            let accepted = outcome.unwrap_or_else(|| panic!("{}", label("a panic".into())));
            let allowed = (self.memory.0 + self.memory.1 * bytes.len()) as u64;
            assert!(used.bytes_max <= allowed, "{}", label(format!("{} bytes of memory", used.bytes_max)));
            accepted
        };

        let mut kept: Vec<_> = self.samples.iter().cloned().enumerate().collect();
        for (sample, bytes) in &kept {
            assert!(attempt(*sample, bytes, &mut rng), "a sample was refused: {}", quote(bytes));
        }
        let longest = if time.is_some() { 64 << 10 } else { 2 << 10 };
        let (started, mut tried, mut accepted) = (Instant::now(), 0, 0);
        while time.map_or(tried < self.quick_inputs, |seconds| started.elapsed().as_secs() < seconds) {
            let among = if rng.bool() { self.samples.len() } else { kept.len() };
            let (sample, mut bytes) = kept[rng.usize(..among)].clone();
            mutate::damage(&mut bytes, &self.samples, &self.words, longest, &mut rng);
            tried += 1;
            if !attempt(sample, &bytes, &mut rng) {
                continue;
            }
            accepted += 1;
            if bytes.len() <= LONGEST_KEPT {
                if kept.len() == self.samples.len() + MOST_KEPT {
                    kept.swap_remove(rng.usize(self.samples.len()..kept.len()));
                }
                kept.push((sample, bytes));
            }
        }
        println!("{tried} inputs, {accepted} accepted");
    }
}

#[derive(Default)]
struct Current {
    number: u64,
    bytes: Vec<u8>,
}

/// A thread cannot be stopped, so the whole process is.
fn abort_at_a_hang(current: &Mutex<Current>, finished: &Receiver<()>) {
    let mut last = 0;
    while finished.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
        let current = current.lock().unwrap();
        if std::mem::replace(&mut last, current.number) == current.number {
            // The test harness would keep back what `eprintln!` writes.
            let _ = writeln!(std::io::stderr(), "a hang, with {}", quote(&current.bytes));
            std::process::abort();
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn quote(bytes: &[u8]) -> String {
    format!("{} bytes that start b\"{}\"", bytes.len(), bytes[..bytes.len().min(1000)].escape_ascii())
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    #[should_panic(expected = "a panic, with seed")]
    fn a_trusted_index_is_found() {
        Fuzzer::new([[1, 7]]).run(|Input { bytes, .. }| bytes.first().is_some_and(|at| bytes[usize::from(*at)] == 7));
    }

    #[test]
    #[should_panic(expected = "bytes of memory")]
    fn a_trusted_length_is_found() {
        let reserve = |length: &u8| black_box(Vec::<u8>::with_capacity(usize::from(*length) << 16)).is_empty();
        Fuzzer::new([[1]]).run(|input| input.bytes.first().is_some_and(reserve));
    }
}
