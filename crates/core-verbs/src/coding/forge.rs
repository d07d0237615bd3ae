//! Opens the pull request of a pushed branch with `gh`, or finds the page where a person can.

use std::{fs, path::Path};

use ac_git::{Address, publish::PushedBranch};
use ac_os::environment;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{gh, programs::GH};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_LINK_BYTES: usize = 2000;
/// What a branch's name cannot hold as it is in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub struct PullRequest<'a> {
    pub branch: &'a str,
    pub pushed: &'a PushedBranch,
    /// What the server has offered for this branch.
    pub link: Option<&'a str>,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Opened {
    Created(String),
    Existing(String),
    ByHand { url: String, note: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Forge {
    GitHub,
    GitLab,
    /// Forgejo too.
    Gitea,
}

pub async fn open(request: &PullRequest<'_>) -> Result<Opened, Fault> {
    let program = GH.locate().ok();
    // Outside the checkout, gh runs no git there, and so none of what a job has named in its settings.
    let scratch = tempfile::tempdir().map_err(gh::cannot_start)?;
    let mut forge = None;
    if let Some([_, target]) = &request.pushed.addresses {
        let gh_host = environment::variable("GH_HOST").unwrap_or_default();
        forge = Forge::of(&target.host, request.link, &gh_host.to_string_lossy());
        if let (None, Some(program)) = (forge, &program) {
            let mut command = gh::command(program, scratch.path());
            command.args(["config", "get", "--host", &target.host, "user"]);
            let ran = gh::finish(command, gh::PLAIN).await?;
            let is_signed_in = ran.status.success() && !ran.stdout.text().trim().is_empty();
            forge = is_signed_in.then_some(Forge::GitHub);
        }
    }
    match program {
        // For a remote that names no server, gh may have a repository in `GH_REPO`.
        Some(program) if forge == Some(Forge::GitHub) || request.pushed.addresses.is_none() => {
            request.create(&program, scratch.path()).await
        }
        _ => Ok(request.page(forge)),
    }
}

/// Finds the link to a merge request among the lines that a server printed for a push.
pub fn link_in(output: &str) -> Option<String> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("remote:"));
    let is_it = |word: &&str| {
        let path = ["https://", "http://"].iter().find_map(|scheme| word.strip_prefix(scheme));
        let marks = ["/merge_requests/", "/pull/", "/pulls/", "/compare/", "/pull-requests"];
        path.is_some_and(|path| marks.iter().any(|mark| path.contains(mark)))
            && word.len() <= MAX_LINK_BYTES
            && !word.contains(char::is_control)
    };
    lines.flat_map(str::split_whitespace).find(is_it).map(Into::into)
}

impl Forge {
    fn of(host: &str, link: Option<&str>, gh_host: &str) -> Option<Self> {
        let link_has = |mark| link.is_some_and(|link| link.contains(mark));
        if host == "github.com" || host.ends_with(".ghe.com") || host.eq_ignore_ascii_case(gh_host)
        {
            Some(Self::GitHub)
        } else if link_has("/merge_requests/") {
            Some(Self::GitLab)
        } else if link_has("/pull/new/") {
            Some(Self::GitHub)
        } else if link_has("/pull-requests") {
            None
        } else if link_has("/pulls/") || link_has("/compare/") {
            Some(Self::Gitea)
        } else if host.contains("gitlab") {
            Some(Self::GitLab)
        } else {
            ["gitea", "forgejo", "codeberg"]
                .iter()
                .any(|it| host.contains(it))
                .then_some(Self::Gitea)
        }
    }
}

