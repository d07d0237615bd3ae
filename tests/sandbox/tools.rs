//! The owner's tools, and the home that a repository's jobs keep.

use crate::machine::{Works::*, on_each};

#[test]
fn installed_tools_and_their_settings_are_found_without_their_credentials() {
    let set_up = r#"cd; mkdir -p .local/bin .local/share/app .cargo apps/tool/bin apps/tool/lib .npm/_cacache project/bin
        site=$(python3 -m site --user-site || true); mkdir -p "$site"; echo > "$site/own_module.py"
        echo 'cat "$(dirname "$(readlink "$0")")/../lib/data"' > apps/tool/bin/tool; chmod +x apps/tool/bin/tool
        echo data > apps/tool/lib/data; ln -s ~/apps/tool/bin/tool .local/bin; echo cached > .npm/_cacache/a
        mkdir -p .cache/ms-playwright project/.git; echo > .cache/ms-playwright/browser
        for file in .local/share/app/login .cargo/credentials.toml apps/tool/notes project/.env; do echo S3CRET > $file; done
        chmod +x project/.env; ln -s ../.env project/bin/planted
        printf 'registry=https://r.example/\r\n//r.example/:_authToken=S3CRET\r\n' > .npmrc
        printf '[include]\npath = ~/.more\n[http]\nextraHeader = S3CRET\n' >> .gitconfig; printf '[a]\nb = c\n' > .more"#;
    on_each(set_up, |machine| {
        let [own, project] =
            [".local/bin", "project/bin"].map(|it| machine.path(it).display().to_string());
        machine.home.set("PATH", format!("{own}:{project}:/usr/bin:/bin"));
        machine.check(
            "workspace_write",
            &[
                (Always, "tool | grep data"),
                (Always, "python3 -c 'import own_module'"),
                (Always, "cat ~/.cache/ms-playwright/browser"),
                (Always, "grep r.example ~/.npmrc; git config a.b; git config user.name"),
                (WithNamespaces, "grep cached ~/.npm/_cacache/a"),
                (Never, "grep S3CRET ~/.npmrc $OWNER/.npmrc"),
                (Never, "git config --list | grep S3CRET"),
                (Never, "cat $OWNER/.cargo/credentials.toml"),
                (Never, "cat $OWNER/.local/share/app/login"),
                (Never, "cat $OWNER/apps/tool/notes"),
                (Never, "cat $OWNER/project/.env"),
            ],
        );
        machine.job("sh -lc tool").ok();
    });
}

#[test]
fn a_home_lasts_for_one_repository_and_never_reaches_the_owners() {
    let set_up = "mkdir -p ~/.npm/_cacache; echo clean > ~/.npm/_cacache/a; git init -q ~/other; git worktree add -q ~/linked";
    on_each(set_up, |machine| {
        let plant = "mkdir -p ~/.npm/_cacache; echo planted | tee ~/.npm/_cacache/a ~/.bashrc";
        let find = "grep planted ~/.npm/_cacache/a && grep planted ~/.bashrc";
        let finds_none = "! grep -rs planted ~/.npm ~/.bashrc";
        machine.job(plant).ok();
        machine.owner(finds_none);
        for (folder, script) in [("app", find), ("linked", find), ("other", finds_none)] {
            machine.folder = folder;
            machine.job(script).ok();
        }
    });
}

#[test]
fn what_a_job_leaves_in_its_home_neither_stops_nor_misleads_the_next() {
    on_each("mkdir -p ~/.npm/_cacache ~/victim; echo registry=x > ~/.npmrc", |machine| {
        let trap = "cd; rm -f .npmrc .profile; ln -s $OWNER/victim/a .npmrc; mkdir .profile; ln -s $OWNER/victim .cache; chmod 0 .";
        machine.job(trap).ok();
        machine.owner("mkdir -p ~/.cache/ms-playwright");
        machine.job("grep registry ~/.npmrc").ok();
        assert_eq!(machine.owner("ls -A ~/victim"), "");
    });
}
