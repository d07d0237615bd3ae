//! `analyze_project` and `project_health_check`: two reports from the same statistics of a folder's
//! files.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_git::{Git, State, is_checkout};
use ac_os::describe;
use ac_protocol::Fault;
use ac_verb::{
    Context, Idempotency, PathScope, Verb,
    paths::{failure, open_folder},
    repos, tool,
};
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    PathInput, on_disk,
    text::count_lines,
    walk::{Walk, WalkEntry},
};

const MAX_FILES: usize = 50_000;
/// A larger file is data, and its lines are not counted.
const MAX_FILE_BYTES: u64 = 2 << 20;
/// For each list in an answer.
const MAX_LISTED: usize = 30;
/// More TODO notes than this per thousand lines cause a warning.
const MAX_TODO_DENSITY: f64 = 5.0;

const MANIFESTS: [&str; 17] = [
    "CMakeLists.txt",
    "Cargo.toml",
    "Dockerfile",
    "Gemfile",
    "Makefile",
    "Package.swift",
    "build.gradle",
    "build.gradle.kts",
    "composer.json",
    "deno.json",
    "go.mod",
    "mix.exs",
    "package.json",
    "pom.xml",
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
];
const ENTRY_STEMS: [&str; 8] =
    ["Main", "Program", "__main__", "app", "cli", "index", "main", "server"];
