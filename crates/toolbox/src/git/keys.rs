//! What each of git's settings can do, as far as the allowed subcommands go.

use ac_os::files::NULL_DEVICE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It names no program and no file.
    Harmless,
    /// No allowed subcommand acts on it, or [`PINNED`] or a forced option overrides it.
    Unused,
    /// It names a program, and an empty value runs none.
    Program,
    /// It names a file to read.
    File,
    /// It says how a remote is reached, or who signs in.
    Transport,
    Unknown,
}

/// These hold whatever any file says. Hooks, `fsmonitor` and upkeep are off in all the agent's git.
pub const PINNED: [(&str, &str); 17] = [
    ("commit.gpgsign", "false"),
    ("commit.template", NULL_DEVICE),
    ("commit.verbose", "false"),
    ("core.protecthfs", "true"),
    ("core.protectntfs", "true"),
    ("diff.submodule", "short"),
    ("gpg.program", ""),
    ("gpg.ssh.program", ""),
    ("gpg.x509.program", ""),
    ("gpg.ssh.allowedsignersfile", NULL_DEVICE),
    ("log.showsignature", "false"),
    ("merge.verifysignatures", "false"),
    ("push.gpgsign", "false"),
    ("status.submodulesummary", "false"),
    ("submodule.recurse", "false"),
    ("tag.forcesignannotated", "false"),
    ("tag.gpgsign", "false"),
];

/// A section, then its keys. `section.*` has those under a subsection, and a lone section has all.
const HARMLESS: &[&str] = &[
    "advice",
    "am keepcr threeway",
    "apply whitespace ignorewhitespace",
    "author",
    "branch autosetupmerge autosetuprebase sort",
    "branch.*",
    "checkout defaultremote guess workers",
    "clean requireforce",
    "commit cleanup status",
    "committer",
    "core repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode \
     symlinks autocrlf eol safecrlf quotepath abbrev whitespace commentchar compression longpaths \
     fscache preloadindex untrackedcache trustctime checkstat sharedrepository sparsecheckout \
     sparsecheckoutcone commitgraph multipackindex splitindex fsync hidedotfiles bigfilethreshold",
    "diff algorithm renames renamelimit context mnemonicprefix noprefix indentheuristic \
     ignoresubmodules colormoved",
    "diff.* xfuncname funcname wordregex binary algorithm",
    "extensions objectformat refstorage worktreeconfig partialclone preciousobjects relativeworktrees",
    "feature manyfiles",
    "fetch prune prunetags parallel fsckobjects writecommitgraph",
    // So that a file which needs its filter is refused, and not stored raw.
    "filter.* required",
    "format pretty",
    "grep linenumber patterntype extendedregexp",
    "i18n",
    "index",
    "init defaultbranch",
    "log date decorate follow abbrevcommit mailmap excludedecoration",
    "merge conflictstyle ff log renames renamelimit autostash stat",
    "pack",
    "pretty",
    "pull rebase ff autostash",
    "push default autosetupremote followtags useforceifincludes",
    "rebase autosquash autostash updaterefs stat",
    "remote pushdefault",
    "remote.* url pushurl fetch push tagopt prune prunetags mirror promisor partialclonefilter \
     skipfetchall followremotehead gh-resolved glab-resolved",
    "rerere",
    "status short branch showuntrackedfiles showstash relativepaths renames",
    "tag sort",
    "user name email useconfigonly",
];
const UNUSED: &[&str] = &[
    "alias",
    "blame",
    "color",
    "column",
    "core hookspath fsmonitor editor pager",
    "diff tool guitool",
    "diff.* cachetextconv",
    "difftool",
    "fetch recursesubmodules",
    "format",
    "gc",
    "gpg format",
    "gpg.* program",
    "gui",
    "help",
    "interactive",
    "maintenance",
    "merge tool guitool",
    "merge.* name recursive",
    "mergetool",
    "pager",
    "push recursesubmodules",
    "receive",
    "sendemail",
    "sequence editor",
    "submodule",
    "user signingkey",
];
const PROGRAMS: &[&str] = &[
    "diff external",
    "diff.* command textconv",
    "filter.* clean smudge process",
    "merge.* driver",
];
const FILES: &[&str] = &["core excludesfile attributesfile", "diff orderfile", "mailmap file"];
const TRANSPORT: &[&str] = &[
    "core sshcommand askpass gitproxy",
    "credential",
    "http",
    "protocol",
    "remote.*",
    "ssh",
    "url",
];

/// `key` is as git lists it, with its section and its last part in lower case.
pub fn kind_of(key: &str) -> Kind {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (place, name) = match rest.rsplit_once('.') {
        Some((_, name)) => (format!("{section}.*"), name),
        None => (section.to_owned(), rest),
    };
    let covers = |entry: &&str| match entry.split_once(' ') {
        Some((head, names)) => head == place && names.split(' ').any(|it| it == name),
        None => *entry == section || *entry == place,
    };
    if PINNED.iter().any(|(pinned, _)| *pinned == key) {
        return Kind::Unused;
    }
    // It can hold any option of `merge`. Editors keep notes of their own under a branch.
    if name == "mergeoptions" {
        return Kind::Unknown;
    }
    let lists = [
        (HARMLESS, Kind::Harmless),
        (UNUSED, Kind::Unused),
        (PROGRAMS, Kind::Program),
        (FILES, Kind::File),
        (TRANSPORT, Kind::Transport),
    ];
    lists.into_iter().find(|(list, _)| list.iter().any(covers)).map_or(Kind::Unknown, |it| it.1)
}
