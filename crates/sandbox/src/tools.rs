//! Where tools keep their programs, packages and settings in a home folder.
//!
//! A job sees only what is listed, so no list of the places that hold credentials has to be
//! complete. Each list has its paths with spaces between them.

pub struct ToolFolder {
    /// The variable that moves the folder, if there is one.
    pub variable: &'static str,
    /// Its usual place, below the home folder.
    pub default: &'static str,
    /// The parts that hold installed programs and packages. `.` is the whole folder.
    pub installed: &'static str,
    /// The parts that a tool fills by itself, and must be able to write.
    pub caches: &'static str,
    /// The files that a job gets a copy of, without their credentials.
    pub settings: &'static str,
}

const NONE: ToolFolder =
    ToolFolder { variable: "", default: "", installed: "", caches: "", settings: "" };

const fn installed(variable: &'static str, default: &'static str) -> ToolFolder {
    ToolFolder { variable, default, installed: ".", ..NONE }
}

const fn cache(variable: &'static str, default: &'static str) -> ToolFolder {
    ToolFolder { variable, default, caches: ".", ..NONE }
}

pub const FOLDERS: &[ToolFolder] = &[
    ToolFolder {
        installed: ".bun/bin .bun/install/global .cabal/bin .cabal/store .deno/bin .dotnet/tools .elan \
            .fnm .fonts .gem/ruby .ghcup .goenv .jdks .jenv .julia/juliaup .linuxbrew .nix-profile \
            .nodenv .npm-global .opam .rvm .rye/py .rye/shims .swiftly anaconda3 micromamba \
            miniconda3 miniforge3 perl5 sdk .conda/envs Library/Python Library/Caches/ms-playwright \
            Library/pnpm/global",
        caches: ".bun/install/cache .bundle/cache .cabal/packages .ccache .conda/pkgs .hex/packages \
            .ivy2/cache .julia/artifacts .julia/compiled .julia/packages .m2/repository .m2/wrapper \
            .node-gyp .nuget/packages .pnpm-store .pub-cache/hosted .sbt/boot .stack/programs \
            .stack/snapshots .yarn/berry/cache",
        settings: ".condarc .editorconfig .gemrc .gitconfig .m2/settings.xml .m2/toolchains.xml \
            .npmrc .nvmrc .pip/pip.conf .python-version .tool-versions .yarnrc .yarnrc.yml",
        ..NONE
    },
    ToolFolder {
        variable: "XDG_CACHE_HOME",
        default: ".cache",
        installed: "Cypress ms-playwright ms-playwright-go puppeteer pypoetry/virtualenvs selenium",
        caches: "bazelisk ccache composer/files coursier deno electron go-build node node-gyp pip \
            pnpm pre-commit pypoetry/artifacts pypoetry/cache sccache uv yarn zig",
        ..NONE
    },
    ToolFolder {
        variable: "XDG_CONFIG_HOME",
        default: ".config",
        installed: "composer/vendor nvm yarn/global",
        settings: "git/attributes git/config git/ignore go/env mise/config.toml pip/pip.conf \
            pnpm/rc pypoetry/config.toml uv/uv.toml",
        ..NONE
    },
    ToolFolder {
        variable: "XDG_DATA_HOME",
        default: ".local/share",
        installed: "fnm fonts gem/ruby mise pipx pnpm/global uv/python uv/tools virtualenvs",
        caches: "pnpm/store virtualenv",
        ..NONE
    },
    ToolFolder { variable: "XDG_STATE_HOME", default: ".local/state", ..NONE },
    ToolFolder {
        variable: "PYTHONUSERBASE",
        default: ".local",
        installed: "bin include lib lib64 libexec pipx",
        ..NONE
    },
    ToolFolder {
        variable: "CARGO_HOME",
        default: ".cargo",
        installed: "bin",
        caches: "git registry",
        settings: "config config.toml",
    },
    ToolFolder { variable: "GOPATH", default: "go", installed: "bin", caches: "pkg", ..NONE },
    ToolFolder {
        variable: "GRADLE_USER_HOME",
        default: ".gradle",
        installed: "jdks",
        caches: "caches wrapper",
        settings: "gradle.properties",
    },
    ToolFolder { variable: "npm_config_cache", default: ".npm", caches: "_cacache _npx", ..NONE },
    cache("GOCACHE", ""),
    cache("GOMODCACHE", ""),
    cache("PIP_CACHE_DIR", ""),
    cache("UV_CACHE_DIR", ""),
    cache("YARN_CACHE_FOLDER", ""),
    installed("ANDROID_HOME", "Android/Sdk"),
    installed("ASDF_DATA_DIR", ".asdf"),
    installed("CONDA_PREFIX", ""),
    installed("DOTNET_ROOT", ""),
    installed("GOROOT", ""),
    installed("JAVA_HOME", ""),
    installed("NVM_DIR", ".nvm"),
    installed("PLAYWRIGHT_BROWSERS_PATH", ""),
    installed("PYENV_ROOT", ".pyenv"),
    installed("RBENV_ROOT", ".rbenv"),
    installed("RUSTUP_HOME", ".rustup"),
    installed("SDKMAN_DIR", ".sdkman"),
    installed("VOLTA_HOME", ".volta"),
];

/// These name the certificates that the machine trusts.
pub const CERTIFICATE_VARIABLES: [&str; 9] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];

/// These name a settings file, of which a job gets a copy without its credentials.
pub const SETTINGS_VARIABLES: [&str; 5] = [
    "GIT_CONFIG_GLOBAL",
    "NPM_CONFIG_USERCONFIG",
    "PIP_CONFIG_FILE",
    "UV_CONFIG_FILE",
    "npm_config_userconfig",
];
