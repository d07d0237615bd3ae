//! Classifies git's config keys by what they can make the allowed subcommands do.

use ac_os::files::NULL_DEVICE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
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

/// These override every config file. `ac_git` itself turns off hooks, `fsmonitor` and maintenance.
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

/// Each entry is a section and then its keys. `section.*` means the keys under any subsection, and
/// a section alone means all of its keys.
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
    // With this key, a file that needs its filter is refused instead of being stored unfiltered.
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

/// Classifies a key, which must be as git lists it: with its section and last part in lower case.
pub fn kind_of(key: &str) -> KeyKind {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (prefix, name) = match rest.rsplit_once('.') {
        Some((_, name)) => (format!("{section}.*"), name),
        None => (section.to_owned(), rest),
    };
    let covers = |entry: &&str| match entry.split_once(' ') {
        Some((head, names)) => head == prefix && names.split(' ').any(|it| it == name),
        None => *entry == section || *entry == prefix,
    };
    if PINNED.iter().any(|(pinned, _)| *pinned == key) {
        return KeyKind::Unused;
    }
    // This can hold any option of `merge`. Other keys under a branch are harmless, and editors add
    // their own.
    if name == "mergeoptions" {
        return KeyKind::Unknown;
    }
    let lists = [
        (HARMLESS, KeyKind::Harmless),
        (UNUSED, KeyKind::Unused),
        (PROGRAMS, KeyKind::Program),
        (FILES, KeyKind::File),
        (TRANSPORT, KeyKind::Transport),
    ];
    lists.into_iter().find(|(list, _)| list.iter().any(covers)).map_or(KeyKind::Unknown, |it| it.1)
}
