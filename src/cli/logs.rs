//! The daemon's own log: writing it, and printing it.

use std::{
    error::Error,
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    time::Duration,
};

use ac_config::{Folders, masking};
use ac_mask::Masker;
use ac_os::describe;
use ac_service::log::Log;
use ac_terminal::out;
use anyhow::{Result, anyhow, ensure};
use clap::Args;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

const FOLLOW_POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Logs {
    /// Keep printing lines as they are added
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    lines: usize,
}

/// Logs to the service's file, or with no folders to stderr.
pub fn start(service: Option<&Folders>) -> Result<()> {
    let level = match std::env::var("AC_AGENT_LOG") {
        Ok(level) if !level.trim().is_empty() => level
            .trim()
            .parse()
            .map_err(|_| anyhow!("AC_AGENT_LOG must be off, error, warn, info or debug"))?,
        _ => LevelFilter::INFO,
    };
    let format = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    // The MCP library would log whole messages, and each client that leaves.
    let own = Targets::new().with_default(level).with_target("rmcp", LevelFilter::OFF);
    match service.map(Log::of) {
        Some(log) => {
            format.with_writer(move || Masked(log.clone())).finish().with(own).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
        None => format.with_writer(|| Masked(io::stderr())).finish().with(own).init(),
    }
    Ok(())
}

/// Each write is one whole line of the log.
struct Masked<W>(W);

impl<W: Write> Write for Masked<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write_all(&Masker::new(masking::current()).finish_with(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Logs the error that ends a process whose stderr nobody reads.
pub fn last_word(error: &(impl Error + 'static)) {
    tracing::error!("{}", describe(error));
}

impl Logs {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let log = Log::of(folders);
        let path = log.path();
        ensure!(
            path.exists(),
            "there is no log at {}; only a service keeps one, and `ac-agent serve` logs to stderr",
            path.display()
        );
        let open = || {
            Ok::<_, io::Error>((ac_os::files::identity(&path)?, BufReader::new(File::open(&path)?)))
        };
        let (mut identity, mut file) = open()?;
        file.seek(SeekFrom::End(0))?;
        log.tail(self.lines).iter().try_for_each(|line| out!("{line}"))?;
        if !self.follow {
            return Ok(());
        }
        loop {
            // Check for rotation before reading, so that the old file is read to its end.
            let next = open().ok().filter(|(now, _)| *now != identity);
            for line in (&mut file).split(b'\n') {
                out!("{}", String::from_utf8_lossy(&line?))?;
            }
            match next {
                Some(next) => (identity, file) = next,
                None => tokio::time::sleep(FOLLOW_POLL).await,
            }
        }
    }
}
