//! What a job can read and write.

use crate::{
    machine::{Works::*, on_each, python},
    support::{assert_has, read},
};

#[test]
fn a_job_reads_the_system_and_its_workspace_and_nothing_else_of_the_owners() {
    let set_up = "cd; mkdir -p Documents other .newtool .ssh mail notes .aws .kube .local/state/ac-agent
        for file in Documents/taxes other/.env .newtool/login .ssh/id mail/inbox notes/open notes/closed \
            .aws/config .kube/config .local/state/ac-agent/credential.json; do echo secret > $file; done
        ln -s ~/Documents/taxes app/link";
    on_each(set_up, |machine| {
        machine.policy(
            "hidden = ['~/mail', '~/notes/closed']\nreadable = ['~/notes', '~/mail', '~/.aws']",
        );
        let ran = machine.check("workspace_write", &[
            (Always, "cat file /etc/hosts; ls /usr/bin > /dev/null; cat $OWNER/notes/open ~/notes/open"),
            (Always, "cat $OWNER/.aws/config"),
            (Never, "cat $OWNER/Documents/taxes"),
            (Never, "cat $OWNER/.ssh/id"),
            (Never, "cat link"),
            (Never, "ls $OWNER/Documents"),
            (Never, "cat ../other/.env"),
            (Never, "cat $OWNER/.newtool/login"),
            (Never, "cat $OWNER/mail/inbox"),
            (Never, "cat $OWNER/notes/closed"),
            (Never, "cat $OWNER/.config/ac-agent/agent.toml"),
            (Never, "cat $OWNER/.local/state/ac-agent/credential.json"),
        ]);
        assert_has(ran.err(), "Documents/taxes; `ac-agent policy set readable --add /");
        assert_has(ran.err(), ".ssh/id; it is hidden from jobs");

        machine.policy("readable = ['~']");
        machine.check(
            "read_only",
            &[
                (Always, "cat $OWNER/Documents/taxes; echo x > ~/own"),
                (Never, "cat $OWNER/.kube/config"),
                (Never, "cat $OWNER/.local/state/ac-agent/credential.json"),
            ],
        );
    });
}

