//! Where a remote's repository is on the web.

use std::{net::IpAddr, sync::LazyLock};

use ac_os::environment;
use regex::Regex;

use crate::Git;

/// A repository on a server. It has none of the credentials that its URL may hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// In lower case, with no port.
    pub host: String,
    /// Such as `owner/name` or `group/subgroup/name`.
    pub path: String,
    /// Such as `https://host:8443`. For SSH it is a guess.
    pub web_root: String,
    is_ssh: bool,
}

impl Address {
    /// Returns `None` for a folder, and for whatever else names no server.
    pub fn parse(url: &str) -> Option<Self> {
        static FORMS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            let host = r"(?:[^/]*@)?(?<host>\w[\w.-]+)";
            let path = r"/*(?<path>[^:/].*?)(?:\.git)?/*$";
            let full = format!(r"^(?<scheme>[A-Za-z+]+)://{host}(?<port>:\d+)?/{path}");
            [full, format!("^{host}:{path}")].map(|it| Regex::new(&it).expect("it is valid"))
        });
        let parts = FORMS[usize::from(!url.contains("://"))].captures(url)?;
        let part = |name| parts.name(name).map(|it| it.as_str().to_lowercase());
        let scheme = part("scheme").unwrap_or_else(|| "ssh".into());
        let (host, path) = (part("host")?, parts["path"].to_owned());
        match &*scheme {
            "file" => None,
            "http" | "https" => {
                let web_root = format!("{scheme}://{host}{}", part("port").unwrap_or_default());
                let host = host.strip_prefix("www.").unwrap_or(&host).into();
                Some(Self { host, path, web_root, is_ssh: false })
            }
            _ => Some(Self::on_host(&host, path, scheme.contains("ssh"))),
        }
    }

    pub fn owner(&self) -> &str {
        self.path.split('/').next().unwrap_or_default()
    }

    pub fn is_same_repository(&self, other: &Self) -> bool {
        self.host == other.host && self.path.eq_ignore_ascii_case(&other.path)
    }

    fn on_host(host: &str, path: String, is_ssh: bool) -> Self {
        // GitHub and GitLab take SSH on port 443 under these names.
        let plain = ["ssh.", "altssh."].iter().find_map(|it| host.strip_prefix(it));
        let host = plain.filter(|it| it.contains('.')).unwrap_or(host);
        Self { host: host.into(), path, web_root: format!("https://{host}"), is_ssh }
    }

    /// Takes the host from the output of `ssh -G`. An IP address is no better than a full name.
    fn with_ssh_settings(self, settings: &str) -> Self {
        let host = settings.lines().find_map(|line| line.strip_prefix("hostname "));
        match host.map(str::trim) {
            Some(host) if host.parse::<IpAddr>().is_err() || !self.host.contains('.') => {
                Self::on_host(&host.to_lowercase(), self.path, true)
            }
            _ => self,
        }
    }
}

impl Git<'_> {
    /// Returns a URL's address, with the real host in place of an alias of the owner's ssh.
    pub(crate) async fn address(self, url: &str) -> Option<Address> {
        let address = Address::parse(url)?;
        if !address.is_ssh || ["github.com", "gitlab.com"].contains(&&*address.host) {
            return Some(address);
        }
        let configured = self.setting("core.sshCommand").await;
        let variable =
            environment::variable("GIT_SSH_COMMAND").and_then(|it| it.into_string().ok());
        let ssh = variable.or(configured).unwrap_or_else(|| r#""${GIT_SSH:-ssh}""#.into());
        // As an alias, the command goes through the same shell as it does for a push.
        let alias = [("alias.ac-ssh".into(), format!("!{ssh}"))];
        let written = written_host(url, &address.host);
        let settings = self.with_settings(&alias).local(&["ac-ssh", "-G", written]).await;
        Some(address.with_ssh_settings(&settings.unwrap_or_default()))
    }
}

/// The host as a URL has it, since ssh's patterns tell capitals apart.
fn written_host<'a>(url: &'a str, host: &'a str) -> &'a str {
    let is_it = |word: &&str| word.to_lowercase().ends_with(host) && !word.starts_with('-');
    url.split(['@', ':', '/']).find(is_it).unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(address: Address) -> String {
        format!("{} {}/{}", address.host, address.web_root, address.path)
    }

    #[test]
    fn every_form_of_url_gives_its_page_without_credentials() {
        for (url, expected) in [
            ("https://u:p@ss@GitHub.com/o/r.git/", "github.com https://github.com/o/r"),
            ("git@github.com:o/my.repo.git", "github.com https://github.com/o/my.repo"),
            ("ssh://git@ssh.github.com:443/o/r", "github.com https://github.com/o/r"),
            ("work:/group/sub/r", "work https://work/group/sub/r"),
            ("http://git.test:3000/o/r.git", "git.test http://git.test:3000/o/r"),
        ] {
            assert_eq!(Address::parse(url).map(page).as_deref(), Some(expected), "{url}");
        }
        for url in ["/srv/a:b/r", "../r", r"C:\repos\r", "file:///srv/r", "ext::sh", "-oX:r", "r"] {
            assert_eq!(Address::parse(url), None, "{url}");
        }
    }

    #[test]
    fn an_alias_gives_way_to_its_host() {
        for (url, settings, host) in [
            ("git@work:o/r", "user git\nhostname ssh.github.com\nport 443", "github.com"),
            ("git@github.com-work:o/r", "hostname github.com", "github.com"),
            ("git@work:o/r", "hostname 10.0.0.1", "10.0.0.1"),
            ("git@git.corp:o/r", "hostname 10.0.0.1", "git.corp"),
            ("git@work:o/r", "", "work"),
        ] {
            assert_eq!(Address::parse(url).unwrap().with_ssh_settings(settings).host, host);
        }
        assert_eq!(written_host("git@Work:o/r", "work"), "Work");
    }
}
