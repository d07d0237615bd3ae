//! Keeps an up-to-date PDF of each wanted report.

use std::{sync::Arc, time::Duration};

use ac_os::{blocking, describe};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    input::Href,
    mirror_dir::{MirrorDir, Names},
    prune::Pruning,
};
use crate::chromium::{Chromium, PrintError};

/// No PDF is started after this long. The next run prints the rest.
const BATCH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PdfCounts {
    rendered: usize,
    up_to_date: usize,
    /// PDFs that could not be made or deleted. The agent's log has each cause.
    pub failed: usize,
    #[serde(flatten)]
    pub pruning: Pruning,
    /// The browser's path. It is null if there is none, or if `pdf` was false.
    browser: Option<String>,
}

pub struct MirrorDirs {
    pub html: Arc<MirrorDir>,
    pub pdf: Arc<MirrorDir>,
}

/// The reports whose PDFs are stale, and the browser to print them with.
pub struct PdfBatch {
    browser: Option<Chromium>,
    /// Each report's path and its PDF's.
    stale: Vec<(String, String)>,
    up_to_date: usize,
}

impl PdfBatch {
    /// Finds the stale PDFs. That of a report in `just_written` is stale even if file times are too
    /// coarse to show it.
    pub fn plan<'a>(
        dirs: &MirrorDirs,
        wanted: impl IntoIterator<Item = &'a Href>,
        just_written: &Names,
    ) -> Self {
        let reports =
            wanted.into_iter().filter_map(|href| Some((href.as_str().to_owned(), href.pdf()?)));
        let (fresh, stale): (Vec<_>, _) = reports.partition(|(html, pdf)| {
            let printed = dirs.pdf.modified(pdf);
            printed.is_some() && printed >= dirs.html.modified(html) && !just_written.contains(html)
        });
        Self { browser: Chromium::find(), stale, up_to_date: fresh.len() }
    }

    /// Prints one at a time, and adds each PDF to `owned`.
    pub async fn print(self, dirs: &MirrorDirs, owned: &mut Names) -> PdfCounts {
        let mut counts = PdfCounts { up_to_date: self.up_to_date, ..PdfCounts::default() };
        let Some(browser) = self.browser else { return counts };
        let deadline = Instant::now() + BATCH_TIMEOUT;
        for (html, pdf) in &self.stale {
            if Instant::now() >= deadline {
                tracing::warn!("publishing ran out of time; the next run prints the other PDFs");
                break;
            }
            match print_one(&browser, dirs, html.clone(), pdf.clone()).await {
                Ok(()) => {
                    counts.rendered += 1;
                    owned.insert(pdf.clone());
                }
                Err(error) => tracing::warn!("cannot print {html:?}: {}", describe(&error)),
            }
        }
        counts.failed = self.stale.len() - counts.rendered;
        counts.browser = Some(browser.path.display().to_string());
        counts
    }
}

async fn print_one(
    browser: &Chromium,
    dirs: &MirrorDirs,
    html: String,
    pdf: String,
) -> Result<(), PrintError> {
    let from = dirs.html.clone();
    let to = dirs.pdf.clone();
    let printed = browser.print(blocking(move || from.read(&html)).await?).await?;
    Ok(blocking(move || to.write(&pdf, &printed)).await?)
}
