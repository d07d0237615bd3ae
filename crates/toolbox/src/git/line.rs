//! A caller's arguments, checked against the table and written out again.
//!
//! Git gets each option apart and in full, with its value attached. So it cannot take a value for
//! an option or for a path, however its parser differs from this one.

use super::table::{Effect, Operands, Row, TABLE};

const MAX_ARGUMENTS: usize = 1000;
/// Linux takes 128 KiB in one argument.
const MAX_TOTAL_BYTES: usize = 120 << 10;
/// Nothing acts on these but the making of a commit.
const WRITABLE_SETTINGS: [&str; 2] = ["user.name", "user.email"];
/// With one of these, a name after `branch` or `tag` selects and does not create.
const SELECTING: [&str; 6] =
    ["-l", "--list", "--contains", "--no-contains", "--merged", "--no-merged"];

pub struct Line {
    pub row: &'static Row,
    pub args: Vec<String>,
    pub operands: Vec<String>,
    pub writes: bool,
    /// As the table spells them.
    options: Vec<&'static str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error(
        "args takes up to {MAX_ARGUMENTS} entries and {MAX_TOTAL_BYTES} bytes, with no NUL character"
    )]
    Size,
    #[error("{0:?} is not an allowed subcommand; args must begin with one of: {all}", all = subcommands())]
    Subcommand(String),
    #[error("{option:?} is not an allowed option of `git {name}`, which takes: {allowed}")]
    Option { option: String, name: &'static str, allowed: String },
    #[error("{0} needs a value")]
    Value(String),
    #[error(
        "{0:?} is not an allowed argument of `git {1}`; the subcommands are: {all}", all = subcommands()
    )]
    Operand(String, &'static str),
    #[error("{0:?} could be taken for an option; begin the path with ./")]
    Dash(String),
    #[error("`git config` is allowed to read a key, and to set only user.name and user.email")]
    Setting,
}

type Rest<'a> = std::slice::Iter<'a, String>;

impl Line {
    pub fn parse(args: &[String]) -> Result<Self, LineError> {
        if args.len() > MAX_ARGUMENTS
            || args.iter().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES
            || args.iter().any(|arg| arg.contains('\0'))
        {
            return Err(LineError::Size);
        }
        // There is never a pager, and models write this out of habit.
        let args =
            if args.first().is_some_and(|it| it == "--no-pager") { &args[1..] } else { args };
        let words = |row: &Row| row.name.split(' ').collect::<Vec<_>>();
        let fits = |row: &&Row| args.get(..words(row).len()).is_some_and(|it| it == words(row));
        let row =
            (TABLE.iter().filter(fits).max_by_key(|row| row.name.len())).ok_or_else(|| {
                LineError::Subcommand(format!("{:.80}", args[..args.len().min(2)].join(" ")))
            })?;
        let start = words(row).into_iter().chain(row.forced.split_whitespace());
        let args_so_far = start.map(String::from).collect();
        let mut line =
            Self { row, args: args_so_far, operands: vec![], writes: false, options: vec![] };
        let (mut rest, mut has_options) = (args[words(row).len()..].iter(), true);
        while let Some(arg) = rest.next() {
            match arg.strip_prefix('-').filter(|it| !it.is_empty()) {
                None => {
                    line.operands.push(arg.clone());
                    line.args.push(arg.clone());
                }
                // Some subcommands hand their operands to another, without the `--`.
                Some(_) if !has_options => return Err(LineError::Dash(format!("{arg:.80}"))),
                Some("-") => {
                    has_options = false;
                    line.args.push(arg.clone());
                }
                Some(long) if long.starts_with('-') => line.take_long(arg, &mut rest)?,
                Some(letters) => line.take_short(letters, &mut rest)?,
            }
        }
        line.writes = line.judge()?;
        Ok(line)
    }

    pub fn is_networked(&self) -> bool {
        self.row.operands == Operands::Remote
    }

    fn take_long(&mut self, arg: &str, rest: &mut Rest) -> Result<(), LineError> {
        let (name, attached) = arg.split_once('=').map_or((arg, None), |it| (it.0, Some(it.1)));
        let written = match (self.admit(name)?, attached) {
            ("=", None) => {
                format!("{name}={}", rest.next().ok_or_else(|| LineError::Value(name.into()))?)
            }
            ("", Some(_)) => return Err(self.refusal(arg)),
            _ => arg.to_owned(),
        };
        self.args.push(written);
        Ok(())
    }

    fn take_short(&mut self, letters: &str, rest: &mut Rest) -> Result<(), LineError> {
        if letters.bytes().all(|it| it.is_ascii_digit()) && self.admit("-#").is_ok() {
            self.args.push(format!("-{letters}"));
            return Ok(());
        }
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let name = format!("-{letter}");
            let value = match (self.admit(&name)?, letters.as_str()) {
                ("", _) => {
                    self.args.push(name);
                    continue;
                }
                // An empty value cannot be attached, and git would take the next argument.
                ("=", "") => (rest.next().filter(|it| !it.is_empty()))
                    .ok_or_else(|| LineError::Value(name.clone()))?,
                (_, attached) => attached,
            };
            self.args.push(format!("{name}{value}"));
            break;
        }
        Ok(())
    }

    /// Notes an option, and gives the table's mark for its value.
    fn admit(&mut self, name: &str) -> Result<&'static str, LineError> {
        let found = self.row.all_options().filter(|it| bare(it) == name).last();
        let option = found.ok_or_else(|| self.refusal(name))?;
        self.options.push(option);
        Ok(&option[name.len()..])
    }

    fn refusal(&self, option: &str) -> LineError {
        let allowed = self.row.all_options().map(bare).collect::<Vec<_>>().join(" ");
        LineError::Option { option: format!("{option:.80}"), name: self.row.name, allowed }
    }

    /// Checks the operands' number, and says whether the line changes anything.
    fn judge(&self) -> Result<bool, LineError> {
        match (self.row.operands, &self.operands[..]) {
            (Operands::AtMost(most), all) if all.len() > most => {
                return Err(LineError::Operand(format!("{:.80}", all[most]), self.row.name));
            }
            (Operands::Setting, [key, _]) if WRITABLE_SETTINGS.contains(&key.as_str()) => {
                return Ok(true);
            }
            // A bare word is an action, such as `edit`.
            (Operands::Setting, [key]) if key.contains('.') || self.has(&["--get-regexp"]) => {}
            (Operands::Setting, [_, ..]) => return Err(LineError::Setting),
            _ => {}
        }
        Ok(match self.row.effect {
            Effect::Reads => false,
            Effect::Writes => true,
            Effect::Lists(_) => {
                self.row.changing().any(|it| self.options.contains(&it))
                    || !(self.operands.is_empty() || self.has(&SELECTING))
            }
        })
    }

    fn has(&self, names: &[&str]) -> bool {
        self.options.iter().any(|option| names.contains(&bare(option)))
    }
}

pub fn subcommands() -> String {
    TABLE.iter().map(|row| row.name).collect::<Vec<_>>().join(", ")
}

fn bare(option: &str) -> &str {
    option.trim_end_matches(['=', '?'])
}
