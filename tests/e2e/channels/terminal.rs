use rustix::process::Signal;

use super::{await_activity, through_each_fault};
use crate::support::{
    Home, Origin, Terminal, World, assert_has, binary_with_version, files, signal, wait_until,
};

fn shell(world: &World, flags: &[&str]) -> Terminal {
    let terminal = Terminal::console(&world.console, &[&["shell", "--id", "t"], flags].concat());
    terminal.await_raw().press("PS1=$((6*7))'> '\r").see("42> ");
    terminal
}

/// Another person's computer.
fn guest(world: &World, role: &str) -> Home {
    let mut home = Home::new();
    home.set("AC_CONSOLE_URL", world.console.url());
    home.set(
        "AC_CONSOLE_TOKEN",
        world.console.cli(&["token", "add", "guest", "--role", role]).ok().out().trim(),
    );
    home
}

#[test]
fn a_shell_has_sizes_signals_job_control_and_an_exit_code() {
    let world = World::new();
    let mut terminal = shell(&world, &["box"]);
    terminal.press("stty size\r").see("24 80").resize(30, 100);
    terminal.press("until stty size | grep -v '^24'; do sleep 0.05; done\r").see("30 100");
    terminal
        .press("sh -c 'echo sleeps$((1+1)); exec sleep 999'\r")
        .see("sleeps2")
        .press("\x1a")
        .see("Stopped");
    terminal
        .press("kill -9 %1; sh -c 'echo again$((1+1)); exec sleep 999'\r")
        .see("again2")
        .press("\x03");
    terminal.see("^C").press("echo code $?\r").see("code 130").press("exit 7\r");
    terminal.finish(7);
    await_activity(&world, "channel.closed", "a terminal: ");
}

#[test]
fn keys_pass_once_through_each_fault_and_are_stored_nowhere() {
    let mut world = World::new();
    let mut terminal = shell(&world, &["box"]);
    terminal.press("typed=opensesame\r");
    through_each_fault(&mut world, |fault| {
        terminal.press(&format!("typed=$typed-{fault}; echo $typed.\r")).see(&format!("-{fault}."));
    });
    terminal.see("opensesame-cut-agent-console.").press("exit\r");
    terminal.finish(0);
    for file in files(&world.console.path("data")).into_iter().chain(files(&world.agent.state())) {
        let content = std::fs::read(&file).unwrap_or_default();
        assert!(memchr::memmem::find(&content, b"opensesame").is_none(), "{file:?}");
    }
}

#[test]
fn a_terminal_outlives_an_upgrade_of_the_agent() {
    let mut world = World::new();
    world.agent.home.own_binary();
    world.agent.restart();
    let mut terminal = shell(&world, &["box"]);
    terminal.press("kept=$((6*8)); echo set$?\r").see("set0");
    let later = world.agent.write("later", binary_with_version("4.1.0", &[]));
    // In another process, as in `own_binary`, and in place of the file that the supervisor runs.
    let mut install = world.agent.program("install");
    world.agent.home.start(install.arg(later).arg(&world.agent.binary)).finish().ok();
    world.agent.restart();
    terminal.press("echo still $kept\r").see("still 48").press("exit 5\r");
    terminal.finish(5);
    assert_eq!(world.console.machines()[0]["version"], "4.1.0");
}

#[test]
fn another_client_attaches_to_the_current_screen_and_takes_it_over() {
    let world = World::new();
    let mut first = shell(&world, &["box"]);
    first
        .press("printf '\\33[?1049h\\33[?25l\\33[5;9Hfull%s' screen\r")
        .see("fullscreen")
        .press("\r~.");
    first.finish(0).see("console attach t");
    let mut second = Terminal::console(&world.console, &["attach", "t"]);
    second.see("\n\n\n\n        fullscreen");
    let mut third = Terminal::console(&world.console, &["attach", "t"]);
    second.finish(125).see("attached somewhere else");
    third.see("fullscreen");
    signal(third.pid(), Signal::TERM);
    third.finish(130);
    assert_eq!(world.job("t")["status"], "running");
    world.console.cli(&["cancel", "t"]).ok();
    world.await_status("t", "cancelled");
}

#[test]
fn a_terminal_that_is_piped_gives_all_of_its_output() {
    let world = World::new();
    let ran = world.sh_with("-t", "test -t 0 && seq 300000; exit 3").code(3);
    assert!(ran.out().replace("\r\n", "\n") == crate::support::counted(300_000));
}

