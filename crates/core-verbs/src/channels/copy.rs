//! The machine's side of a copy, within the paths that its policy allows.

use std::{
    io::{self, BufReader},
    path::{Component, Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use ac_channel::{Bridge, Connection, Ends};
use ac_config::masking;
use ac_copy::{Destination, Listing, Tree, failure};
use ac_git::is_git_internal;
use ac_mask::Secrets;
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault, channel::MAX_DATA_BYTES, job::Permission};
use ac_verb::{PathScope, invalid, paths::ResolvedPath, repos};
use tokio::sync::OwnedSemaphorePermit;

use crate::Context;

pub struct Transfer {
    scope: PathScope,
    /// As the user has typed it.
    typed: String,
    path: PathBuf,
    direction: Direction,
}

enum Direction {
    /// With the name that the copy has inside a folder.
    Upload(String),
    Download(Arc<Secrets>),
}

impl Transfer {
    pub async fn upload(context: &Context, path: &str, name: &str) -> Result<Self, Fault> {
        if context.config.policy.max_permission() == Permission::ReadOnly {
            return Err(super::read_only());
        } else if !matches!(
            Vec::from_iter(Path::new(name).components())[..],
            [Component::Normal(_)]
        ) {
            return Err(invalid("`name` is the name of one file or folder"));
        }
        Self::new(context, path, Direction::Upload(name.into())).await
    }

    pub async fn download(context: &Context, path: &str) -> Result<Self, Fault> {
        Self::new(context, path, Direction::Download(masking::refresh(&context.config))).await
    }

    async fn new(context: &Context, typed: &str, direction: Direction) -> Result<Self, Fault> {
        let (typed, absolute) = (typed.to_owned(), absolute(context, typed).await?);
        let find = move |scope: &PathScope| {
            Ok(Self { path: resolve(scope, &absolute)?, scope: scope.clone(), typed, direction })
        };
        PathScope::with(context, find).await
    }

    /// Makes one attempt. The client makes the next, over a new channel.
    pub async fn serve(self, client: Connection, slot: OwnedSemaphorePermit) {
        let Some(attachment) = client.into_attachment().await else { return };
        let (mut bridge, mut ends) = Bridge::new(Duration::ZERO);
        bridge.stream.accept(attachment);
        let mut work = pin!(blocking(move || {
            let _slot = slot;
            self.run(&mut ends)
        }));
        let result = tokio::select! {
            result = &mut work => result,
            _ = bridge.run() => return,
        };
        match result {
            Ok(()) => drop(bridge.run().await),
            Err(fault) => bridge.close(Some(fault)).await,
        }
    }

    fn run(&self, ends: &mut Ends) -> Result<(), Fault> {
        match &self.direction {
            Direction::Upload(name) => ac_copy::receive(
                ends,
                |listing, inside| self.destination(name, listing, inside),
                &|_, _| {},
            )
            .map(drop),
            Direction::Download(secrets) => {
                let tree = open(self.path.clone()).map_err(failure("read", &self.path))?;
                let listing = tree.list(|path| !self.scope.allows(path))?;
                let check = |file: &std::fs::File| {
                    io::copy(
                        &mut BufReader::with_capacity(MAX_DATA_BYTES, secrets.refuse_in(file)),
                        &mut io::sink(),
                    )
                    .map(drop)
                };
                let names = serde_json::json!(listing).to_string();
                secrets.refuse(names.as_bytes()).map_err(failure("list", &self.path))?;
                ac_copy::send(ends, (&tree, &listing), &mut None, check, &|_, _| {})
            }
        }
    }

    fn destination(
        &self,
        name: &str,
        listing: &Listing,
        earlier: Option<bool>,
    ) -> Result<Destination, Fault> {
        let inside = ac_copy::goes_inside(&self.typed, &self.path, earlier);
        let path =
            if inside { resolve(&self.scope, &self.path.join(name))? } else { self.path.clone() };
        let tree = open(path.clone()).map_err(failure("copy to", &path))?;
        // The copy is built beside its target.
        let places = listing.entries.iter().map(|entry| tree.path_of(&entry.path));
        if let Some(place) =
            places.chain(path.parent().map(Into::into)).find(|it| !self.scope.allows(it))
        {
            return Err(refused(&place));
        }
        Ok(Destination { tree, inside, is_repeat: earlier.is_some() })
    }
}

/// A path that is not absolute begins with a repository's name.
async fn absolute(context: &Context, typed: &str) -> Result<PathBuf, Fault> {
    if let Ok(path) = PathScope::absolute(typed) {
        return Ok(path);
    }
    let repos = repos::catalog(context).await?.repos;
    let below = repos
        .iter()
        .find_map(|repo| Some(repo.path.join(Path::new(typed).strip_prefix(&repo.name).ok()?)));
    below.ok_or_else(|| {
        let message = format!("a path on the machine begins with /, ~/ or a repository's name, and \"{typed:.200}\" does not");
        Fault::new(ErrorCode::NotFound, message)
    })
}

fn resolve(scope: &PathScope, path: &Path) -> Result<PathBuf, Fault> {
    let real = scope.resolve(&path.to_string_lossy()).map_err(|fault| match fault.code {
        ErrorCode::Policy => refused(path),
        _ => fault,
    })?;
    if is_git_internal(&real) {
        let message = "git's own folders are not copied, since they can hold tokens and hooks";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    Ok(real)
}

fn refused(path: &Path) -> Fault {
    let advice = "it allows its repositories, or what its owner gives to `ac-agent policy set paths`, but no credentials";
    Fault::new(
        ErrorCode::Policy,
        format!("the machine's policy does not allow {}; {advice}", path.display()),
    )
}

fn open(path: PathBuf) -> io::Result<Tree> {
    ResolvedPath::open(path).map(|ResolvedPath { parent, name, path }| Tree { parent, name, path })
}
