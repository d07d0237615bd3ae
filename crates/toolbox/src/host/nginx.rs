//! `nginx_inspect`. It reads the files, since `nginx -T` needs root and creates logs and folders.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::{
    Context, Idempotency, Verb, invalid,
    paths::{PathScope, failure},
    tool,
};
use regex::bytes::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    refused,
    runner::{QUERY_LIMITS, Runner},
    text,
};

const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_SITES: usize = 500;
const MAX_NAME_BYTES: usize = 255;
/// Where Debian, Red Hat, Alpine and Homebrew keep sites, and whether those are in use.
const SITE_FOLDERS: [(&str, bool); 5] = [
    ("sites-enabled", true),
    ("conf.d", true),
    ("http.d", true),
    ("servers", true),
    ("sites-available", false),
];
/// The name of a directive, header or variable whose value is a credential.
const SECRET_NAME: &str = r"[\w$-]*(?:authorization|passw|secret|token|key|cookie|credential|[_-]auth\b|secure_link_md5)[\w-]*";

pub fn verbs() -> Vec<Verb> {
    vec![tool("ops", "nginx_inspect", Idempotency::Safe, inspect).about(
        "Gives nginx's version, its main configuration and a summary of each site, or with `site` \
         that site's file: up to 256 KiB, with credentials masked. It changes and tests nothing.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// The name of a site's file, with or without `.conf`.
    site: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Inspection {
    text: String,
    /// The file that the text is from.
    path: String,
    truncated: bool,
    version: Option<String>,
    /// The first 500 by name.
    sites: Vec<NginxSite>,
    /// How many sites there are, listed or not.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NginxSite {
    name: String,
    enabled: bool,
    server_names: Vec<String>,
    listen: Vec<String>,
}

struct SiteFile {
    name: String,
    path: PathBuf,
    enabled: bool,
}

async fn inspect(context: Context, input: Input) -> Result<Inspection, Fault> {
    if let Some(site) = &input.site {
        check_name(site)?;
    }
    let runner = Runner::new(&context).await;
    let build = runner.run("nginx", &["-V"], QUERY_LIMITS).await?.succeeded()?.stderr;
    let word = |start: &str| build.split_whitespace().find_map(|word| word.strip_prefix(start));
    let version = word("nginx/").map(String::from);
    let main = Path::new(word("--prefix=").unwrap_or("/usr/local/nginx"))
        .join(word("--conf-path=").unwrap_or("conf/nginx.conf"));
    PathScope::with(&context, move |path_scope| {
        let mut files = site_files(main.parent().unwrap_or(&main));
        let mut path = main;
        if let Some(site) = input.site {
            files.retain(|it| it.name == site || it.name.strip_suffix(".conf") == Some(&site));
            let unknown = || Fault::new(ErrorCode::NotFound, format!("nginx has no site {site}"));
            path = files.first().ok_or_else(unknown)?.path.clone();
        }
        let (text, truncated) = read(path_scope, &path)?;
        let total = files.len();
        let sites =
            files.into_iter().take(MAX_SITES).map(|file| file.summary(path_scope)).collect();
        Ok(Inspection {
            text,
            path: path.to_string_lossy().into(),
            truncated,
            version,
            sites,
            total,
        })
    })
    .await
}

fn check_name(name: &str) -> Result<(), Fault> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(invalid("a site's name has only letters, digits, `.`, `_` and `-`, and is no path"))
}

/// Lists the sites' files. A caller's name is looked up in this list, and never joined to a path.
fn site_files(root: &Path) -> Vec<SiteFile> {
    let mut files = Vec::new();
    for (folder, is_included) in SITE_FOLDERS {
        for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = entry.path();
            // Keys and password files are often kept beside the sites in these.
            let is_site = !folder.ends_with(".d") || name.ends_with(".conf");
            if is_site && check_name(&name).is_ok() && path.is_file() {
                files.push(SiteFile { name, path, enabled: is_included });
            }
        }
    }
    files.sort_by(|one, other| one.name.cmp(&other.name));
    files.dedup_by(|later, first| later.name == first.name && !later.enabled);
    files
}

/// Returns a file's masked text, and whether it was truncated. It refuses a symlink to a denied
/// path.
fn read(path_scope: &PathScope, path: &Path) -> Result<(String, bool), Fault> {
    let target = real(path);
    if path_scope.forbidden().any(|denied| target.starts_with(denied)) {
        return Err(refused(format!("{} leads to a path that is denied", path.display())));
    }
    let start = || -> io::Result<_> {
        let mut file = File::open(&target)?;
        let mut bytes = Vec::new();
        file.by_ref().take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok((bytes, file.metadata()?.len() > MAX_FILE_BYTES))
    };
    let (bytes, truncated) = start().map_err(failure("read", path))?;
    Ok((without_credentials(&text::decode(&bytes, truncated)), truncated))
}

fn without_credentials(config: &str) -> String {
    static MAP: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(&format!(r"(\bmap\s+{SECRET_NAME}\s+\S+\s*\{{)[^}}]*")));
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#"(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^;{\n])+"#;
        text::pattern(&format!(r#"(({SECRET_NAME}|\bbearer)["']?[\s=:]+){value}"#))
    });
    let config = MAP.replace_all(config.as_bytes(), b"${1} *** ");
    let config = SETTING.replace_all(&config, |found: &Captures| {
        let is_plain = found[2].ends_with(b"certificate_key") || &found[2] == b"server_tokens";
        if is_plain { found[0].to_vec() } else { [&found[1], text::MASK.as_bytes()].concat() }
    });
    text::without_url_passwords(&String::from_utf8_lossy(&config))
}

impl SiteFile {
    /// Summarises the site. One whose file cannot be read is still listed by name.
    fn summary(self, path_scope: &PathScope) -> NginxSite {
        let (config, _) = read(path_scope, &self.path).unwrap_or_default();
        let code: Vec<_> = config.lines().filter_map(|line| line.split('#').next()).collect();
        let code = code.join(" ");
        let values = |directive: &'static str| {
            code.split([';', '{', '}']).filter_map(move |statement| {
                let (name, value) = statement.trim().split_once(char::is_whitespace)?;
                (name == directive).then(|| value.trim())
            })
        };
        let names = values("server_name").flat_map(str::split_whitespace);
        NginxSite {
            server_names: names.map(String::from).collect(),
            listen: values("listen").map(String::from).collect(),
            name: self.name,
            enabled: self.enabled,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_wherever_a_configuration_holds_them() {
        for config in [
            r#"proxy_set_header Authorization "Basic a;hunter2";"#,
            "proxy_set_header 'X-Api-Key'\n  hunter2;",
            "set $db_password hunter2; listen 80;",
            "proxy_pass http://me:hunter2@backend;",
            "proxy_pass http://backend/?token=hunter2;",
            r#"if ($http_x_token != "hunter2") { return 403; }"#,
            "map $http_x_api_key $known {\n hunter2 1;\n}",
            r#"secure_link_md5 "$uri hunter2";"#,
            "# password: hunter2",
        ] {
            let masked = without_credentials(config);
            assert!(masked.contains("***") && !masked.contains("hunter2"), "{masked}");
        }
        let plain = "server_tokens off; ssl_certificate_key /a.key; proxy_pass http://b:80/;";
        assert_eq!(without_credentials(plain), plain);
    }
}
