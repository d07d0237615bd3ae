//! What is done when a confined program has ended, and what its job's caller is told.

use ac_journal::Outcome;
use ac_protocol::{
    ErrorCode, Fault,
    job::{self, HostAccess, Status},
};

use crate::{job::Job, process::Process};

const MAX_PATH_CHARS: usize = 300;

/// What the sandbox has seen of all of a job's programs.
#[derive(Default)]
pub struct Findings {
    hosts: Vec<HostAccess>,
    auto_run_files: Vec<String>,
}

impl Findings {
    pub fn with_files(auto_run_files: Vec<String>) -> Self {
        Self { hosts: Vec::new(), auto_run_files }
    }
}

impl Job<'_> {
    /// Finishes a program's session, once its processes have ended, and corrects its outcome.
    pub async fn finish_session(
        &mut self,
        process: &mut Process,
        argv: &[String],
        outcome: Outcome,
    ) -> Outcome {
        let Some(session) = process.session.take() else { return outcome };
        let tails = [&process.stderr.tail, &process.stdout.tail];
        let tails = tails.map(|it| it.as_deref().unwrap_or_default()).join(&b'\n');
        let tails = String::from_utf8_lossy(&tails);
        // Masked first, or a path that is cut from a line could hold half a secret.
        let output = match ac_sandbox::may_show_denial(&tails) {
            true => self.output.mask_quietly(&tails),
            false => String::new(),
        };
        let folder = self.folder.temporary();
        let is_quick = session.is_quick_to_finish() && self.launch.session.is_none();
        let finish = move || {
            let mut summary = session.finish(&output);
            summary.notices.extend(ac_runtimes::save_sessions(&folder));
            summary
        };
        // Starting a thread would take longer.
        let summary = if is_quick { finish() } else { ac_os::blocking(finish).await };
        for notice in summary.notices.iter().chain(&summary.git_error) {
            self.output.notify(&notice.replace(char::is_control, " "));
        }
        for mut access in summary.hosts {
            access.host = self.output.mask(&access.host);
            add(&mut self.findings.hosts, access);
        }
        for path in summary.auto_run_files {
            let path = format!("{:.MAX_PATH_CHARS$}", self.output.mask(&path));
            add(&mut self.findings.auto_run_files, path);
        }
        match (summary.start_error, summary.git_error) {
            (Some(error), _) => self.start_failure(argv, &error),
            (_, Some(error)) if outcome.status == Status::Done => {
                let fault = Fault::new(ErrorCode::Failed, self.output.mask(&error));
                Outcome::new(Status::Failed, Some(fault))
            }
            _ => outcome,
        }
    }

    /// Adds the findings to the job's outcome, and says so if some do not fit.
    pub fn record_findings(&mut self, outcome: &mut Outcome) {
        let Findings { mut hosts, mut auto_run_files } = std::mem::take(&mut self.findings);
        hosts.sort_by_key(|access| access.allowed);
        for (count, limit, what) in [
            (hosts.len(), job::Job::MAX_HOSTS, "hosts that it tried"),
            (
                auto_run_files.len(),
                job::Job::MAX_AUTO_RUN_FILES,
                "changed files that tools run by themselves",
            ),
        ] {
            if count > limit {
                self.output
                    .notify(&format!("the job's record lists {limit} of at least {count} {what}"));
            }
        }
        hosts.truncate(job::Job::MAX_HOSTS);
        auto_run_files.truncate(job::Job::MAX_AUTO_RUN_FILES);
        (outcome.hosts, outcome.auto_run_files) = (hosts, auto_run_files);
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
