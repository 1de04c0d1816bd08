//! Everything that a command prints or writes.

pub mod databases;
mod difference;
pub mod export;
pub mod jobs;
pub mod preview;
pub mod progress;
pub mod schedules;
pub mod summary;
pub mod terminal;
pub mod text;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}