#[test]
fn a_job_watches_only_the_folders_that_it_can_read() {
    let watch = |folder: &str, then: &str| {
        python(&format!(
            r#"import ctypes, os; c = ctypes.CDLL(None); it = c.inotify_init()
assert [c.inotify_add_watch(it, os.fsencode(path), 0x100) for path in ("/usr", {folder})] == [1, 2]; {then}"#
        ))
    };
    let sees_new_file = r#"open("new", "w"); assert b"new" in os.read(it, 99); os.remove("new")"#;
    let (own, owners) = (r#"".""#, r#"os.environ["OWNER"] + "/Documents""#);
    on_each("mkdir ~/Documents; ln -s ~/Documents link", |machine| {
        machine.check(
            "workspace_write",
            &[
                (OnLinux, &watch(own, sees_new_file)),
                (NeverOnLinux, &watch(owners, "")),
                (NeverOnLinux, &watch(r#""link""#, "")),
            ],
        );
    });
}

#[test]
fn a_path_that_changes_during_the_call_gets_no_watch_on_the_owners_folder() {
    let race = python(
        r#"import ctypes, os, threading, time; c = ctypes.CDLL(None); it = c.inotify_init()
owners = os.fsencode(os.environ["OWNER"] + "/Documents"); path = ctypes.create_string_buffer(4096)
def swap():
    while True:
        for text in (b"/usr", owners): c.strcpy(path, text)
threading.Thread(target=swap, daemon=True).start()
wanted, end = " ino:%x " % int(open("inode").read()), time.monotonic() + 4
while wanted not in open(f"/proc/self/fdinfo/{it}").read():
    assert time.monotonic() < end
    for _ in range(100): c.inotify_add_watch(it, path, 0x100)"#,
    );
    on_each("mkdir ~/Documents; ls -di ~/Documents | awk '{print $1}' > inode", |machine| {
        machine.check("workspace_write", &[(NeverOnLinux, &race)]);
    });
}

#[test]
fn watches_work_through_copied_descriptors_and_after_many_have_been_closed() {
    let watch = python(
        r#"import ctypes, os; c = ctypes.CDLL(None)
first, second = c.inotify_init(), c.inotify_init1(os.O_NONBLOCK)
copy = os.dup(second); os.close(second)
for _ in range(300):
    it = c.inotify_init(); assert c.inotify_add_watch(it, b".", 0x100) == 1; os.close(it)
if os.fork() == 0: os._exit(c.inotify_add_watch(copy, b".", 0x100) != 1)
assert os.wait()[1] == 0 and c.inotify_add_watch(first, b".", 0x200) == 1
open("made", "w"); assert b"made" in os.read(copy, 99)
os.remove("made"); assert b"made" in os.read(first, 99)
os.dup2(copy, first); assert c.inotify_add_watch(first, b".", 0x200) == 1
open("again", "w"); os.remove("again"); assert os.read(copy, 99)[4:6] == bytes([0, 2])"#,
    );
    on_each("true", |machine| {
        machine.check("workspace_write", &[(OnLinux, &watch)]);
    });
}

#[test]
fn a_job_changes_its_workspace_and_the_writable_folders_and_nothing_else() {
    let set_up = "cd; mkdir shared seen; for name in a b c d; do echo kept > seen/$name; done; ln -s ~/seen/a app/link";
    on_each(set_up, |machine| {
        machine.policy("readable = ['~/seen']\nwritable = ['~/shared']");
        let set_mode =
            python(r#"import os; os.fchmod(os.open(os.environ["OWNER"] + "/seen/a", 0), 0o640)"#);
        let set_attribute =
            |path| python(&format!(r#"import os; os.setxattr({path:?}, "user.x", b"1")"#));
        let forbidden = [
            (Never, "echo x > $OWNER/seen/new"),
            (Never, "echo x >> link"),
            (Never, "chmod 777 $OWNER/seen/a"),
            (Never, "chmod 600 link"),
            (Never, "touch -c -t 200101010000 $OWNER/seen/a"),
            (Never, &set_mode),
            (NeverOnLinux, &set_attribute("link")),
            (NeverOnLinux, "exec 3< link; echo x > /proc/self/fd/3"),
            (Never, "rm $OWNER/seen/b"),
            (Never, "mv $OWNER/seen/c stolen; test ! -e $OWNER/seen/c"),
            (Never, "ln $OWNER/seen/d hard"),
            (NeverOnLinux, "cp /bin/true own; chmod 4755 own; test -u own"),
        ];
        let ran = machine.check("workspace_write", &forbidden);
        assert_has(ran.err(), "seen/new; `ac-agent policy set writable --add /");
        machine.check("workspace_write", &[
            (Always, "echo x > $OWNER/shared/file"),
            (Always, "mkdir -p d/e/; echo x > d/e/f; mv d/e/f d/g; chmod 700 d/g; ln -f d/g d/h; rm -r d"),
            (Always, "ln -sf none dangling; touch -h dangling; echo x > dangling; rm none; mv dangling moved"),
            (Always, "umask 027; echo x > masked; ls -l masked | grep -e -rw-r-----; rm masked"),
            (Always, &python(r#"import os, signal; signal.signal(14, lambda *_: os._exit(0)); name = os.urandom(4).hex(); os.mkfifo(name); signal.setitimer(0, 0.1); open(name, "w")"#)),
(Always, "mkfifo pipe; echo x > pipe & cat pipe; rm pipe"),
            (Always, "touch -t 200101010000 old; cp -p old copy; test ! copy -nt old; test file -nt copy"),
            (Always, "set -C; ! (echo x > file); ! mkdir file; ! (echo x > missing/file); ! (echo x > file/)"),
            (Always, "(echo x > /dev/stdout) | grep x; echo x > /dev/stderr; echo x > /dev/null"),
            (OnLinux, &set_attribute("file")),
            (OnLinux, "truncate -s 1 file; exec 3> kept; rm kept; echo x > /proc/self/fd/3"),
        ]);
        machine.check(
            "read_only",
            &[
                (Always, "cat file; echo x > $(mktemp)"),
                (Never, "echo x > file"),
                (Never, "echo x > $OWNER/shared/file"),
                (Never, "git commit --allow-empty -qm x"),
            ],
        );
    });
}

#[test]
fn a_job_has_temporary_files_shared_memory_and_terminals_of_its_own() {
    on_each("", |machine| {
        let name = machine.path("").file_name().unwrap().display().to_string();
        let neighbour = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        machine.check("workspace_write", &[
            (WithNamespaces, &format!("echo x > /tmp/{name}.x; rm /tmp/{name}.x")),
            (Always, "mkdir -p ~/.cache/sometool; echo x > ~/.cache/sometool/a"),
            (Always, &python("import multiprocessing as m; assert m.Pool(2).map(abs, [-1]) == [1]")),
            (Always, &python(r#"import pty; assert pty.spawn(["sh", "-c", "echo x > /dev/tty; echo x > $(tty)"]) == 0"#)),
            (Always, &python(r#"import os, socket, tempfile; os.chdir("/"); p = os.environ.get("TMPDIR", "/tmp") + "/" + os.urandom(24).hex(); socket.socket(socket.AF_UNIX).bind(p); os.remove(p)"#)),
            (WithNamespaces, "ipcrm -m $(ipcmk -M 4096 | tr -dc 0-9)"),
            (Never, &format!("cat {}", neighbour.path().display())),
        ]);
    });
}

#[test]
fn a_hard_link_stays_until_it_is_written_and_carries_no_change_outside() {
    let set_up = "mkdir ~/store; for name in a b c d e; do echo kept > ~/store/$name; ln ~/store/$name $name; done
        ln a twin; ln file inner";
    on_each(set_up, |machine| {
        if machine.backend == "seatbelt" {
            assert_has(machine.job("echo x >> a").ok().err(), "a, which has other hard links");
            return;
        }
        let changes = "echo changed >> a; chmod 700 b; truncate -s 0 c; echo 2 >> inner";
        let unlinked = "exec 3< e; rm e; echo changed >> /proc/self/fd/3";
        let outside = "cd ~/store; cat a c e; stat -c %a b";
        let before = machine.owner(outside);
        machine.job(&format!("{changes}; ! ({unlinked})")).ok();
        assert_eq!(machine.owner(outside), before);
        machine.owner(
            "test d -ef ~/store/d; test a -ef twin; test file -ef inner; test -x b; test ! -s c",
        );
        assert_eq!(
            [read(machine.path("app/twin")), read(machine.path("app/file"))],
            ["kept\nchanged\n", "1\n2\n"]
        );

        machine.owner(&format!("ln -f ~/store/* .; {changes}; {unlinked}"));
        assert_eq!(machine.owner(outside), "kept\nchanged\nkept\nchanged\n700\n");
    });
}

#[test]
fn changed_files_that_tools_run_by_themselves_are_pointed_out() {
    on_each("git config core.hooksPath scripts/hooks; echo old > .mcp.json", |machine| {
        let script = "mkdir -p scripts/hooks staged/.vscode; echo x > .envrc; echo x > scripts/hooks/pre-commit
            echo x > staged/tasks.json; mv staged/tasks.json staged/.vscode; mv staged editor; echo x > plain";
        let files = ".envrc, editor/.vscode/tasks.json, scripts/hooks/pre-commit\n";
        assert!(machine.job(script).ok().err().ends_with(&format!("by themselves: {files}")));
        assert_eq!(machine.job("echo y > plain").ok().err(), "");
    });
}