#[test]
fn piped_input_ends_even_within_a_line() {
    let world = World::new();
    let ran =
        world.console.run_with_input(&["console", "run", "box", "-t", "--", "wc", "-c"], b"abc");
    assert_has(ran.ok().out(), "3\r\n");
}

#[test]
fn a_job_does_not_wait_for_a_client_that_is_away_and_that_client_misses_nothing() {
    let mut world = World::new();
    let client = world.attach(&["--id", "t", "-t"], "echo 1; hold go; seq 2 50000");
    client.await_out("1");
    world.console.kill();
    world.agent.release("go");
    world.agent.await_no_job_processes();
    world.agent.restart();
    world.console.start();
    assert!(client.finish().ok().out().replace("\r\n", "\n") == crate::support::counted(50_000));
}

#[test]
fn the_last_screen_is_kept_if_nobody_saw_it() {
    let world = World::new();
    world.sh_with("--id t -t --detach", "echo the $((6*7))nd test failed; exit 4").ok();
    assert_has(world.follow("t").code(4).err(), "shows its last screen");
    assert_eq!(world.console.cli(&["attach", "t"]).code(4).out(), "the 42nd test failed\r\n");
    world.console.cli(&["run", "--in", "t", "--", "true"]).fails(125, "job t has no worktree");
}

#[test]
fn a_signal_restores_a_terminal_that_takes_no_more_output() {
    let world = World::new();
    let mut terminal = Terminal::console(
        &world.console,
        &["run", "box", "-t", "--", "sh", "-c", "read line; exec yes"],
    );
    terminal.await_raw().stall().press("\r");
    wait_until("a full window", || world.console.relay.uploaded() > 2 << 20);
    signal(terminal.pid(), Signal::TERM);
    terminal.finish(130);
}

#[test]
fn a_secret_is_masked_and_typing_is_echoed_at_once() {
    let world = World::new();
    world.console.set_secret("KEY", "swordfish-12345", &[]).ok();
    let terminal =
        Terminal::console(&world.console, &["run", "box", "-t", "--secret", "KEY", "--", "sh"]);
    terminal.await_raw().press("echo [$KEY] $((6*7))\r").see("] 42");
    assert!(!terminal.text().contains("swordfish"));
    terminal.press("echo sword").see("echo sword");
}

#[test]
fn a_shell_opens_in_a_jobs_worktree_with_its_permission() {
    let world = World::new();
    Origin::new(&world.agent).clone_as("app");
    world
        .sh_with(
            "--id failed --repo app --worktree --permission workspace_write",
            "echo left behind >clue; exit 1",
        )
        .code(1);
    let terminal = shell(&world, &["--in", "failed"]);
    terminal.press("cat clue\r").see("left behind");
    assert_eq!(world.job("t")["permission"], "workspace_write");
}

#[test]
fn an_idle_terminal_ends() {
    let world = World::with("policy.max_idle = '1s'");
    let mut terminal = Terminal::console(&world.console, &["run", "box", "-t", "--", "cat"]);
    terminal.finish(124).see("policy.max_idle");
}

#[test]
fn revoking_a_token_a_grant_or_the_policy_closes_the_terminal() {
    let world = World::new();
    world.sh_with("--id t -t --detach", "echo ready; exec cat").ok();
    let attach = |home: &Home| {
        let terminal = Terminal::console(home, &["attach", "t"]);
        terminal.see("ready");
        terminal
    };
    let guest = guest(&world, "operator");
    let mut terminal = attach(&guest);
    world.console.cli(&["token", "revoke", "guest"]).ok();
    terminal.finish(125).see("token");

    let mut terminal = attach(&world.console);
    world.console.cli(&["ungrant", "box", "agent.exec.command"]).ok();
    terminal.finish(125).see("not granted");
    world.console.cli(&["grant", "box", "agent.exec.command"]).ok();

    let mut terminal = attach(&world.console);
    world.agent.configure("policy.allow = []");
    terminal.finish(125).see("policy");
    wait_until("three ends", || {
        world.agent.run(&["audit"]).out().matches("channel.closed").count() == 3
    });
    assert_has(world.console.cli(&["activity"]).ok().out(), "guest");
}

#[test]
fn a_viewer_cannot_attach() {
    let world = World::new();
    world.sh_with("--id t -t --detach", "exec cat").ok();
    Terminal::console(&guest(&world, "viewer"), &["attach", "t"]).finish(125).see("operator");
}
