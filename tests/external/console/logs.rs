//! The log viewer.

use serde_json::json;

use super::{Browser, LOG_TEXT, signed_in};
use crate::{
    rerun,
    support::{World, counted, wait_until},
};

const MARKED: &str = "[...document.querySelectorAll('.lines .marked')].map(it => it.id).join()";
const VIEW: &str = "document.querySelector('.lines')";

/// Whether these lines are the marked ones, and the first of them is on the screen.
fn is_at(lines: &str) -> String {
    format!(
        "{MARKED} == '{lines}' && (({{ left, top }}) => !!document.elementFromPoint(left + 9, top + 9)
            ?.closest('.marked'))(document.querySelector('.marked').getBoundingClientRect())"
    )
}

#[test]
fn a_log_stays_whole_while_the_console_restarts_and_the_machine_is_away() {
    rerun::offline(|| {
        let mut world = World::new();
        let mut page = signed_in(&world.console);
        world.detach(
            "j",
            "seq 1 100; hold go; seq 101 300; touch $HOME/said; hold end; seq 301 350",
        );
        page.open("job?id=j").until("!!document.getElementById('L100')");
        world.agent.kill();
        page.see("does not need the connection. Its output will follow").audit("disconnected");
        world.console.kill();
        page.until("!document.getElementById('outage').hidden").audit("outage");
        world.agent.release("go");
        wait_until("more output", || world.agent.path("said").exists());
        world.console.start();
        world.agent.start();
        world.agent.release("end");
        page.see("exit code 0").until("!!document.getElementById('L350')");
        assert_eq!(page.read(LOG_TEXT), counted(350));
    });
}

#[test]
fn lines_that_could_not_be_read_appear_once_the_disk_is_back() {
    rerun::offline(|| {
        let world = World::new();
        world.attach(&["--id", "j"], "seq 300").finish().ok();
        let [logs, away] = ["data/logs", "data/away"].map(|it| world.console.path(it));
        let mut page = signed_in(&world.console);
        std::fs::rename(&logs, &away).unwrap();
        page.open("job?id=j").see("Output is missing here");
        std::fs::rename(&away, &logs).unwrap();
        page.until(&format!("{LOG_TEXT} == {}", json!(counted(300))));
    });
}

#[test]
fn a_long_log_is_folded_searched_and_linked_to_with_few_of_its_lines_in_the_page() {
    rerun::offline(|| {
        let world = World::new();
        let script = "echo '--- Fetch'; seq 2 30000; echo '::group::Build'; seq 30002 49989; \
                      echo ::endgroup::; echo '+++ Test'; seq 49992 50000";
        world.attach(&["--id", "j"], script).finish().ok();
        let mut page = Browser::new(&world.console.url());
        page.resize(390).open("job?id=j#L777-L778").sign_in(&world.console.token());
        page.until(&is_at("L777,L778")).resize(1280);
        page.until(&format!("{VIEW}.scrollTop += 3000, !!document.getElementById('L2500')"));
        assert!(
            page.read("document.querySelectorAll('.lines [id^=L]').length").as_u64() <= Some(1000)
        );

        page.hold_replies("search").fill("Search the log", "31415").key("Enter").key("Enter");
        page.see("Searching…").release().see("1 of 1").until(&is_at("L31415"));
        page.reload().until(&is_at("L31415")).see("1 of 1");
        assert_eq!(page.read("document.querySelector('.marked mark').textContent"), "31415");
        page.back().until(&is_at("L777,L778"));

        let folded =
            format!("{LOG_TEXT}.startsWith('Fetch 29,999 lines\\nBuild 19,988 lines\\nTest')");
        page.open("job?id=j").until(&folded).audit("log-folded");
        page.double_click("Build 19,988 lines").until("!!document.getElementById('L30002')");
        page.until("location.search == '?id=j&folds=30001'").key("j").key("j").key("Shift+J");
        page.until("location.hash == '#L30001-L30002'").key("End");
        page.until("!!document.getElementById('L49989')").press("Collapse all");
        page.until("document.querySelectorAll('.lines [id^=L]').length == 3");
    });
}

#[test]
fn a_running_log_looks_as_in_a_terminal_is_searched_and_leaves_a_selection_alone() {
    rerun::offline(|| {
        let mut world = World::new();
        world.console.kill();
        world.console.flags.extend(["--max-log", "20KB"].map(Into::into));
        world.console.start();
        world.agent.write("key", format!("token: ghp_{}\n", "a1B2".repeat(9)));
        let script = r"printf 'a 0%%\nb 0%%\n'; hold bars
            for n in 20 40 60 80 100; do printf '\033[2Aa %s%%\n\033[Kb %s%%\n' $n $n; done
            printf '\033[7mreverse\033[m \033[38;5;208morange\033[m \033[38;2;0;0;90mnavy\033[m 日本語\n'
            for n in 0 1 2 3 4 5 6 7; do printf '\033[3%sm text \033[39;4%sm back \033[m' $n $n; done
            echo; cat $HOME/key; printf '%05000d needle\n' 0; hold more
            seq 300; echo needle; hold end; echo NEEDLE; seq 5000";
        world.detach("j", script);
        let mut page = signed_in(&world.console);
        page.open("job?id=j").see("b 0%");
        world.agent.release("bars");
        page.until(&format!("{LOG_TEXT}.startsWith('a 100%\\nb 100%\\nreverse orange')"));
        let colours = "[...document.querySelectorAll('#L3 span span')].slice(0, 2).map(it => [it.style.color, it.style.backgroundColor])";
        assert_eq!(
            page.read(colours),
            json!([["rgb(18, 21, 27)", "rgb(227, 231, 238)"], ["rgb(255, 135, 0)", ""]])
        );
        page.see("Show 1,007 more characters").until("!!document.querySelector('#L5 .masked')");
        page.press("Top").until(&format!("{VIEW}.scrollTop == 0")).audit("log-terminal");
        page.press("Follow").until(&format!("{VIEW}.scrollTop > 0"));

        page.read("getSelection().selectAllChildren(document.querySelector('#L2 > span'))");
        page.until("document.querySelector('[data-go=follow]').ariaPressed == 'false'");
        let place = format!("[String(getSelection()), {VIEW}.scrollTop]");
        let before = page.read(&place);
        world.agent.release("more");
        page.until("!!document.getElementById('L200')");
        assert_eq!((page.read(&place), &before[0]), (before.clone(), &json!("b 100%")));

        page.fill("Search the log", "needle")
            .key("Enter")
            .see("1 of 2")
            .until("location.hash == '#L6'");
        page.until("document.querySelector('#L6 mark')?.textContent == 'needle'");
        world.agent.release("end");
        page.see("1 of 3").key("Shift+Enter").until(&is_at("L308"));
        page.see("reached its size limit").press("End").see("Output is missing here");
        page.audit("log-capped");
    });
}
