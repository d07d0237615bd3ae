//! Makes the commits to push: those of changed submodules first, and then the worktree's own.

use std::path::PathBuf;

use super::{
    Publication, PublishError, Push, Pushed, Request,
    destination::Destination,
    objects::without,
    parents::{self, Parents, RemoteTip},
};
use crate::{Git, GitError, run::quoted, snapshot::RepositoryState, submodules::submodule_git_dir};

/// The worktree, or one of its submodules.
struct Repository<'a> {
    prefix: &'a str,
    state: &'a RepositoryState,
    head: &'a str,
    /// Its folder in the worktree.
    dir: PathBuf,
    /// The commit that it began at. A submodule that the job has added has none.
    start: Option<String>,
    /// Commits of it that others can clone already.
    published: Vec<String>,
}

impl<'a> Publication<'a> {
    /// Makes every commit and every check. It changes no branch, here or on a remote.
    pub async fn prepare(request: Request<'a>) -> Result<Self, PublishError> {
        if let Some(path) = request.snapshot.skipped.first() {
            return Err(PublishError::Refused(format!(
                "git cannot add the files in {path}, which is a repository with no commit or a \
                 submodule that is not checked out"
            )));
        }
        let mut publication = Self { request, pushes: Vec::new(), notes: Vec::new() };
        let git = request.checkout.with_credentials().await?;
        let mut destination = Destination::find(git, request.local_base).await?;
        let (target, push) = (&destination.remotes.target, &destination.remotes.push.name);
        if destination.base_remote != *target {
            let name = &target.name;
            let note = format!("git cannot read {name}, so the base is one of {push}'s branches");
            publication.notes.push(note);
        }
        publication.notes.extend(destination.choose_base(git, &request).await?);
        let mut top = publication.repository("", Some(request.tree.base.clone()), Vec::new())?;
        publication.import(&top, git).await?;
        publication.check(&top, git, &destination).await?;
        let listed = destination.unpublished(git, &[top.head.into()], &["--boundary"]).await?;
        top.published = listed.iter().filter_map(|it| Some(it.strip_prefix('-')?.into())).collect();
        if listed.is_empty() {
            top.published.push(top.head.into());
        }
        let links = publication.submodules(&top).await?;
        if publication.commit(&top, git, destination, &links).await? == request.tree.base {
            return Err(PublishError::Refused("the job has changed nothing".into()));
        }
        Ok(publication)
    }

