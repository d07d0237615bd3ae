//! The verbs kept from version 2: `exec.claude`, `exec.gh`, `desktop.open`, `preflight.run`,
//! `publish.mirror` and the scans. `docs/legacy-verbs.md` and `docs/scans.md` describe them.
//!
//! There is one background task: [`ClaudeDesktop::watch`] periodically checks for Claude Desktop.

mod chromium;
mod claude;
mod desktop;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gh;
mod preflight;
pub mod publish;
mod scan;
mod version_managers;

use ac_verb::Verb;
pub use claude::legacy_view;
pub use desktop::ClaudeDesktop;

pub fn verbs() -> Vec<Verb> {
    let families = [
        claude::verbs(),
        desktop::verbs(),
        gh::verbs(),
        preflight::verbs(),
        publish::verbs(),
        scan::verbs(),
    ];
    families.into_iter().flatten().collect()
}
