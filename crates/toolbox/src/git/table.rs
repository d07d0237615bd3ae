//! The subcommands that a caller may run, and the options of each. All else is refused.
//!
//! An option that ends in `=` needs a value, and one that ends in `?` may have one attached. `-#`
//! stands for a number, as in `log -5`. No option here names a file, a program or a remote's URL.

use Effect::{Lists, Reads, Writes};

pub struct Subcommand {
    /// One word, or two where the second picks an action.
    pub name: &'static str,
    pub effect: Effect,
    pub options: &'static [&'static str],
    pub operands: Operands,
    /// Options that are always put before the caller's.
    pub forced: &'static str,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Reads,
    Writes,
    /// It only lists, unless it gets one of these further options, or a name and no `--list`.
    Lists(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    /// Revisions, names, and patterns that git itself keeps inside the repository.
    Any,
    AtMost(usize),
    /// Git may open them by name, wherever they lead.
    Paths,
    /// Git reads them, through a link too.
    Patches,
    /// A configured remote, then refspecs.
    Remote,
    /// A setting's key, and perhaps its new value.
    Setting,
}

const DIFF: &str = "-p -u -s -z -w -b -R -a -W -U? -M? -C? -B? -S= -G= --patch --no-patch --raw \
    --stat? --numstat --shortstat --dirstat? --summary --compact-summary --name-only --name-status \
    --unified= --diff-filter= --find-renames? --find-copies? --no-renames --word-diff? --color? \
    --no-color --color-words? --check --binary --full-index --abbrev? --text --minimal --patience \
    --histogram --diff-algorithm= --ignore-all-space --ignore-space-change --ignore-blank-lines \
    --ignore-space-at-eol --ignore-cr-at-eol --function-context --relative? --no-prefix \
    --pickaxe-regex --pickaxe-all --exit-code --quiet --no-ext-diff --no-textconv";
const WALK: &str = "-# -n= -i -E -F -P --max-count= --skip= --since= --after= --until= --before= \
    --author= --committer= --grep= --all-match --invert-grep --regexp-ignore-case --all --not \
    --branches? --tags? --remotes? --merges --no-merges --first-parent --reverse --topo-order \
    --date-order --ancestry-path --full-history --simplify-by-decoration --left-right --left-only \
    --right-only --cherry-pick --cherry-mark --boundary --no-walk --parents";
const PRETTY: &str = "--oneline --pretty? --format= --date= --graph --decorate? --no-decorate \
    --abbrev-commit --no-abbrev-commit --relative-date --source --no-notes";
const REFS: &str = "--format= --sort= --contains? --no-contains? --merged? --no-merged? \
    --points-at= --ignore-case --color? --no-color";
const MERGING: &str = "-q -v -X= --quiet --verbose --ff --no-ff --ff-only --squash --commit \
    --no-commit --no-edit --stat --no-stat --autostash --no-autostash --strategy-option= --signoff \
    --allow-unrelated-histories --no-verify";
const RESUMING: &str = "--continue --abort --skip --quit";
const PICKING: &str = "-n -s -m= -X= --no-commit --no-edit --signoff --mainline=";
const SWITCHING: &str =
    "-q -f -m -t --quiet --force --merge --detach --track? --no-track --orphan=";
const FETCHING: &str = "-q -v -p -t -f --quiet --verbose --all --prune --tags --no-tags --force \
    --depth= --deepen= --unshallow --dry-run";
const STASHING: &str = "-q -u -a -k -S -m= --quiet --include-untracked --all --keep-index --staged \
    --message=";
const PLAIN_DIFF: &str = "--no-ext-diff --no-textconv";
const NO_SUBMODULES: &str = "--no-recurse-submodules";

