//! `publish.mirror`: a console's reports, and PDFs of them, in a folder that machines share.

mod input;
mod ledger;
mod pdf;
mod prune;
mod tree;

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Context, Idempotency, Requirement, Verb};
use cap_std::{ambient_authority, fs::Dir};
use schemars::JsonSchema;
use serde::Serialize;

use self::{
    input::{Href, Input, MAX_BODY_BYTES, Report},
    ledger::Ledger,
    pdf::{Batch, PdfTally, Trees},
    prune::{Pruning, prune},
    tree::{Names, Tree},
};

const HTML: &str = "html";
const PDF: &str = "pdf";

pub(super) fn verbs() -> Vec<Verb> {
    let need = Requirement::Capability("agent.publish.mirror".into());
    let mut verb = Verb::new("publish.mirror", need, Idempotency::Recorded, mirror)
        .destructive()
        .about(
            "Writes reports into `publish_dir`, prints them as PDF, and prunes those that this \
             machine [owns](legacy-verbs.md#publishing). One runs at a time.",
        )
        .post("/v1/publish/mirror");
    verb.max_input = MAX_BODY_BYTES;
    vec![verb]
}

/// How many files a machine has claimed.
#[derive(Serialize)]
pub struct Adopted {
    pub dest: String,
    pub html: usize,
    pub pdf: usize,
}

/// Claims every file that is in the mirror now.
pub fn adopt(dest: &Path, state: &Path) -> Result<Adopted, Fault> {
    let mut ledger = Ledger::open(state, dest)?;
    let root = Dir::open_ambient_dir(dest, ambient_authority()).map_err(failed("open", dest))?;
    for (name, owned) in [(HTML, &mut ledger.claims.html), (PDF, &mut ledger.claims.pdf)] {
        let present = root.exists(name).then(|| Tree::create(&root, name)?.list()).transpose();
        *owned = present.map_err(failed("list", &dest.join(name)))?.unwrap_or_default();
    }
    ledger.save()?;
    let (html, pdf) = (ledger.claims.html.len(), ledger.claims.pdf.len());
    Ok(Adopted { dest: dest.display().to_string(), html, pdf })
}

#[derive(Serialize, JsonSchema)]
struct Output {
    /// The machine's `publish_dir`.
    dest: String,
    html: HtmlTally,
    pdf: PdfTally,
}

#[derive(Default, Serialize, JsonSchema)]
struct HtmlTally {
    written: usize,
    /// Files that already had this content, and were not touched.
    unchanged: usize,
    /// Files that could not be written or deleted. The agent's log has each cause.
    failed: usize,
    #[serde(flatten)]
    pruning: Pruning,
}

/// One publish, while it holds the machine's turn.
struct Run {
    dest: PathBuf,
    root: Dir,
    html: Arc<Tree>,
    ledger: Ledger,
    wanted: BTreeSet<Href>,
    prunes: bool,
    written: Names,
    tally: HtmlTally,
}

async fn mirror(context: Context, input: Input) -> Result<Output, Fault> {
    input.check_totals()?;
    let unset = || Fault::new(ErrorCode::Conflict, "publish target not configured");
    let dest = context.config.publish_dir().ok_or_else(unset)?;
    let wants_pdfs = input.pdf;
    let (mut run, pdfs) = blocking(move || {
        let mut run = Run::begin(dest, &context.folders.state, input.wanted, input.prune)?;
        run.mirror_html(input.files)?;
        let pdfs = wants_pdfs.then(|| run.plan_pdfs()).transpose()?;
        Ok::<_, Fault>((run, pdfs))
    })
    .await?;
    let Some((trees, batch)) = pdfs else { return Ok(run.end(PdfTally::default())) };
    let mut tally = batch.print(&trees, &mut run.ledger.claims.pdf).await;
    blocking(move || run.settle_pdfs(&trees.pdf, &mut tally).map(|()| run.end(tally))).await
}

impl Run {
    fn begin(
        dest: PathBuf,
        state: &Path,
        wanted: BTreeSet<Href>,
        prunes: bool,
    ) -> Result<Self, Fault> {
        let ledger = Ledger::open(state, &dest)?;
        let root = std::fs::create_dir_all(&dest)
            .and_then(|()| Dir::open_ambient_dir(&dest, ambient_authority()))
            .map_err(failed("open", &dest))?;
        let html = Tree::create(&root, HTML).map_err(failed("open", &dest.join(HTML)))?.into();
        let (written, tally) = Default::default();
        Ok(Self { dest, root, html, ledger, wanted, prunes, written, tally })
    }

    fn mirror_html(&mut self, files: Vec<Report>) -> Result<(), Fault> {
        let (owned, tally) = (&mut self.ledger.claims.html, &mut self.tally);
        for Report { href, content } in files {
            let name = href.as_str();
            if self.html.holds(name, &content) {
                // It may well be another machine's.
                tally.unchanged += 1;
                if !self.ledger.is_new {
                    continue;
                }
            } else if let Err(error) = self.html.write(name, &content) {
                tracing::warn!("cannot publish {name:?}: {error}");
                tally.failed += 1;
                continue;
            } else {
                tally.written += 1;
                self.written.insert(name.into());
            }
            owned.insert(name.into());
        }
        let wanted: Names = self.wanted.iter().map(|href| href.as_str().into()).collect();
        if self.ledger.is_new {
            owned.extend(wanted.iter().filter(|name| self.html.has(name)).cloned());
        }
        if self.prunes && wanted.is_empty() {
            tally.pruning = Pruning::vetoed("wanted is empty");
        } else if self.prunes {
            tally.pruning = prune(&self.html, owned, &wanted, &mut tally.failed);
        }
        self.ledger.save()
    }

    fn plan_pdfs(&self) -> Result<(Trees, Batch), Fault> {
        let pdf = Tree::create(&self.root, PDF).map_err(failed("open", &self.dest.join(PDF)))?;
        let trees = Trees { html: self.html.clone(), pdf: pdf.into() };
        let batch = Batch::plan(&trees, &self.wanted, &self.written);
        Ok((trees, batch))
    }

    fn settle_pdfs(&mut self, tree: &Tree, tally: &mut PdfTally) -> Result<(), Fault> {
        let claims = &mut self.ledger.claims;
        // A PDF that was there already goes with its report.
        let owned_reports = self.wanted.iter().filter(|href| claims.html.contains(href.as_str()));
        claims.pdf.extend(owned_reports.filter_map(Href::pdf).filter(|name| tree.has(name)));
        if let Some(reason) = &self.tally.pruning.veto {
            tally.pruning = Pruning::vetoed(reason);
        } else if self.prunes {
            let wanted = self.wanted.iter().filter_map(Href::pdf).collect();
            tally.pruning = prune(tree, &mut claims.pdf, &wanted, &mut tally.failed);
        }
        self.ledger.save()
    }

    fn end(self, pdf: PdfTally) -> Output {
        Output { dest: self.dest.display().to_string(), html: self.tally, pdf }
    }
}

fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Fault {
    let what = format!("cannot {action} {}", path.display());
    move |error| Fault::new(ErrorCode::Failed, format!("{what}: {error}"))
}