    fn repository(
        &self,
        prefix: &'a str,
        start: Option<String>,
        published: Vec<String>,
    ) -> Result<Repository<'a>, PublishError> {
        let state = self.request.snapshot.repositories.get(prefix);
        let (state, head) =
            state.and_then(|state| Some((state, state.head.as_deref()?))).ok_or_else(|| {
                PublishError::Refused("the job has left its branch with no commit".into())
            })?;
        let dir = PathBuf::from(&self.request.tree.path).join(prefix);
        Ok(Repository { prefix, state, head, dir, start, published })
    }

    /// Prepares a repository's submodules. Returns those whose commit is not the one in its tree.
    async fn submodules(
        &mut self,
        parent: &Repository<'a>,
    ) -> Result<Vec<(String, String)>, PublishError> {
        let Request { snapshot, objects, .. } = self.request;
        let variables = [("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted(&objects.join("objects")))];
        let git = Git::new(&parent.dir, None).offline().with_variables(&variables);
        let mut links = Vec::new();
        for prefix in snapshot.repositories.keys() {
            let Some((_, path)) = snapshot.parent(prefix).filter(|it| it.0 == parent.prefix) else {
                continue;
            };
            let link_in = async |commit: &String| git.gitlink(commit, path).await.ok().flatten();
            let (mut start, mut published) = (None, Vec::new());
            if let Some(commit) = &parent.start {
                start = link_in(commit).await;
            }
            for commit in &parent.published {
                published.extend(link_in(commit).await);
            }
            if start.is_none() && published.is_empty() && !is_declared(git, parent, path).await {
                return Err(PublishError::Refused(format!(
                    "{prefix} is a repository of its own and no submodule, so a clone would lack its \
                     files; have the job remove {prefix}.git, or use `git submodule add`"
                )));
            }
            let is_there = submodule_git_dir(&parent.dir, path).is_some();
            let submodule = self.repository(prefix, start, published)?;
            let commit = Box::pin(self.submodule(submodule, is_there)).await?;
            if link_in(&parent.state.tree).await.as_ref() != Some(&commit) {
                links.push((path.into(), commit));
            }
        }
        Ok(links)
    }

    /// Returns a commit that has a submodule's files, and that others can clone after the pushes.
    async fn submodule(
        &mut self,
        mut submodule: Repository<'a>,
        is_there: bool,
    ) -> Result<String, PublishError> {
        let Repository { prefix, state, head, .. } = submodule;
        let mut is_published = submodule.published.iter().any(|commit| commit == head);
        if !is_there {
            let message =
                format!("the submodule {prefix} has been removed from the worktree since");
            let is_unchanged = is_published && state.is_clean;
            return if is_unchanged {
                Ok(head.into())
            } else {
                Err(PublishError::Refused(message))
            };
        }
        if !is_published {
            let git = Git::new(&submodule.dir, None);
            is_published = git.commits(&[head.into()], &["--not", "--remotes"]).await?.is_empty();
            submodule.published.extend(is_published.then(|| head.into()));
        }
        let links = self.submodules(&submodule).await?;
        if is_published && state.is_clean && links.is_empty() {
            return Ok(head.into());
        }
        let owners_dir = self.request.checkout.dir.join(prefix);
        if !self.is_owners(prefix).await {
            return Err(PublishError::Refused(format!(
                "the submodule {prefix} has changes that its remote lacks, and they can be pushed only \
                 once the machine's owner has checked it out at {}",
                owners_dir.display()
            )));
        }
        if Git::new(&owners_dir, None).has_doubtful_remote().await? {
            return Err(PublishError::Refused(format!(
                "a job may have added a remote's URL to {}; the machine's owner can check `git remote \
                 -v` there, and then run `git submodule absorbgitdirs` in the checkout",
                owners_dir.display()
            )));
        }
        let prepare = async {
            let git = self.request.checkout.at(&owners_dir).with_credentials().await?;
            let destination = Destination::find(git, None).await?;
            self.import(&submodule, git).await?;
            self.check(&submodule, git, &destination).await?;
            self.commit(&submodule, git, destination, &links).await
        };
        prepare.await.map_err(|error| match error {
            PublishError::Git(error) => in_submodule(prefix, error).into(),
            refusal => refusal,
        })
    }

    /// Whether the owner has set up a submodule, and each one above it.
    async fn is_owners(&self, mut prefix: &str) -> bool {
        let Request { checkout, snapshot, .. } = self.request;
        while let Some((parent, path)) = snapshot.parent(prefix) {
            if checkout.at(&checkout.dir.join(parent)).owners_submodule(path).await.is_none() {
                return false;
            }
            prefix = parent;
        }
        true
    }

    /// Brings the job's commits and files into the owner's repository, where they are pushed from.
    async fn import(&self, repository: &Repository<'_>, to: Git<'_>) -> Result<(), PublishError> {
        let Repository { state, head, dir, start, .. } = repository;
        let from = Git::new(dir, None).offline();
        let mut revisions = vec![state.tree.clone(), head.to_string()];
        for commit in start.as_deref().into_iter().chain([*head]) {
            if to.has_commit(commit).await && from.has_commit(commit).await {
                revisions.extend(without(commit));
            }
        }
        let objects = self.request.objects;
        from.copy_objects(Some(&objects.join("objects")), to, &revisions).await.map_err(|error| {
            PublishError::Refused(format!(
                "the worktree has changed since the job, and the machine no longer has the job's own \
                 files; publish the last job of its conversation ({error:.200})"
            ))
        })?;
        to.import_large_files(&objects.join("lfs/objects")).await?;
        if !repository.prefix.is_empty() {
            to.import_large_files(&from.git_path("lfs/objects").await?).await?;
        }
        Ok(())
    }

    /// Refuses to publish what is the owner's: their copied files, and their unpushed commits.
    async fn check(
        &mut self,
        repository: &Repository<'_>,
        git: Git<'_>,
        destination: &Destination,
    ) -> Result<(), PublishError> {
        let Repository { prefix, head, start, .. } = repository;
        let copies = self.request.held.below(prefix);
        let range = start.as_ref().map_or(head.to_string(), |start| format!("{start}..{head}"));
        let touching = ["rev-list", "--max-count=1", "--full-history", &range];
        if !copies.is_empty() && !git.on_paths(&touching, "literal", &copies).await?.is_empty() {
            return Err(PublishError::Refused(format!(
                "the job has committed a file that was only copied into its worktree ({:.500}); take that out of its \
                 commits first",
                copies.join(", ")
            )));
        }
        let Some(commits) = destination.owners_unpushed(git, head, start.as_slice()).await? else {
            return Ok(());
        };
        let remote = &destination.remotes.push.name;
        let place = if prefix.is_empty() { String::new() } else { format!(" in {prefix}") };
        let what = format!(
            "commits of the machine's owner{place} that had not been pushed to {remote}: {commits}"
        );
        if !self.request.include_unpushed {
            return Err(PublishError::Unpushed(what));
        }
        self.notes.push(format!("this has published {what}"));
        Ok(())
    }

    /// Makes the commit that has the job's files and follows the remote's, and plans its push.
    async fn commit(
        &mut self,
        repository: &Repository<'a>,
        git: Git<'_>,
        destination: Destination,
        links: &[(String, String)],
    ) -> Result<String, PublishError> {
        let Request { ended_at, title, later_title, .. } = self.request;
        let Repository { prefix, state, head, .. } = *repository;
        let tree = git.with_gitlinks(&state.tree, links).await?;
        let remote = destination.push_refs.branches.get(&self.request.tree.branch).cloned();
        let tip = remote.as_deref().unwrap_or_default();
        let ours = self.request.pushed.iter().rfind(|it| it.commit == tip);
        let mut facts = None;
        if remote.is_some() {
            git.fetch_commits(&destination.remotes.push, &self.request.tree.branch, tip).await?;
            facts = Some(RemoteTip {
                is_in_head: git.is_ancestor(tip, head).await,
                has_head: ours.is_some_and(|it| it.head == head)
                    || git.is_ancestor(head, tip).await,
                has_same_tree: git.resolve(&format!("{tip}^{{tree}}")).await.as_ref()
                    == Some(&tree),
                ours,
            });
        }
        let message = if remote.is_some() { later_title } else { title };
        let commit = match parents::choose(facts, ended_at) {
            Parents::NothingNew => tip.into(),
            Parents::Head if state.is_clean && links.is_empty() => head.into(),
            Parents::Head => git.commit_tree(&tree, &[head], message).await?,
            Parents::Remote => git.commit_tree(&tree, &[tip], message).await?,
            Parents::Both => git.commit_tree(&tree, &[head, tip], message).await?,
            Parents::Superseded => {
                return Err(PublishError::Refused(
                    "a later job in that worktree has been published, and a push takes nothing back".into(),
                ));
            }
            Parents::Diverged => return Err(self.diverged(repository, git, tip).await),
        };
        // What a job has fetched into a submodule is not its own to sign.
        let mut others = Vec::from_iter(repository.start.clone());
        if !prefix.is_empty() {
            let fetched =
                Git::new(&repository.dir, None).listing(&["rev-parse", "--remotes"], "").await?;
            others.extend(fetched.lines().map(String::from));
        }
        let own = destination.jobs_own(git, &commit, &others).await?;
        if let Some(place) = git.find_secret(&own).await? {
            let submodule = if prefix.is_empty() { String::new() } else { format!(" in {prefix}") };
            return Err(PublishError::Refused(format!(
                "nothing was pushed, since one of the machine's secrets is in {place}{submodule}; \
                 have the job take it out of its files and its commits"
            )));
        }
        let commit = git.sign_commits(&own, &commit).await?;
        let record = match ours.filter(|it| it.commit == commit) {
            Some(same) => Pushed { job_ended_at: same.job_ended_at.max(ended_at), ..same.clone() },
            None => Pushed {
                commit: commit.clone(),
                head: head.into(),
                job_ended_at: ended_at,
                adopted_at: None,
            },
        };
        self.pushes.push(Push { prefix, destination, previous: remote, record });
        Ok(commit)
    }

    /// Explains a branch that cannot be pushed, and gives the worktree the commit that it must merge.
    async fn diverged(&self, repository: &Repository<'_>, git: Git<'_>, tip: &str) -> PublishError {
        let Repository { prefix, dir, head, .. } = repository;
        let mut place = String::new();
        if !prefix.is_empty() {
            let revisions = [&[tip.to_owned()], &without(head)[..]].concat();
            let _ = git.copy_objects(None, Git::new(dir, None), &revisions).await;
            place = format!(" in {prefix}");
        }
        PublishError::Refused(format!(
            "the push{place} would be rejected: the remote's {} has commits that the job lacks, and the \
             agent never pushes by force; continue the job, and have it run `git merge {tip:.12}`{place}",
            self.request.tree.branch
        ))
    }
}

/// Whether a repository's `.gitmodules` names a path.
async fn is_declared(git: Git<'_>, repository: &Repository<'_>, path: &str) -> bool {
    let blob = format!("--blob={}:.gitmodules", repository.state.tree);
    let list =
        ["config", "--no-includes", "--null", &blob, "--get-regexp", r"^submodule\..*\.path$"];
    let listed = git.listing(&list, "").await.unwrap_or_default();
    listed.split('\0').any(|entry| entry.split_once('\n').is_some_and(|(_, value)| value == path))
}

pub(super) fn in_submodule(prefix: &str, error: GitError) -> GitError {
    match prefix {
        "" => error,
        _ => GitError::Failed(format!("in the submodule {prefix}: {error}")),
    }
}
