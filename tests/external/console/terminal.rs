//! The page that shows a job's terminal.

use super::{Browser, signed_in};
use crate::{
    channels::{machine, use_full_screen_programs},
    rerun,
    support::Terminal,
};

fn shows<'a>(page: &'a mut Browser, text: &str) -> &'a mut Browser {
    let rows = "[...document.querySelectorAll('.xterm-rows > div')].map(it => it.textContent.replaceAll('\\xa0', ' ') + ' ').join('\\n')";
    page.until(&format!("{rows}.includes({text:?})"))
}

fn type_keys(page: &mut Browser, keys: &str) {
    for part in keys.split_inclusive(char::is_control) {
        page.type_text(part.trim_end_matches(char::is_control));
        match part.bytes().last() {
            Some(b'\r') => _ = page.key("Enter"),
            Some(0x1b) => _ = page.key("Escape"),
            Some(code @ ..0x20) => _ = page.key(&format!("Control+{}", char::from(code + 0x60))),
            _ => {}
        }
    }
}

#[test]
fn vim_less_and_python_go_on_in_the_browser_across_faults() {
    rerun::offline(|| {
        let mut world = machine("", "");
        world.sh_with("--id t -t --detach --repo app", "exec bash").ok();
        let mut page = signed_in(&world.console);
        shows(page.open("job?id=t").see("is not kept in its log").press("Attach"), "app");
        use_full_screen_programs(&mut world, |keys, text| {
            type_keys(&mut page, keys);
            shows(&mut page, text);
        });

        world.console.kill();
        type_keys(
            page.see("What you type is kept"),
            "clear; printf '\\e[38;2;255;128;0m%s\\e[m\\n' $((7*11))\r",
        );
        world.console.start();
        shows(&mut page, "77 ");
        page.until("[...document.querySelectorAll('.xterm-rows span')].some(it => getComputedStyle(it).color == 'rgb(255, 128, 0)')");
        shows(page.reload(), "77 ");
        // More than a window, so the page must acknowledge it.
        type_keys(&mut page, "seq 500000; echo done$?\r");
        shows(&mut page, "done0").audit("terminal");

        let other = Terminal::console(&world.console, &["attach", "t"]);
        other.see("done0").press("echo elsewhere$?\r").see("elsewhere0");
        shows(page.see("attached somewhere else").press("Attach here"), "elsewhere0");
        type_keys(&mut page, "exit 3\r");
        page.see("The job has ended.").see("Exit code 3").audit("terminal-ended");
    });
}

#[test]
fn a_shell_opens_on_a_machine_or_in_a_worktree_and_a_phone_has_its_keys() {
    rerun::offline(|| {
        let world = machine("", "env.SHELL = '/bin/bash'");
        world
            .sh_with("--id failed --repo app --worktree", "echo left behind >clue; exit 1")
            .code(1);
        let mut page = signed_in(&world.console);
        page.keyboard_only()
            .resize(390)
            .open("machine?id=box")
            .press("Open a shell")
            .see("Terminal on box");
        type_keys(shows(&mut page, "# "), "echo $((6*7)); stty size\r");
        page.until("document.querySelector('#keys').getBoundingClientRect().bottom <= innerHeight");
        shows(&mut page, "42 ").key("Shift+Escape").press("Detach").see("Attach");

        page.open("job?id=failed").press("Open a shell in its folder").see("Terminal on box");
        type_keys(shows(&mut page, "# "), "cat cl");
        shows(page.tap("Tab"), "cat clue").key("Enter");
        shows(&mut page, "left behind")
            .tap("Up")
            .tap("Ctrl")
            .type_text("a")
            .type_text("echo $?; ")
            .key("Enter");
        shows(&mut page, "0 \nleft behind").key("Shift+Escape");
        page.until("document.activeElement.value == 'Escape'");
        world.sh_with("--id unseen -t --detach", "echo last words").ok();
        world.await_status("unseen", "done");
        shows(page.open("job?id=unseen").press("Last screen"), "last words");
        page.open("activity").see("opened a terminal on box").see("bytes sent");
    });
}
