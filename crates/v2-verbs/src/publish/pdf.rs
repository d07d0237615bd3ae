//! Keeping a PDF of each wanted report.

use std::{sync::Arc, time::Duration};

use ac_os::{blocking, describe};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    input::Href,
    prune::Pruning,
    tree::{Names, Tree},
};
use crate::chromium::{Chromium, PrintError};

/// No PDF is begun after this long. The next run takes up the rest.
const TIME_FOR_ALL: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PdfTally {
    rendered: usize,
    up_to_date: usize,
    /// PDFs that could not be made or deleted. The agent's log has each cause.
    pub failed: usize,
    #[serde(flatten)]
    pub pruning: Pruning,
    /// The browser's path. It is null if there is none, or if `pdf` was false.
    browser: Option<String>,
}

pub struct Trees {
    pub html: Arc<Tree>,
    pub pdf: Arc<Tree>,
}

/// What there is to print, and with what.
pub struct Batch {
    browser: Option<Chromium>,
    /// Each report's path and its PDF's.
    stale: Vec<(String, String)>,
    up_to_date: usize,
}

impl Batch {
    /// A report that was `just_written` is stale even where file times are too coarse to show it.
    pub fn plan<'a>(
        trees: &Trees,
        wanted: impl IntoIterator<Item = &'a Href>,
        just_written: &Names,
    ) -> Self {
        let reports =
            wanted.into_iter().filter_map(|href| Some((href.as_str().to_owned(), href.pdf()?)));
        let (fresh, stale): (Vec<_>, _) = reports.partition(|(html, pdf)| {
            let printed = trees.pdf.modified(pdf);
            printed.is_some()
                && printed >= trees.html.modified(html)
                && !just_written.contains(html)
        });
        Self { browser: Chromium::find(), stale, up_to_date: fresh.len() }
    }

    /// Prints one at a time, and adds each PDF to `owned`.
    pub async fn print(self, trees: &Trees, owned: &mut Names) -> PdfTally {
        let mut tally = PdfTally { up_to_date: self.up_to_date, ..PdfTally::default() };
        let Some(browser) = self.browser else { return tally };
        let deadline = Instant::now() + TIME_FOR_ALL;
        for (html, pdf) in &self.stale {
            if Instant::now() >= deadline {
                tracing::warn!("publishing ran out of time; the next run prints the other PDFs");
                break;
            }
            match print_one(&browser, trees, html.clone(), pdf.clone()).await {
                Ok(()) => {
                    tally.rendered += 1;
                    owned.insert(pdf.clone());
                }
                Err(error) => tracing::warn!("cannot print {html:?}: {}", describe(&error)),
            }
        }
        tally.failed = self.stale.len() - tally.rendered;
        tally.browser = Some(browser.path.display().to_string());
        tally
    }
}

async fn print_one(
    browser: &Chromium,
    trees: &Trees,
    html: String,
    pdf: String,
) -> Result<(), PrintError> {
    let (from, to) = (trees.html.clone(), trees.pdf.clone());
    let printed = browser.print(blocking(move || from.read(&html)).await?).await?;
    Ok(blocking(move || to.write(&pdf, &printed)).await?)
}
