//! Sends a job's files to the console, which is given only what it lacks.

use std::{
    cell::RefCell,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use ac_blobs::{Upload, blob_of};
use ac_console_api::{BlobState, FilesState};
use ac_protocol::files::BlobRef;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::client::Client;

const PIECE_BYTES: u64 = 1 << 20;
/// Each small file costs a round trip, so several connections send at once.
const MAX_CONNECTIONS: usize = 8;
/// The console can have removed a blob in between, if its room for files is short.
const MAX_ROUNDS: usize = 3;

/// Returns the value for the job's `files`.
pub async fn send(client: &mut Client, upload: &Upload) -> Result<BlobRef> {
    let manifest = Bytes::from(serde_json::to_vec(&upload.manifest)?);
    // A signature covers this name, so it is not taken from the console.
    let name = blob_of(&*manifest)?;
    for _ in 0..MAX_ROUNDS {
        let offer = async |client: &mut Client| client.post_bytes("files", manifest.clone()).await;
        let FilesState { missing, .. } = client.with_retries(offer).await?;
        if missing.is_empty() {
            return Ok(name);
        }
        let connections = missing.len().min(MAX_CONNECTIONS);
        let missing = &RefCell::new(missing);
        let send_some = |_| async move {
            let mut client = Client::later();
            let next = || missing.borrow_mut().pop();
            while let Some(state) = next() {
                let path = upload
                    .sources
                    .get(&state.blob)
                    .context("the console asked for another file")?;
                let sent = send_blob(&mut client, path, state).await;
                sent.with_context(|| format!("cannot send {}", path.display()))?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..connections).map(send_some)).await?;
    }
    bail!("the console does not keep the files; it may be short of room for them")
}

async fn send_blob(client: &mut Client, path: &Path, mut state: BlobState) -> Result<()> {
    let blob = state.blob;
    let mut file = File::open(path)?;
    while !state.stored {
        let length = blob.size.saturating_sub(state.offset).min(PIECE_BYTES);
        let mut piece = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(state.offset))?;
        (&file).take(length).read_to_end(&mut piece)?;
        ensure!(piece.len() as u64 == length, "it has changed meanwhile");
        let (piece, route) = (Bytes::from(piece), format!("blobs/{blob}?offset={}", state.offset));
        state = client
            .with_retries(async |client| client.post_bytes(&route, piece.clone()).await)
            .await?;
    }
    Ok(())
}
