//! Finds a browser of the Chromium family, and prints a page to PDF with it.

use std::{fs, io, path::PathBuf, time::Duration};

use ac_net::OneShotServer;
use ac_os::{
    blocking,
    platform::{Platform, folder_variable},
    programs::{Found, SearchPath, is_program},
    run::{Limits, RunError, run},
};

use crate::version_managers;

const PRINT_LIMITS: Limits = Limits { time: Duration::from_secs(60), output_bytes: 64 << 10 };
const MAX_PDF_BYTES: u64 = 256 << 20;

const NAMES: [&str; 8] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "microsoft-edge",
    "msedge",
    "brave-browser",
];

const FLAGS: [&str; 15] = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--no-pdf-header-footer",
    // The page's scripts get ten seconds of virtual time, which skips ahead while they are idle.
    "--virtual-time-budget=10000",
    // The browser must not use the desktop's keyring.
    "--password-store=basic",
    "--use-mock-keychain",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    // No request may bypass the proxy, whether to this machine or to another.
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
];

pub struct Chromium {
    pub path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum PrintError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the browser failed")]
    Run(#[from] RunError),
    /// The browser's last line of error output.
    #[error("the browser made no PDF of it: {0:.300}")]
    NoPdf(String),
    #[error("its PDF is over {} MiB", MAX_PDF_BYTES >> 20)]
    TooLarge,
}

impl Chromium {
    /// Looks where installers put one, then on the `PATH`, then under version managers.
    pub fn find() -> Option<Self> {
        let named_in = |folders: SearchPath| {
            NAMES.iter().find_map(|name| match folders.find(name)? {
                Found::Program(path) => Some(path),
                Found::Shim(_) => None,
            })
        };
        let installed = install_paths(Platform::current(), folder_variable);
        let path = installed.into_iter().find(|path| is_program(path));
        let path = path.or_else(|| named_in(SearchPath::current()));
        path.or_else(|| named_in(version_managers::search_path())).map(|path| Self { path })
    }

    /// Prints an untrusted page to PDF.
    ///
    /// A page opened as a file could frame other files, and any page could frame a local service.
    /// So the page is served over HTTP, by a proxy that serves nothing else.
    pub async fn print(&self, html: Vec<u8>) -> Result<Vec<u8>, PrintError> {
        let (is_utf8, html) = blocking(move || (str::from_utf8(&html).is_ok(), html)).await;
        let content_type = if is_utf8 { "text/html; charset=utf-8" } else { "text/html" };
        let page = OneShotServer::open(content_type, html.into()).await?;
        let scratch = ac_os::files::TempDir::new()?;
        let pdf = scratch.path().join("page.pdf");

        let mut command = ac_os::environment::command(&self.path);
        command.args(FLAGS).current_dir(scratch.path()).env("CHROME_CONFIG_HOME", scratch.path());
        // Its sandbox refuses to start as root.
        if ac_os::host::is_root() {
            command.arg("--no-sandbox");
        }
        command.args([
            format!("--user-data-dir={}", scratch.path().join("profile").display()),
            format!("--proxy-server={}", page.address),
            format!("--print-to-pdf={}", pdf.display()),
            format!("http://{}/{}", page.address, page.secret),
        ]);
        let ran = run(command, PRINT_LIMITS).await;

        let saw_the_page = page.was_taken();
        blocking(move || {
            // The scratch folder is dropped here, since removing it blocks.
            let _scratch = scratch;
            let ran = ran?;
            if fs::metadata(&pdf).is_ok_and(|file| file.len() > MAX_PDF_BYTES) {
                return Err(PrintError::TooLarge);
            }
            let is_complete = |pdf: &Vec<u8>| pdf.trim_ascii_end().ends_with(b"%%EOF");
            fs::read(pdf).ok().filter(|pdf| saw_the_page && is_complete(pdf)).ok_or_else(|| {
                let last_line = ran.stderr.text().trim_end().lines().last().map(String::from);
                PrintError::NoPdf(last_line.unwrap_or_else(|| ran.status.to_string()))
            })
        })
        .await
    }
}

fn install_paths(platform: Platform, variable: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    match platform {
        Platform::Windows => {
            let roots = ["ProgramFiles", "ProgramFiles(x86)", "LOCALAPPDATA"].map(variable);
            let programs = [
                r"Google\Chrome\Application\chrome.exe",
                r"Microsoft\Edge\Application\msedge.exe",
                r"Chromium\Application\chrome.exe",
            ];
            let in_each_root = |program| roots.iter().flatten().map(move |root| root.join(program));
            programs.into_iter().flat_map(in_each_root).collect()
        }
        Platform::MacOs => ["Google Chrome", "Microsoft Edge", "Chromium"]
            .map(|name| format!("/Applications/{name}.app/Contents/MacOS/{name}").into())
            .into(),
        Platform::Linux | Platform::Other => Vec::new(),
    }
}
