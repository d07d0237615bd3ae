//! Many machines in one process, for the benchmark's measures `fleet` and `queue`.
//!
//! Each pairs by an enrolment token and holds a link as an agent does, but runs no job: it prints
//! the job's id as the job's output. A line goes to stdout whenever all of them are connected, and
//! for each job of the form `sleep SECONDS`, which takes that long.

mod dialler;
mod machine;
mod pairing;

use std::{path::PathBuf, sync::Arc};

use ac_protocol::frame::Offer;
use anyhow::Result;
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use self::{dialler::Dialler, machine::Machine};

/// Machines that pair at once.
const PAIRINGS_AT_ONCE: usize = 16;

#[derive(Parser)]
struct Arguments {
    /// The console's address on loopback
    #[arg(long)]
    address: std::net::SocketAddr,
    /// Its self-signed certificate
    #[arg(long)]
    certificate: PathBuf,
    /// An enrolment token with a use for each machine
    #[arg(long, env = "ENROLMENT_TOKEN")]
    token: String,
    #[arg(long)]
    machines: usize,
    /// What each machine offers, as JSON
    #[arg(long)]
    offer: String,
}

#[tokio::main(flavor = "current_thread")]
#[expect(clippy::print_stdout, reason = "the benchmark reads it")]
async fn main() -> Result<()> {
    let Arguments { address, certificate, token, machines, offer } = Arguments::parse();
    let dialler = Dialler::new(address, &certificate)?;
    let offer: Arc<Offer> = Arc::new(serde_json::from_str(&offer)?);
    let credentials: Vec<_> = stream::iter(0..machines)
        .map(|number| pairing::enrol(&dialler, format!("machine-{number}"), &offer, &token))
        .buffered(PAIRINGS_AT_ONCE)
        .try_collect()
        .await?;

    let (connected, mut count) = watch::channel(0);
    for credential in credentials {
        let machine = Machine::new(credential, offer.clone(), dialler.clone(), connected.clone());
        tokio::spawn(machine.run());
    }
    loop {
        count.wait_for(|&count| count == machines).await?;
        println!("all connected");
        count.wait_for(|&count| count < machines).await?;
        println!("one dropped");
    }
}
