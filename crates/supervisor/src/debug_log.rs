//! The supervisor's own log, which exists only if `AC_AGENT_LOG` asks for `debug` events.
//!
//! It is a file of its own, since the first lines of stderr are quoted when a supervisor fails.

use std::fs::File;

use ac_journal::JobFolder;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

const TARGET: &str = env!("CARGO_CRATE_NAME");

/// Starts the log if the variable, which is inherited from the daemon, enables it.
pub fn start(folder: &JobFolder) {
    let Ok(filter) = std::env::var("AC_AGENT_LOG") else { return };
    if !filter.trim().parse().is_ok_and(|it: Targets| it.would_enable(TARGET, &Level::DEBUG)) {
        return;
    }
    let path = folder.supervisor_debug_log();
    let Ok(file) = File::options().create(true).append(true).open(path) else { return };
    // Nothing masks this file, so it takes only this crate's events. They quote no job's text.
    let own_events = Targets::new().with_target(TARGET, Level::DEBUG);
    let format = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(file);
    let _ = format.finish().with(own_events).try_init();
}
