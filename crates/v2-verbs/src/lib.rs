//! The verbs that ac-agent took over from version 2, apart from those on repositories and jobs.
//!
//! `docs/legacy-verbs.md` and `docs/scans.md` describe them. One background task,
//! [`ClaudeDesktop::watch`], looks now and then for Claude Desktop.

mod chromium;
mod claude;
mod desktop;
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
