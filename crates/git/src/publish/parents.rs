//! Decides what a job's commit builds on, so that its push is a fast-forward.

use ac_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// A commit that the agent has pushed, or was about to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pushed {
    pub commit: String,
    /// The commit that its job ended at.
    pub head: String,
    pub job_ended_at: Timestamp,
    /// When the worktree was moved to it. It is not, if a later job has committed there.
    pub adopted_at: Option<Timestamp>,
}

/// The tip of the job's branch on the remote.
pub(super) struct RemoteTip<'a> {
    /// The job's commit descends from it.
    pub is_in_head: bool,
    /// It has all of the job's commits.
    pub has_head: bool,
    pub has_same_tree: bool,
    pub ours: Option<&'a Pushed>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Parents {
    Head,
    Remote,
    Both,
    /// The remote's commit is what the job showed.
    NothingNew,
    /// A later job has been pushed.
    Superseded,
    /// The job has rewritten what was pushed, or someone else has pushed more.
    Diverged,
}

pub(super) fn choose(remote: Option<RemoteTip<'_>>, ended_at: Timestamp) -> Parents {
    let Some(RemoteTip { is_in_head, has_head, has_same_tree, ours }) = remote else {
        return Parents::Head;
    };
    match ours {
        Some(it) if has_same_tree && (has_head || ended_at <= it.job_ended_at) => {
            Parents::NothingNew
        }
        Some(it) if ended_at < it.job_ended_at => Parents::Superseded,
        _ if is_in_head => Parents::Head,
        // The job never saw that commit, so it has not chosen to drop it.
        Some(it) if it.adopted_at.is_none_or(|adopted_at| ended_at < adopted_at) => {
            if has_head {
                Parents::Remote
            } else {
                Parents::Both
            }
        }
        _ => Parents::Diverged,
    }
}

#[cfg(test)]
mod tests {
    use super::{Parents::*, *};

    #[test]
    fn a_push_only_ever_adds_what_a_later_job_showed() {
        assert_eq!(choose(None, 0), Head);
        // The pushed job ended at 10.
        for (facts, adopted_at, ended_at, expected) in [
            ("ours same", Some(20), 10, NothingNew),
            ("ours same has_head", Some(20), 30, NothingNew),
            ("ours same in_head", Some(20), 30, Head),
            ("ours has_head", Some(20), 5, Superseded),
            ("ours in_head", Some(20), 30, Head),
            ("ours has_head", Some(20), 15, Remote),
            ("ours", None, 30, Both),
            ("ours", Some(20), 30, Diverged),
            ("ours same", Some(20), 30, Diverged),
            ("in_head", None, 30, Head),
            ("has_head", None, 30, Diverged),
        ] {
            let pushed =
                Pushed { commit: "c".into(), head: "h".into(), job_ended_at: 10, adopted_at };
            let has = |fact| facts.split(' ').any(|it| it == fact);
            let remote = RemoteTip {
                is_in_head: has("in_head"),
                has_head: has("has_head"),
                has_same_tree: has("same"),
                ours: has("ours").then_some(&pushed),
            };
            assert_eq!(choose(Some(remote), ended_at), expected, "{facts} at {ended_at}");
        }
    }
}
