//! Reads a TOML file as if its keys were flags, so that both have the same names and the same checks.

use std::{collections::BTreeMap, fs, io, path::Path};

use ac_console_api::local::CONFIG_FILE;
use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Command, FromArgMatches};
use serde_json::Value;

/// The flag that names the file.
const CONFIG: &str = "config";

/// Reads the named file, or else the one in the console's folder if that has one.
pub fn read<T: Args + FromArgMatches>(named: Option<&Path>, dir: &Path) -> Result<Option<T>> {
    let path = named.map_or_else(|| dir.join(CONFIG_FILE), Path::to_owned);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            return Ok(None);
        }
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let keys: BTreeMap<String, Value> = ac_config::parse_toml(&path, &text)?;
    let folder = std::path::absolute(&path)?.with_file_name("");
    parse(keys, &folder).map(Some).with_context(|| format!("cannot use {}", path.display()))
}

/// A relative path starts in `folder`.
fn parse<T: Args + FromArgMatches>(keys: BTreeMap<String, Value>, folder: &Path) -> Result<T> {
    let command = T::augment_args(Command::new(CONFIG_FILE).no_binary_name(true));
    let settings =
        Vec::from_iter(command.get_arguments().filter(|arg| arg.get_long() != Some(CONFIG)));
    let mut flags = Vec::new();
    for (key, value) in keys {
        let name = key.to_ascii_lowercase().replace('_', "-");
        let Some(arg) = settings.iter().find(|arg| arg.get_long() == Some(&name)) else {
            let known = Vec::from_iter(settings.iter().filter_map(|arg| arg.get_long())).join(", ");
            bail!("there is no setting {key}; the settings are {known}");
        };
        let is_file =
            arg.get_value_names().is_some_and(|names| names.iter().any(|it| it == "FILE"));
        for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            flags.extend(match (value, arg.get_action().takes_values()) {
                (Value::Bool(is_set), false) => is_set.then(|| format!("--{name}")),
                (_, false) => bail!("{key} is true or false"),
                (Value::String(text), _) if is_file => Some(format!(
                    "--{name}={}",
                    folder.join(ac_config::expand_home(text.as_ref())).display()
                )),
                (Value::String(text), _) => Some(format!("--{name}={text}")),
                (Value::Number(number), _) => Some(format!("--{name}={number}")),
                _ => bail!("{key} takes text in quotes"),
            });
        }
    }
    let matches = command.try_get_matches_from(flags).map_err(|error| {
        // What follows the cause is advice for a command line.
        let message = error.to_string();
        let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        anyhow!("{}", Vec::from_iter(cause.split_whitespace()).join(" "))
    })?;
    Ok(T::from_arg_matches(&matches)?)
}