#[rustfmt::skip]
pub const TABLE: &[Subcommand] = &[
    row("add", Writes, &["-A -u -f -n -v -N --all --update --force --dry-run --verbose --intent-to-add --ignore-errors"]),
    row("am", Writes, &[RESUMING, "-3 -q -s -k --3way --quiet --signoff --keep --keep-cr"]).taking(Operands::Patches),
    // Without the index, a patch can copy from any path.
    row("apply", Writes, &["-3 -R -v -p= --3way --reverse --verbose --check --index --cached --recount --whitespace= --ignore-whitespace --unidiff-zero"]).taking(Operands::Patches).forcing("--index"),
    row("bisect bad", Writes, &[]),
    row("bisect good", Writes, &[]),
    row("bisect log", Reads, &[]),
    row("bisect reset", Writes, &[]),
    row("bisect skip", Writes, &[]),
    row("bisect start", Writes, &["--first-parent --no-checkout"]),
    row("blame", Reads, &["-L= -w -e -s -l -t -f -n -p -M? -C? --porcelain --line-porcelain --show-email --date= --abbrev? --root --first-parent --ignore-rev="]).taking(Operands::Paths).forcing("--no-textconv --no-ignore-revs-file"),
    row("branch", Lists("-d -D -m -M -c -C -f -t -u= --delete --move --copy --force --track? --no-track --set-upstream-to= --unset-upstream"), &[REFS, "-a -r -l -v -q --all --remotes --list --verbose --quiet --show-current"]),
    row("cat-file", Reads, &["-p -t -s -e"]),
    row("check-attr", Reads, &["-a --all --cached"]),
    row("check-ignore", Reads, &["-v -q -n --verbose --quiet --non-matching"]),
    row("checkout", Writes, &[SWITCHING, "-b= -B= --ours --theirs"]),
    row("cherry", Reads, &["-v"]),
    row("cherry-pick", Writes, &[PICKING, RESUMING, "-x --ff --allow-empty"]),
    row("clean", Writes, &["-f -d -n -q -x -X -e= --force --dry-run --quiet --exclude="]),
    row("commit", Writes, &["-a -q -s -n -o -m= -C= --all --quiet --signoff --no-verify --only --message= --reuse-message= --amend --no-edit --allow-empty --allow-empty-message --author= --date= --reset-author --fixup= --squash= --cleanup= --dry-run --no-gpg-sign"]).taking(Operands::Paths),
    row("config", Reads, &["-l -z --list --get --get-all --get-regexp --local --name-only --bool --int"]).taking(Operands::Setting),
    row("count-objects", Reads, &["-v -H --verbose --human-readable"]),
    row("describe", Reads, &["--all --tags --always --long --contains --exact-match --first-parent --dirty? --abbrev? --match= --exclude="]),
    row("diff", Reads, &[DIFF, "--cached --staged --merge-base"]).taking(Operands::Paths).forcing(PLAIN_DIFF),
    row("diff-tree", Reads, &[DIFF, PRETTY, "-r -t -m --root --no-commit-id"]).forcing(PLAIN_DIFF),
    row("fetch", Writes, &[FETCHING]).taking(Operands::Remote).forcing(NO_SUBMODULES),
    row("for-each-ref", Reads, &[REFS, "--count="]),
    row("fsck", Reads, &["--full --strict --unreachable --dangling --no-dangling --connectivity-only"]),
    row("grep", Reads, &["-# -n -i -w -v -l -L -c -h -H -o -q -z -a -I -E -F -G -P -p -W -e= -A= -B= -C= -m= --line-number --column --ignore-case --word-regexp --invert-match --files-with-matches --files-without-match --name-only --count --only-matching --quiet --extended-regexp --fixed-strings --perl-regexp --show-function --function-context --context= --after-context= --before-context= --max-count= --max-depth= --cached --untracked --full-name --heading --break --and --or --not --all-match --color? --no-color"]),
    row("init", Writes, &["-q -b= --quiet --initial-branch="]).taking(Operands::AtMost(0)).forcing("--template="),
    row("log", Reads, &[DIFF, WALK, PRETTY, "-m -c -g -L= --cc --follow --walk-reflogs --diff-merges="]).forcing(PLAIN_DIFF),
    row("ls-files", Reads, &["-c -d -m -o -i -s -u -t -v -z --cached --deleted --modified --others --ignored --stage --unmerged --directory --exclude-standard --exclude= --error-unmatch --full-name --eol"]),
    row("ls-remote", Reads, &["-q -t --quiet --heads --branches --tags --refs --symref --exit-code"]).taking(Operands::Remote),
    row("ls-tree", Reads, &["-r -d -t -l -z --long --name-only --full-name --full-tree --abbrev? --format="]),
    row("merge", Writes, &[MERGING, "-m= --message= --continue --abort --quit"]),
    row("merge-base", Reads, &["-a --all --is-ancestor --fork-point --octopus --independent"]),
    row("mv", Writes, &["-f -k -n -v --force --dry-run --verbose"]).taking(Operands::Paths),
    row("name-rev", Reads, &["--tags --name-only --always --refs="]),
    row("notes add", Writes, &["-f -m= --force --message="]),
    row("notes list", Reads, &[]),
    row("notes remove", Writes, &[]),
    row("notes show", Reads, &[]),
    row("pull", Writes, &[FETCHING, MERGING, "-r --rebase? --no-rebase"]).taking(Operands::Remote).forcing(NO_SUBMODULES),
    row("push", Writes, &["-q -v -u -f -d -n --quiet --verbose --set-upstream --force --force-with-lease? --force-if-includes --delete --dry-run --all --tags --follow-tags --atomic --porcelain --no-verify"]).taking(Operands::Remote).forcing(NO_SUBMODULES),
    row("range-diff", Reads, &["-s --no-patch --no-color --creation-factor= --left-only --right-only"]).forcing(PLAIN_DIFF),
    row("rebase", Writes, &[RESUMING, "-q -v -i -f -X= --quiet --verbose --interactive --onto= --root --keep-base --autosquash --no-autosquash --autostash --no-autostash --force-rebase --no-ff --signoff --empty= --strategy-option= --no-verify"]),
    row("reflog", Reads, &[WALK, PRETTY]).taking(Operands::AtMost(0)),
    row("reflog show", Reads, &[WALK, PRETTY]),
    // Changing a remote would redirect the agent's own fetches, which use the owner's credentials.
    row("remote", Reads, &["-v --verbose"]).taking(Operands::AtMost(0)),
    row("remote get-url", Reads, &["--push --all"]),
    row("reset", Writes, &["-q -N --quiet --soft --mixed --hard --merge --keep"]),
    row("restore", Writes, &["-q -S -W -s= --quiet --staged --worktree --source= --ours --theirs --merge"]),
    row("rev-list", Reads, &[WALK, PRETTY, "--count --objects --max-parents= --min-parents="]),
    row("rev-parse", Reads, &["-q --quiet --verify --short? --abbrev-ref? --symbolic --symbolic-full-name --all --branches? --tags? --remotes? --show-toplevel --show-prefix --show-cdup --git-dir --git-common-dir --absolute-git-dir --is-inside-work-tree --is-bare-repository --is-shallow-repository"]),
    row("revert", Writes, &[PICKING, RESUMING]),
    row("rm", Writes, &["-r -f -n -q --force --dry-run --quiet --cached --ignore-unmatch"]),
    row("shortlog", Reads, &[WALK, "-n -s -e -c --numbered --summary --email"]),
    row("show", Reads, &[DIFF, WALK, PRETTY, "-m -c --cc --diff-merges="]).forcing(PLAIN_DIFF),
    row("show-branch", Reads, &["-a -r --all --remotes --current --list --more?"]),
    row("show-ref", Reads, &["-d -q --head --heads --branches --tags --verify --quiet --dereference --hash? --abbrev?"]),
    row("stash", Writes, &[STASHING]).taking(Operands::AtMost(0)),
    row("stash apply", Writes, &["-q --quiet --index"]),
    row("stash branch", Writes, &[]),
    row("stash clear", Writes, &[]),
    row("stash drop", Writes, &["-q --quiet"]),
    row("stash list", Reads, &[WALK, PRETTY]),
    row("stash pop", Writes, &["-q --quiet --index"]),
    row("stash push", Writes, &[STASHING]),
    row("stash save", Writes, &[STASHING]),
    row("stash show", Reads, &[DIFF, "--include-untracked"]),
    row("status", Reads, &["-s -b -z -u? --short --branch --long --porcelain? --untracked-files? --ignored? --ignore-submodules? --show-stash --ahead-behind --no-renames"]),
    row("switch", Writes, &[SWITCHING, "-d -c= -C= --create= --force-create= --discard-changes"]),
    row("symbolic-ref", Reads, &["-q --quiet --short"]).taking(Operands::AtMost(1)),
    row("tag", Lists("-a -d -f -m= --annotate --delete --force --message="), &[REFS, "-l -n? --list"]),
    row("worktree list", Reads, &["-v -z --verbose --porcelain"]),
];

const fn row(name: &'static str, effect: Effect, options: &'static [&'static str]) -> Subcommand {
    Subcommand { name, effect, options, operands: Operands::Any, forced: "" }
}

impl Subcommand {
    const fn taking(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    const fn forcing(self, forced: &'static str) -> Self {
        Self { forced, ..self }
    }

    /// The options that make a listing subcommand change something.
    pub fn writing_options(&self) -> impl Iterator<Item = &'static str> {
        let options = match self.effect {
            Lists(options) => options,
            Reads | Writes => "",
        };
        options.split_whitespace()
    }

    /// Returns every allowed option. If one is listed twice, the last entry counts.
    pub fn all_options(&self) -> impl Iterator<Item = &'static str> {
        self.options.iter().flat_map(|set| set.split_whitespace()).chain(self.writing_options())
    }
}