const CODE_EXTENSIONS: [&str; 18] = [
    "c", "cc", "cjs", "cpp", "cs", "go", "java", "js", "jsx", "kt", "mjs", "php", "py", "rb", "rs",
    "swift", "ts", "tsx",
];

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("project", "analyze_project", Idempotency::Safe, on_disk(analyze)).about(
            "Counts a project's files and lines by extension, and names its manifests and likely \
             entry points. It looks at up to 50,000 files, and skips what `search_code` skips.",
        ),
        tool("project", "project_health_check", Idempotency::Safe, check_health).about(
            "Reports a project's git state, whether it has a README, a licence and tests, and how \
             many TODO, FIXME, HACK and XXX notes its first 50,000 files hold.",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Analysis {
    #[serde(flatten)]
    totals: Totals,
    /// Those with the most lines.
    extensions: Vec<ExtensionTotals>,
    /// The nearest to the top, as the entry points are.
    manifests: Vec<String>,
    entry_points: Vec<String>,
    /// What was left out, and how to get it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cut: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Totals {
    files: usize,
    /// In text files of up to 2 MiB.
    lines: usize,
    bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct ExtensionTotals {
    /// Empty for files that have none.
    extension: String,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Health {
    /// Left out unless the folder is the top of a checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    git: Option<State>,
    has_readme: bool,
    has_license: bool,
    has_tests: bool,
    todos: usize,
    todos_per_thousand_lines: f64,
    warnings: Vec<String>,
    /// What was left out, and how to get it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cut: Vec<String>,
}

struct ProjectStats {
    root: PathBuf,
    files: Vec<FileStats>,
    cut: Vec<String>,
}

struct FileStats {
    /// From the project's top.
    path: PathBuf,
    bytes: u64,
    lines: usize,
    todos: usize,
}

fn analyze(_: &Context, path_scope: &PathScope, input: PathInput) -> Result<Analysis, Fault> {
    let ProjectStats { files, mut cut, .. } = ProjectStats::collect(path_scope, &input.path)?;
    let mut totals = Totals::default();
    let mut by_extension = BTreeMap::<_, Totals>::new();
    for file in &files {
        let extension = file.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        for sum in [&mut totals, by_extension.entry(extension).or_default()] {
            sum.files += 1;
            sum.lines += file.lines;
            sum.bytes += file.bytes;
        }
    }
    let mut extensions: Vec<_> = by_extension
        .into_iter()
        .map(|(extension, totals)| ExtensionTotals { extension, totals })
        .collect();
    extensions.sort_by_key(|it| Reverse(it.totals.lines));
    let nearest = |is_wanted: fn(&Path) -> bool| {
        let mut paths: Vec<_> =
            files.iter().map(|it| &it.path).filter(|it| is_wanted(it)).collect();
        paths.sort_by_key(|path| path.iter().count());
        paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>()
    };
    let mut manifests = nearest(|path| MANIFESTS.iter().any(|name| path.ends_with(name)));
    let mut entry_points = nearest(|path| {
        ENTRY_STEMS.iter().any(|stem| path.file_stem() == Some(stem.as_ref()))
            && CODE_EXTENSIONS.iter().any(|end| path.extension() == Some(end.as_ref()))
    });
    if extensions.len().max(manifests.len()).max(entry_points.len()) > MAX_LISTED {
        cut.push(format!("each list holds {MAX_LISTED} entries; name a smaller folder"));
    }
    extensions.truncate(MAX_LISTED);
    manifests.truncate(MAX_LISTED);
    entry_points.truncate(MAX_LISTED);
    Ok(Analysis { totals, extensions, manifests, entry_points, cut })
}

async fn check_health(context: Context, input: PathInput) -> Result<Health, Fault> {
    let (ProjectStats { root, files, cut }, has_git) =
        PathScope::with(&context, move |path_scope| {
            let stats = ProjectStats::collect(path_scope, &input.path)?;
            let root = &stats.root;
            let has_git = is_checkout(root) && path_scope.allows(&root.join(".git"));
            Ok((stats, has_git))
        })
        .await?;
    let checkout =
        if has_git { Some(repos::git_sandbox(&context, &root, false).await?) } else { None };
    let git = match checkout {
        Some(guard) => Git::new(&root, guard.as_ref()).state().await.map_err(|it| describe(&it)),
        None => Err("this is not the top of a checkout".into()),
    };

    let lower: Vec<_> = files.iter().map(|it| it.path.to_string_lossy().to_lowercase()).collect();
    let has =
        |starts: &[&str]| lower.iter().any(|path| starts.iter().any(|it| path.starts_with(it)));
    let has_readme = has(&["readme"]);
    let has_license = has(&["license", "licence", "copying"]);
    let mut words = lower.iter().flat_map(|path| path.split(['/', '\\', '.', '_', '-']));
    let has_tests = words.any(|word| matches!(word, "test" | "tests" | "spec"));
    let todos: usize = files.iter().map(|file| file.todos).sum();
    let lines: usize = files.iter().map(|file| file.lines).sum();
    let density = (todos as f64 * 10_000.0 / lines.max(1) as f64).round() / 10.0;
    let git_has = |flaw: fn(&State) -> bool| git.as_ref().is_ok_and(flaw);
    let flaws = [
        (git_has(|git| git.dirty), "there are uncommitted changes"),
        (git_has(|git| git.in_progress), "a merge or a rebase is unfinished"),
        (git_has(|git| git.behind > 0), "the branch is behind its upstream"),
        (!has_readme, "there is no README"),
        (!has_license, "there is no licence"),
        (!has_tests, "no file is named as a test"),
        (density > MAX_TODO_DENSITY, "there are many TODO notes"),
    ];
    let warnings = flaws.into_iter().filter(|(applies, _)| *applies).map(|(_, flaw)| flaw.into());
    let no_git = git.as_ref().err().map(|why| format!("there is no git state: {why:.300}"));
    Ok(Health {
        warnings: warnings.chain(no_git).collect(),
        git: git.ok(),
        has_readme,
        has_license,
        has_tests,
        todos,
        todos_per_thousand_lines: density,
        cut,
    })
}

impl ProjectStats {
    fn collect(path_scope: &PathScope, path: &str) -> Result<Self, Fault> {
        static TODO: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b(?:TODO|FIXME|HACK|XXX)\b").expect("the pattern is valid")
        });
        let root = path_scope.resolve(path)?;
        open_folder(&root).map_err(failure("look into", &root))?;
        let walk =
            Walk { path_scope, root: &root, includes_ignored_files: false, max_results: MAX_FILES };
        let walked = walk.run(|| {
            |found: &WalkEntry, files: &mut Vec<FileStats>| {
                let file = found.open()?;
                let text = file.content(MAX_FILE_BYTES).ok().filter(|it| !it.contains(&0));
                let text = text.unwrap_or_default();
                files.push(FileStats {
                    path: found.relative(),
                    bytes: file.metadata.len(),
                    lines: count_lines(&text),
                    todos: TODO.find_iter(&text).count(),
                });
                Ok(())
            }
        })?;
        let more = format!("only the first {MAX_FILES} files were counted; name a smaller folder");
        let cut = walked.gaps.into_iter().chain(walked.has_more.then_some(more)).collect();
        Ok(Self { root, files: walked.results, cut })
    }
}
