//! `console cp`: copying a file or a folder to or from a machine.

use std::{
    path::{Path, PathBuf, is_separator},
    pin::pin,
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use ac_channel::Ends;
use ac_copy::{Destination, Kind, Listing, Progress, Tree, failure};
use ac_net::Backoff;
use ac_os::{blocking, paths::real_path, platform::Platform, terminal::EndSignals};
use ac_protocol::{Fault, channel::Target};
use ac_terminal::{job_summary, note};
use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tokio::time::sleep;

use crate::{
    channel::{Channel, ChannelOptions, Session},
    client::Client,
};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_LEFT_OUT_NAMED: usize = 10;

#[derive(Args)]
#[command(after_help = "A PATH on a machine begins with /, ~/ or the name of a repository. \
                        If a copy is interrupted, the same command goes on with it.")]
pub struct Cp {
    /// A file or a folder, as a local path or as MACHINE:PATH
    source: String,
    /// Where it goes, in the other form. If that is a folder, it goes inside
    target: String,
    #[command(flatten)]
    options: ChannelOptions,
}

/// This computer's side of a copy.
struct Local {
    side: Side,
    /// Whether the copy goes inside its target, once an attempt has found out.
    inside: OnceLock<bool>,
}

enum Side {
    Source(Tree, Arc<Listing>),
    /// The target as it was typed, and the copy's name inside a folder.
    Target(String, String),
}

impl Cp {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let (machine, target, side) = match (remote(&self.source), remote(&self.target)) {
            (None, Some((machine, path))) => {
                let source = Path::new(&self.source);
                let tree = Tree::open(real_path(&std::path::absolute(source)?))
                    .map_err(failure("read", source))?;
                let name = name_of(source).or_else(|_| name_of(&tree.path))?;
                let listing = tree.list(|_| false)?;
                (
                    machine,
                    Target::Upload { path: path.into(), name },
                    Side::Source(tree, listing.into()),
                )
            }
            (Some((machine, path)), None) => {
                // The name is never taken from the machine, which could then choose what to replace.
                (
                    machine,
                    Target::Download { path: path.into() },
                    Side::Target(self.target.clone(), name_of(path.as_ref())?),
                )
            }
            _ => bail!(
                "give one side as MACHINE:PATH and the other as a local path; write ./ before a local name that has a colon"
            ),
        };
        let channel = Channel::new(client, machine, target, self.options).await?;
        let style = ProgressStyle::with_template(
            "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        )?;
        let bar = ProgressBar::no_length().with_style(style);
        let mut signals = EndSignals::listen()?;
        let copied = tokio::select! {
            copied = copy(&channel, Local { side, inside: OnceLock::new() }.into(), &bar) => Some(copied),
            () = signals.recv() => None,
        };
        bar.finish_and_clear();
        let Some(listing) = copied.transpose()? else {
            note!("interrupted; the same command goes on with the copy");
            return Ok(job_summary::CANCELLED.into());
        };
        report(&listing);
        Ok(ExitCode::SUCCESS)
    }
}

/// Makes attempts until one ends in another way than by a lost connection.
async fn copy(
    channel: &Channel,
    local: Arc<Local>,
    bar: &ProgressBar,
) -> Result<Arc<Listing>, Fault> {
    let mut backoff = Backoff::new(MAX_RETRY_DELAY);
    loop {
        let (mut session, mut ends) = Session::new();
        session.connect(channel).await?;
        let (local, bar) = (local.clone(), bar.clone());
        let mut work = pin!(blocking(move || {
            local.attempt(&mut ends, &|done, size| {
                bar.set_length(size);
                bar.set_position(done);
            })
        }));
        let finished = tokio::select! {
            biased;
            result = &mut work => Some(result),
            _ = session.bridge.run() => None,
        };
        session
            .bridge
            .close(finished.as_ref().and_then(|result| result.as_ref().err().cloned()))
            .await;
        let result = match finished {
            Some(result) => result,
            None => work.await,
        };
        match result {
            Err(fault) if fault.asks_for_retry() => sleep(backoff.next_delay()).await,
            result => return result,
        }
    }
}

impl Local {
    fn attempt(&self, ends: &mut Ends, progress: Progress) -> Result<Arc<Listing>, Fault> {
        let mut inside = self.inside.get().copied();
        let result = match &self.side {
            Side::Source(tree, listing) => {
                ac_copy::send(ends, (tree, listing), &mut inside, |_| Ok(()), progress)
                    .map(|()| listing.clone())
            }
            Side::Target(typed, name) => {
                let locate = |_: &Listing, _| destination(typed, name, &mut inside);
                ac_copy::receive(ends, locate, progress).map(Arc::new)
            }
        };
        let _ = inside.map(|inside| self.inside.set(inside));
        result
    }
}

fn destination(typed: &str, name: &str, inside: &mut Option<bool>) -> Result<Destination, Fault> {
    let mut path: PathBuf =
        std::path::absolute(typed).map_err(failure("copy to", typed.as_ref()))?;
    let goes_inside = ac_copy::goes_inside(typed, &path, *inside);
    let inside = *inside.insert(goes_inside);
    path.extend(inside.then_some(name));
    let tree = Tree::open(real_path(&path)).map_err(failure("copy to", &path))?;
    // An attempt that has put the copy in place here is the last one.
    Ok(Destination { tree, inside, is_repeat: false })
}

/// Splits `MACHINE:PATH`, and gives `None` for a local path.
fn remote(text: &str) -> Option<(&str, &str)> {
    let is_drive = |name: &str| Platform::current() == Platform::Windows && name.len() == 1;
    text.split_once(':')
        .filter(|(name, _)| !name.is_empty() && !name.contains(is_separator) && !is_drive(name))
}

fn name_of(path: &Path) -> Result<String> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.map(String::from).with_context(|| {
        format!("{:?} does not end in the name of a file or a folder", path.display().to_string())
    })
}

fn report(listing: &Listing) {
    for (path, reason) in listing.left_out.iter().take(MAX_LEFT_OUT_NAMED) {
        note!("left out {path}: {reason}");
    }
    if let more @ 1.. = listing.left_out.len().saturating_sub(MAX_LEFT_OUT_NAMED) {
        note!("left out {more} more");
    }
    let files =
        listing.entries.iter().filter(|entry| matches!(entry.kind, Kind::File { .. })).count();
    note!(
        "copied {files} {}, {}",
        if files == 1 { "file" } else { "files" },
        HumanBytes(listing.size())
    );
}
