//! What the local commands and the console's client share: printing, showing a job's events, and
//! a few groups of flags.

pub mod access;
pub mod answer;
pub mod inputs;
pub mod job_summary;
pub mod json_lines;
pub mod limits;
pub mod output;
pub mod reports;
mod stamps;
pub mod viewer;
