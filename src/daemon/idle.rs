//! Gives memory back when the agent has had nothing to do for a while.

use std::time::Duration;

use crate::{doors::link::Link, journal::audit::Audit, os};

/// Most of the code that starts the agent never runs again.
const AFTER_START: Duration = Duration::from_secs(1);
/// Longer than a person or a script pauses between commands, since the next pays to map its code again.
const AFTER_WORK: Duration = Duration::from_secs(10);

/// Never ends, and sets no timer while the agent rests.
pub async fn when_quiet(link: Link) {
    // All work leaves an entry in the audit log, and all dialling a change in the link's status.
    let (mut entries, mut status) = (Audit::tally(), link.subscribe());
    let mut quiet = Some(AFTER_START);
    loop {
        tokio::select! {
            _ = entries.changed() => {}
            _ = status.changed() => {}
            // The kernel maps 64 KiB around each page that is run, so a heartbeat brings back megabytes.
            () = link.heartbeat(), if quiet.is_none() => {
                os::process::shed_memory();
                continue;
            }
            () = tokio::time::sleep(quiet.unwrap_or_default()), if quiet.is_some() => {
                quiet = None;
                os::process::shed_memory();
                continue;
            }
        }
        quiet = quiet.or(Some(AFTER_WORK));
    }
}
