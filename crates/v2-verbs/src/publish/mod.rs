//! `publish.mirror`: a console's reports, and PDFs of them, in a folder that machines share.

mod input;
mod ledger;
mod mirror_dir;
mod pdf;
mod prune;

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
    input::{Href, Input, MAX_BODY_BYTES, ReportFile},
    ledger::Ledger,
    mirror_dir::{MirrorDir, Names},
    pdf::{MirrorDirs, PdfBatch, PdfCounts},
    prune::{Pruning, prune},
};

const HTML: &str = "html";
const PDF: &str = "pdf";

pub(super) fn verbs() -> Vec<Verb> {
    let requirement = Requirement::Capability("agent.publish.mirror".into());
    let mut verb = Verb::new("publish.mirror", requirement, Idempotency::Recorded, mirror)
        .destructive()
        .about(
            "Writes reports into `publish_dir`, prints them as PDF, and prunes those that this \
             machine [owns](legacy-verbs.md#publishing). One runs at a time.",
        )
        .post("/v1/publish/mirror");
    verb.max_input = MAX_BODY_BYTES;
    vec![verb]
}

/// How many files [`adopt`] has recorded as this machine's.
#[derive(Serialize)]
pub struct Adopted {
    pub dest: String,
    pub html: usize,
    pub pdf: usize,
}

/// Records every file that is in the mirror now as this machine's.
pub fn adopt(dest: &Path, state: &Path) -> Result<Adopted, Fault> {
    let mut ledger = Ledger::open(state, dest)?;
    let root = Dir::open_ambient_dir(dest, ambient_authority()).map_err(failed("open", dest))?;
    for (name, owned) in [(HTML, &mut ledger.files.html), (PDF, &mut ledger.files.pdf)] {
        let present = root.exists(name).then(|| MirrorDir::create(&root, name)?.list()).transpose();
        *owned = present.map_err(failed("list", &dest.join(name)))?.unwrap_or_default();
    }
    ledger.save()?;
    let html = ledger.files.html.len();
    let pdf = ledger.files.pdf.len();
    Ok(Adopted { dest: dest.display().to_string(), html, pdf })
}

#[derive(Serialize, JsonSchema)]
struct Output {
    /// The machine's `publish_dir`.
    dest: String,
    html: HtmlCounts,
    pdf: PdfCounts,
}

#[derive(Default, Serialize, JsonSchema)]
struct HtmlCounts {
    written: usize,
    /// Files that already had this content, and were not touched.
    unchanged: usize,
    /// Files that could not be written or deleted. The agent's log has each cause.
    failed: usize,
    #[serde(flatten)]
    pruning: Pruning,
}

/// One run of `publish.mirror`, which holds the ledger's lock.
struct Publisher {
    dest: PathBuf,
    root: Dir,
    html: Arc<MirrorDir>,
    ledger: Ledger,
    wanted: BTreeSet<Href>,
    prunes: bool,
    written: Names,
    counts: HtmlCounts,
}

async fn mirror(context: Context, input: Input) -> Result<Output, Fault> {
    input.check_totals()?;
    let unset = || Fault::new(ErrorCode::Conflict, "publish target not configured");
    let dest = context.config.publish_dir().ok_or_else(unset)?;
    let wants_pdfs = input.pdf;
    let (mut publisher, pdfs) = blocking(move || {
        let mut publisher =
            Publisher::begin(dest, &context.folders.state, input.wanted, input.prune)?;
        publisher.mirror_html(input.files)?;
        let pdfs = wants_pdfs.then(|| publisher.plan_pdfs()).transpose()?;
        Ok::<_, Fault>((publisher, pdfs))
    })
    .await?;
    let Some((dirs, batch)) = pdfs else { return Ok(publisher.end(PdfCounts::default())) };
    let mut counts = batch.print(&dirs, &mut publisher.ledger.files.pdf).await;
    blocking(move || publisher.finish_pdfs(&dirs.pdf, &mut counts).map(|()| publisher.end(counts)))
        .await
}

impl Publisher {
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
        let html = MirrorDir::create(&root, HTML).map_err(failed("open", &dest.join(HTML)))?.into();
        let written = Names::new();
        let counts = HtmlCounts::default();
        Ok(Self { dest, root, html, ledger, wanted, prunes, written, counts })
    }

    fn mirror_html(&mut self, files: Vec<ReportFile>) -> Result<(), Fault> {
        let owned = &mut self.ledger.files.html;
        let counts = &mut self.counts;
        for ReportFile { href, content } in files {
            let name = href.as_str();
            if self.html.has_content(name, &content) {
                // An unchanged file may be another machine's, so only a new ledger adopts it.
                counts.unchanged += 1;
                if !self.ledger.is_new {
                    continue;
                }
            } else if let Err(error) = self.html.write(name, &content) {
                tracing::warn!("cannot publish {name:?}: {error}");
                counts.failed += 1;
                continue;
            } else {
                counts.written += 1;
                self.written.insert(name.into());
            }
            owned.insert(name.into());
        }
        let wanted: Names = self.wanted.iter().map(|href| href.as_str().into()).collect();
        if self.ledger.is_new {
            owned.extend(wanted.iter().filter(|name| self.html.has(name)).cloned());
        }
        if self.prunes && wanted.is_empty() {
            counts.pruning = Pruning::vetoed("wanted is empty");
        } else if self.prunes {
            counts.pruning = prune(&self.html, owned, &wanted, &mut counts.failed);
        }
        self.ledger.save()
    }

    fn plan_pdfs(&self) -> Result<(MirrorDirs, PdfBatch), Fault> {
        let pdf =
            MirrorDir::create(&self.root, PDF).map_err(failed("open", &self.dest.join(PDF)))?;
        let dirs = MirrorDirs { html: self.html.clone(), pdf: pdf.into() };
        let batch = PdfBatch::plan(&dirs, &self.wanted, &self.written);
        Ok((dirs, batch))
    }

    fn finish_pdfs(&mut self, mirror_dir: &MirrorDir, counts: &mut PdfCounts) -> Result<(), Fault> {
        let files = &mut self.ledger.files;
        // An existing PDF belongs to the machine that owns its report.
        let owned_reports = self.wanted.iter().filter(|href| files.html.contains(href.as_str()));
        files.pdf.extend(owned_reports.filter_map(Href::pdf).filter(|name| mirror_dir.has(name)));
        if let Some(reason) = &self.counts.pruning.veto {
            counts.pruning = Pruning::vetoed(reason);
        } else if self.prunes {
            let wanted = self.wanted.iter().filter_map(Href::pdf).collect();
            counts.pruning = prune(mirror_dir, &mut files.pdf, &wanted, &mut counts.failed);
        }
        self.ledger.save()
    }

    fn end(self, pdf: PdfCounts) -> Output {
        Output { dest: self.dest.display().to_string(), html: self.counts, pdf }
    }
}

fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Fault {
    let what = format!("cannot {action} {}", path.display());
    move |error| Fault::new(ErrorCode::Failed, format!("{what}: {error}"))
}
