//! Checks a caller's arguments against the table, and rewrites them in a canonical form.
//!
//! Git gets each option separately and in full, with its value attached. So git cannot mistake a
//! value for an option or a path, even where its parser differs from this one.

use super::table::{Effect, Operands, Subcommand, TABLE};

const MAX_ARGUMENTS: usize = 1000;
/// Linux takes 128 KiB in one argument.
const MAX_TOTAL_BYTES: usize = 120 << 10;
/// These settings affect only the author of a commit.
const WRITABLE_SETTINGS: [&str; 2] = ["user.name", "user.email"];
/// With one of these, a name after `branch` or `tag` selects and does not create.
const SELECTING: [&str; 6] =
    ["-l", "--list", "--contains", "--no-contains", "--merged", "--no-merged"];

pub struct CommandLine {
    pub subcommand: &'static Subcommand,
    pub args: Vec<String>,
    pub operands: Vec<String>,
    pub writes: bool,
    /// The options that were given, as the table spells them.
    options: Vec<&'static str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandLineError {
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

impl CommandLine {
    pub fn parse(args: &[String]) -> Result<Self, CommandLineError> {
        if args.len() > MAX_ARGUMENTS
            || args.iter().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES
            || args.iter().any(|arg| arg.contains('\0'))
        {
            return Err(CommandLineError::Size);
        }
        // There is never a pager, and models write this out of habit.
        let args =
            if args.first().is_some_and(|it| it == "--no-pager") { &args[1..] } else { args };
        let words = |subcommand: &Subcommand| subcommand.name.split(' ').collect::<Vec<_>>();
        let fits = |subcommand: &&Subcommand| {
            args.get(..words(subcommand).len()).is_some_and(|it| it == words(subcommand))
        };
        let subcommand = (TABLE.iter().filter(fits).max_by_key(|subcommand| subcommand.name.len()))
            .ok_or_else(|| {
                CommandLineError::Subcommand(format!("{:.80}", args[..args.len().min(2)].join(" ")))
            })?;
        let start = words(subcommand).into_iter().chain(subcommand.forced.split_whitespace());
        let args_so_far = start.map(String::from).collect();
        let mut line = Self {
            subcommand,
            args: args_so_far,
            operands: vec![],
            writes: false,
            options: vec![],
        };
        let mut rest = args[words(subcommand).len()..].iter();
        let mut has_options = true;
        while let Some(arg) = rest.next() {
            match arg.strip_prefix('-').filter(|it| !it.is_empty()) {
                None => {
                    line.operands.push(arg.clone());
                    line.args.push(arg.clone());
                }
                // Some subcommands hand their operands to another, without the `--`.
                Some(_) if !has_options => {
                    return Err(CommandLineError::Dash(format!("{arg:.80}")));
                }
                Some("-") => {
                    has_options = false;
                    line.args.push(arg.clone());
                }
                Some(long) if long.starts_with('-') => line.take_long(arg, &mut rest)?,
                Some(letters) => line.take_short(letters, &mut rest)?,
            }
        }
        line.writes = line.check_operands()?;
        Ok(line)
    }

    pub fn is_networked(&self) -> bool {
        self.subcommand.operands == Operands::Remote
    }

    fn take_long(&mut self, arg: &str, rest: &mut Rest) -> Result<(), CommandLineError> {
        let (name, attached) = match arg.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (arg, None),
        };
        let written = match (self.accept_option(name)?, attached) {
            ("=", None) => {
                format!(
                    "{name}={}",
                    rest.next().ok_or_else(|| CommandLineError::Value(name.into()))?
                )
            }
            ("", Some(_)) => return Err(self.refusal(arg)),
            _ => arg.to_owned(),
        };
        self.args.push(written);
        Ok(())
    }

    fn take_short(&mut self, letters: &str, rest: &mut Rest) -> Result<(), CommandLineError> {
        if letters.bytes().all(|it| it.is_ascii_digit()) && self.accept_option("-#").is_ok() {
            self.args.push(format!("-{letters}"));
            return Ok(());
        }
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let name = format!("-{letter}");
            let value = match (self.accept_option(&name)?, letters.as_str()) {
                ("", _) => {
                    self.args.push(name);
                    continue;
                }
                // An empty value cannot be attached, and git would take the next argument.
                ("=", "") => (rest.next().filter(|it| !it.is_empty()))
                    .ok_or_else(|| CommandLineError::Value(name.clone()))?,
                (_, attached) => attached,
            };
            self.args.push(format!("{name}{value}"));
            break;
        }
        Ok(())
    }

    /// Records an allowed option, and returns its suffix in the table: `=`, `?` or nothing.
    fn accept_option(&mut self, name: &str) -> Result<&'static str, CommandLineError> {
        let found = self.subcommand.all_options().filter(|it| without_suffix(it) == name).last();
        let option = found.ok_or_else(|| self.refusal(name))?;
        self.options.push(option);
        Ok(&option[name.len()..])
    }

    fn refusal(&self, option: &str) -> CommandLineError {
        let allowed =
            self.subcommand.all_options().map(without_suffix).collect::<Vec<_>>().join(" ");
        CommandLineError::Option {
            option: format!("{option:.80}"),
            name: self.subcommand.name,
            allowed,
        }
    }

    /// Checks the operands, and returns whether the command writes.
    fn check_operands(&self) -> Result<bool, CommandLineError> {
        match (self.subcommand.operands, &self.operands[..]) {
            (Operands::AtMost(most), all) if all.len() > most => {
                return Err(CommandLineError::Operand(
                    format!("{:.80}", all[most]),
                    self.subcommand.name,
                ));
            }
            (Operands::Setting, [key, _]) if WRITABLE_SETTINGS.contains(&key.as_str()) => {
                return Ok(true);
            }
            // A bare word is an action, such as `edit`.
            (Operands::Setting, [key]) if key.contains('.') || self.has(&["--get-regexp"]) => {}
            (Operands::Setting, [_, ..]) => return Err(CommandLineError::Setting),
            _ => {}
        }
        Ok(match self.subcommand.effect {
            Effect::Reads => false,
            Effect::Writes => true,
            Effect::Lists(_) => {
                self.subcommand.writing_options().any(|it| self.options.contains(&it))
                    || !(self.operands.is_empty() || self.has(&SELECTING))
            }
        })
    }

    fn has(&self, names: &[&str]) -> bool {
        self.options.iter().any(|option| names.contains(&without_suffix(option)))
    }
}

pub fn subcommands() -> String {
    TABLE.iter().map(|subcommand| subcommand.name).collect::<Vec<_>>().join(", ")
}

fn without_suffix(option: &str) -> &str {
    option.trim_end_matches(['=', '?'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn refuses(line: &str, saying: &str) {
        let args: Vec<_> = line.split(' ').map(String::from).collect();
        let error = CommandLine::parse(&args).err().expect(line).to_string();
        assert!(error.contains(saying), "{line}: {error}");
    }

    #[test]
    fn no_argument_that_runs_a_program_or_names_another_file_is_allowed() {
        for line in [
            "-c core.pager=x log",
            "bisect run x",
            "submodule update",
            "remote add other x",
            "rebase --exe=x main",
            "rebase -ix x main",
            "grep -iOx one",
            "log --output=x",
            "commit -aF ../../outside/secret",
            "diff --no-index file file",
            "merge -s x main",
            "fetch --upload-pack=x",
            "symbolic-ref HEAD x",
        ] {
            refuses(line, "is not an allowed");
        }
        refuses("config core.sshCommand x", "only user.name");
        refuses("config edit", "only user.name");
    }
}