impl PullRequest<'_> {
    async fn create(&self, program: &Path, scratch: &Path) -> Result<Opened, Fault> {
        fs::write(scratch.join("body.md"), self.body).map_err(gh::cannot_start)?;
        let mut command = gh::command(program, scratch);
        let title = format!("--title={}", self.title);
        command.args(["pr", "create", "--head", &self.head(), &title, "--body-file", "body.md"]);
        command.arg(format!("--base={}", self.pushed.base));
        let target = self.pushed.addresses.as_ref().map(|[_, target]| target);
        command.args(target.map(|it| format!("--repo={}/{}", it.host, it.path)));
        command.args(self.is_draft.then_some("--draft"));
        let ran = gh::finish(command, gh::PLAIN).await?;
        let stderr = ran.stderr.text();
        if ran.status.success() {
            return Ok(Opened::Created(ran.stdout.text().trim().into()));
        } else if let Some((_, url)) = stderr.split_once("already exists:") {
            return Ok(Opened::Existing(url.trim().into()));
        } else if target.is_none() && stderr.contains("not a git repository") {
            return Ok(self.page(None));
        }
        let branch = self.branch;
        let mut message =
            format!("{branch} is pushed, but gh opened no pull request: {:.1000}", stderr.trim());
        if let Some(url) = self.new_page(Forge::GitHub) {
            message += &format!("; you can open one at {url}");
        }
        Err(Fault::new(ErrorCode::Failed, message).with("branch", branch))
    }

    /// The best page to send a person to.
    fn page(&self, forge: Option<Forge>) -> Opened {
        let is_number = |word: &str| word.parse::<u64>().is_ok();
        let is_existing = |link: &&str| {
            let mut words = link.split(['?', '#']).next().unwrap_or(link).rsplit('/');
            words.next().is_some_and(is_number)
                && words.next().is_some_and(|it| it.starts_with("pull") || it == "merge_requests")
        };
        if let Some(link) = self.link.filter(is_existing) {
            return Opened::Existing(link.into());
        }
        let page = forge.and_then(|it| self.new_page(it)).or(self.link.map(Into::into));
        let (url, advice) = match (page, &self.pushed.addresses) {
            (Some(url), _) if forge == Some(Forge::GitHub) => {
                (url, "gh is not installed on the machine, so open its pull request at this link")
            }
            (Some(url), _) => (url, "open its merge request at this link, unless it has one"),
            (None, Some([head, _])) => (
                format!("{}/{}", head.web_root, head.path),
                "the server gave no link for a merge request, so this is the repository's likely page",
            ),
            (None, None) => (String::new(), "its remote is a folder, which has no pull requests"),
        };
        Opened::ByHand { url, note: format!("{} is pushed; {advice}", self.branch) }
    }

    /// The page that opens a pull request from the branch into its base.
    fn new_page(&self, forge: Forge) -> Option<String> {
        let [head, target] = self.pushed.addresses.as_ref()?;
        // The server knows its own scheme, port and folder, which a URL for SSH does not have.
        let root_of = |address: &Address| {
            let link = self.link?;
            let path = format!("/{}/", address.path.to_ascii_lowercase());
            link.get(..link.to_ascii_lowercase().find(&path)?)
        };
        let root = match root_of(target).or(root_of(head)) {
            Some(root) => root,
            None if self.link.is_some() => return None,
            None => &target.web_root,
        };
        let [base, branch] =
            [&*self.pushed.base, self.branch].map(|it| utf8_percent_encode(it, ESCAPED));
        let fork = if head.is_same_repository(target) {
            String::new()
        } else {
            format!("{}:", head.owner())
        };
        let compare = format!("{root}/{}/compare/{base}...{fork}{branch}", target.path);
        Some(match forge {
            Forge::GitHub => compare + "?expand=1",
            Forge::Gitea => compare,
            Forge::GitLab => format!(
                "{root}/{}/-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}\
                 &merge_request%5Btarget_branch%5D={base}",
                head.path
            ),
        })
    }

    /// The branch as the repository to merge into knows it.
    fn head(&self) -> String {
        match &self.pushed.addresses {
            Some([head, target]) if !head.is_same_repository(target) => {
                format!("{}:{}", head.owner(), self.branch)
            }
            _ => self.branch.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The page for `ac/j`, pushed to the first URL, to merge into `v#1` at the last.
    fn page(urls: &str, printed: &str) -> Opened {
        let mut urls = urls.split(' ').filter_map(Address::parse);
        let addresses = urls.next().map(|head| [head.clone(), urls.next().unwrap_or(head)]);
        let link = link_in(&format!("To https://host/pull/x\nremote:\nremote:   {printed}  \n"));
        let link = link.as_deref();
        let forge = addresses.as_ref().and_then(|[_, it]| Forge::of(&it.host, link, ""));
        let pushed = &PushedBranch { base: "v#1".into(), addresses, ..Default::default() };
        PullRequest { branch: "ac/j", pushed, link, title: "", body: "", is_draft: false }
            .page(forge)
    }

    #[test]
    fn the_page_has_both_branches_wherever_the_forge_is_known() {
        let gitlab = "-/merge_requests/new?merge_request%5Bsource_branch%5D=ac/j&merge_request%5Btarget_branch%5D=v%231";
        for (urls, printed, expected) in [
            ("git@gitlab.com:g/s/r.git", "", &*format!("https://gitlab.com/g/s/r/{gitlab}")),
            (
                "ssh://git@ssh.corp.test:22/g/r",
                "http://web:81/git/g/r/-/merge_requests/new?x",
                &format!("http://web:81/git/g/r/{gitlab}"),
            ),
            ("git@codeberg.org:o/r", "", "https://codeberg.org/o/r/compare/v%231...ac/j"),
            (
                "git@git.test:me/r git@git.test:O/r",
                "http://git.test:3000/o/r/pulls/new/me:ac/j",
                "http://git.test:3000/O/r/compare/v%231...me:ac/j",
            ),
            ("https://github.com/o/r", "", "https://github.com/o/r/compare/v%231...ac/j?expand=1"),
            (
                "git@bitbucket.org:o/r",
                "https://bitbucket.org/o/r/pull-requests/new?source=ac/j",
                "https://bitbucket.org/o/r/pull-requests/new?source=ac/j",
            ),
            ("git@git.test:o/r", "https://git.test/news", "https://git.test/o/r"),
            ("/srv/r.git", "", ""),
        ] {
            let Opened::ByHand { url, .. } = page(urls, printed) else { panic!("{urls}") };
            assert_eq!(url, expected);
        }
    }

    #[test]
    fn a_request_that_the_server_names_exists_already() {
        for link in ["https://git.test/o/r/-/merge_requests/12", "https://git.test/o/r/pulls/3"] {
            assert_eq!(page("git@git.test:o/r", link), Opened::Existing(link.into()));
        }
    }
}
