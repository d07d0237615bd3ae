//! Decides which local paths may be opened on the desktop, whose launcher would also run a program.

use std::path::{Component, Path, PathBuf, Prefix};

use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::PathPolicy;
use url::Url;

use super::invalid;

/// Programs, scripts, installers, bundles, and shortcuts to any of those.
const LAUNCHABLE: &str = "action apk app appimage application appref-ms appx appxbundle bash bat bundle chm cmd com command \
    cpl csh deb desktop diagcab dmg exe fileloc fish flatpak flatpakref gadget hta img inetloc inf iso jar jnlp js jse kext ksh \
    library-ms lnk mobileconfig mpkg msc msi msix msixbundle msp mst osax pif pkg pl plugin prefpane ps1 psm1 py pyc pyw pyz rb \
    rdp reg rpm run saver scf scpt scptd scr search-ms settingcontent-ms sh snap terminal tool url vb vbe vbs vhd vhdx webloc \
    workflow ws wsc wsf wsh xll zsh";

/// Returns the path that a `file:` URL or an absolute path names.
pub fn path_in(text: &str) -> Option<PathBuf> {
    if Path::new(text).is_absolute() {
        return Some(text.into());
    }
    Url::parse(text).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// Returns the path to give the launcher, if it is a plain document or folder.
pub fn openable(path: &Path, path_policy: &PathPolicy) -> Result<String, Fault> {
    // Even reading a network share's metadata would send it the user's credentials.
    let is_local = |path: &Path| !matches!(path.components().next(), Some(Component::Prefix(it)) if !matches!(it.kind(), Prefix::Disk(_)));
    let real = is_local(path).then(|| dunce::canonicalize(path).ok()).flatten();
    let real = real.filter(|real| is_local(real) && !path_policy.hides(real));
    let real = real.ok_or_else(|| Fault::new(ErrorCode::NotFound, "no such document"))?;
    let is_launchable = |path: &Path| {
        path.extension()
            .is_some_and(|end| LAUNCHABLE.split(' ').any(|it| end.eq_ignore_ascii_case(it)))
    };
    if !(real.is_file() || real.is_dir())
        || ac_os::programs::is_program(&real)
        || is_launchable(&real)
    {
        return Err(invalid(
            "only a document or a folder is opened, and no program, script, installer or shortcut",
        ));
    }
    let text = real.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or_else(|| invalid("the path is not printable text"))
}
