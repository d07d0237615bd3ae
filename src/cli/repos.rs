//! `ac-agent repos`: listing and registering repositories, and setting up their worktrees.

use std::path::{Path, PathBuf};

use ac_config::{Editor, Folders};
use ac_git::Catalog;
use ac_terminal::{note, out, output, output::Format};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

#[derive(Args)]
pub struct Repos {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the repositories (the default)
    List,
    /// Register a git checkout that is outside the repos root
    Add {
        /// The checkout's top folder
        path: PathBuf,
        /// The name by which callers refer to it [default: its folder's name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Unregister a checkout. Its files are not deleted
    Remove {
        /// The checkout's path or name
        path: PathBuf,
    },
    /// Show or set how a repository's new worktrees are prepared
    Setup(Setup),
}

#[derive(Args)]
struct Setup {
    /// The repository's name
    name: String,
    /// An untracked file, a folder or a pattern to copy into each worktree. Repeat it for more. They
    /// replace the list
    #[arg(long, value_name = "PATH")]
    copy: Vec<String>,
    /// Forget the files and the command that were set before
    #[arg(long)]
    clear: bool,
    /// The command that runs in each new worktree before its first job, in that job's sandbox
    #[arg(last = true)]
    command: Vec<String>,
}

impl Setup {
    async fn run(self, folders: &Folders, mut editor: Editor, format: Format) -> Result<()> {
        let Self { name, copy, clear, command } = self;
        let config = editor.config()?;
        ensure!(
            config.worktrees.contains_key(&name)
                || Catalog::unfiltered(&config).find(&name).is_some(),
            "no repository is named {name}; `ac-agent repos` lists them"
        );
        for (key, items) in [("copy", copy), ("setup", command)] {
            if clear || !items.is_empty() {
                editor.set_worktree_list(&name, key, &items);
            }
        }
        let settings = editor.config()?.worktrees.remove(&name).unwrap_or_default();
        super::local::save(folders, editor).await?;
        format.print(
            &json!({ "name": name, "copy": settings.copy, "setup": settings.setup }),
            |_| {
                let text = |items: &[String], separator| match items {
                    [] => "nothing".into(),
                    _ => items.join(separator),
                };
                out!("A new worktree of {name} gets a copy of: {}", text(&settings.copy, ", "))?;
                out!("Before its first job, it runs: {}", text(&settings.setup, " "))
            },
        )
    }
}

impl Repos {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let action = self.action.unwrap_or(Action::List);
        let mut editor = match action {
            Action::List => Editor::open(folders.config_file())?,
            _ => Editor::lock(folders.config_file())?,
        };
        let (name, done) = match action {
            Action::List => return list(Catalog::scan(&editor.config()?), self.format),
            Action::Add { path, name } => (register(&mut editor, &path, name)?, "Registered"),
            Action::Remove { path } => (unregister(&mut editor, &path)?, "Forgot"),
            Action::Setup(setup) => return setup.run(folders, editor, self.format).await,
        };
        super::local::save(folders, editor).await?;
        self.format.print(&json!({ "name": name }), |_| out!("{done} {name}."))
    }
}

/// Registers a checkout, and returns its name. Unless a name is given, it keeps the one that it
/// has.
pub fn register(editor: &mut Editor, path: &Path, name: Option<String>) -> Result<String> {
    let path =
        dunce::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))?;
    ensure!(
        ac_git::is_checkout(&path),
        "{} has no .git; give the top folder of a checkout",
        path.display()
    );
    let text = path
        .to_str()
        .context("agent.toml cannot hold a path that is not UTF-8; rename the folder")?;
    let known = Catalog::unfiltered(&editor.config()?).repos;
    let is_this =
        |repo: &ac_git::Repo| dunce::canonicalize(&repo.path).is_ok_and(|real| real == path);
    let taken = |name: &str| known.iter().find(|repo| repo.name == name && !is_this(repo));
    let name = match (
        name,
        known.iter().find(|repo| is_this(repo) && ac_git::is_valid_name(&repo.name)),
    ) {
        (Some(name), _) => name,
        (None, Some(repo)) => return Ok(repo.name.clone()),
        (None, None) => {
            let folder = path.file_name().unwrap_or_default().to_string_lossy();
            let plain = folder.trim().replace(|c: char| c.is_control() || c == '\\', "-");
            let numbered = (2..).map(|number| format!("{plain}-{number}"));
            std::iter::once(plain.clone())
                .chain(numbered)
                .find(|name| taken(name).is_none())
                .unwrap_or(plain)
        }
    };
    ensure!(
        ac_git::is_valid_name(&name),
        "a repository's name is one line with no slash and no space at either end; give one with --name"
    );
    if let Some(other) = taken(&name) {
        bail!("{name} is already the name of {}; give another with --name", other.path.display());
    }
    editor.register_repo(&name, text);
    Ok(name)
}

fn unregister(editor: &mut Editor, given: &Path) -> Result<String> {
    // The checkout may have been deleted already.
    let path = dunce::canonicalize(given).or_else(|_| std::path::absolute(given))?;
    let config = editor.config()?;
    let by_path = config.registered_repos().find(|(_, registered)| **registered == path);
    let found =
        by_path.or_else(|| config.registered_repos().find(|(name, _)| given == Path::new(name)));
    let (name, _) = found.with_context(|| {
        format!(
            "{} is not registered; a checkout under {} is listed for as long as it is there",
            given.display(),
            config.repos_root().display()
        )
    })?;
    editor.unregister_repo(name);
    Ok(name.clone())
}

fn list(catalog: Catalog, format: Format) -> Result<()> {
    if catalog.repos.is_empty() {
        note!(
            "there is no checkout under {}; register one with `ac-agent repos add PATH`",
            catalog.root.display()
        );
    }
    let rows: Vec<_> = catalog
        .repos
        .into_iter()
        .map(|repo| [repo.name, repo.path.display().to_string()])
        .collect();
    let objects: Vec<_> =
        rows.iter().map(|[name, path]| json!({ "name": name, "path": path })).collect();
    format.print(&objects, |_| output::table(rows))
}
