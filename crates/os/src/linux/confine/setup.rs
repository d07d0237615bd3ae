//! What the broker tells the init, which it has started before the rules were known.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::Command,
};

use serde::{Deserialize, Serialize};

use crate::confine::Rules;

#[derive(Serialize, Deserialize)]
struct Setup<'a> {
    rules: Cow<'a, Rules>,
    program: OsString,
    args: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
}

pub fn send(mut init: &UnixStream, rules: &Rules, command: &Command) -> io::Result<()> {
    let variable = |(name, value): (&OsStr, Option<&OsStr>)| Some((name.into(), value?.into()));
    let message = serde_json::to_vec(&Setup {
        rules: Cow::Borrowed(rules),
        program: command.get_program().into(),
        args: command.get_args().map(Into::into).collect(),
        variables: command.get_envs().filter_map(variable).collect(),
        directory: command.get_current_dir().map(Into::into),
    })?;
    // An init that is gone has said why.
    let _ = init.write_all(&[&message.len().to_ne_bytes(), &message[..]].concat());
    Ok(())
}

pub fn receive(mut broker: &UnixStream) -> io::Result<(Rules, Command)> {
    let mut len = [0; size_of::<usize>()];
    broker.read_exact(&mut len)?;
    let mut message = vec![0; usize::from_ne_bytes(len)];
    broker.read_exact(&mut message)?;
    let Setup { rules, program, args, variables, directory } = serde_json::from_slice(&message)?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(variables);
    directory.map(|it| command.current_dir(it));
    Ok((rules.into_owned(), command))
}
