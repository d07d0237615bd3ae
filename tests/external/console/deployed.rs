use std::net::TcpStream;

use rustix::process::Signal;

use super::{LOG_TEXT, browser::Browser};
use crate::{
    rerun,
    support::{Agent, Console, World, assert_has, signal, wait_for, wait_until},
    systemd::{inside, machine, systemctl},
};

/// Free, since the test has a network of its own.
const NGINX: &str = "127.0.0.1:8080";

#[test]
fn the_agent_and_the_page_work_through_nginx_as_the_manual_sets_it_up() {
    rerun::offline(|| {
        let url = format!("http://{NGINX}/ac");
        let (console, mut agent) = (Console::new(&["--public-url", &url]), Agent::new(""));
        let manual = include_str!("../../../docs/deployment.md");
        let location = manual.split_once("```nginx").unwrap().1.split_once("```").unwrap().0;
        let location = location.replace("127.0.0.1:8790", &console.socket_address().to_string());
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let config = console.write(
            "nginx/nginx.conf",
            format!(
                "daemon off; master_process off; pid pid; events {{}}
                 http {{ access_log off; {} server {{ listen {NGINX}; {location} }} }}",
                folders.concat()
            ),
        );
        let mut nginx = console.program("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", &config, "-p"]).arg(console.path("nginx"));
        let _nginx = console.home.start(&mut nginx);
        wait_until("nginx to listen", || TcpStream::connect(NGINX).is_ok());

        let mut curl = console.program("curl");
        curl.args([
            "--silent",
            "--interface",
            "127.0.0.7",
            "--header",
            "X-Forwarded-For: 192.0.2.9",
        ]);
        curl.args(["--data", "client_id=ac-agent&name=other&os=linux&scope="]);
        curl.arg(format!("{url}/oauth/device_authorization"));
        let other = console.home.start(&mut curl).finish().ok().json();
        let asked =
            console.operator().get(&format!("pairings/{}", other["user_code"].as_str().unwrap()));
        assert_eq!(asked.json()["address"], "127.0.0.7");

        let (pairing, code) = agent.ask_to_pair(&url, &[]);
        let link = format!("device?user_code={code}");
        assert_eq!(pairing.first_json_line()["verificationUrl"], format!("{url}/{link}"));
        let mut page = Browser::new(&url);
        page.open(&link).sign_in(&console.token()).press("Approve").see("Approved.");
        pairing.finish().ok();
        agent.start();
        page.see("1 of 1 online");

        let world = World { agent, console };
        world.detach("j", "echo one; hold go; echo two");
        page.press("Jobs").open("job?id=j").until(&format!("{LOG_TEXT} == 'one\\n'"));
        world.agent.release("go");
        page.until(&format!("{LOG_TEXT} == 'one\\ntwo\\n'")).see("exit code 0");
        page.press("Run again")
            .until("!location.search.endsWith('=j')")
            .see("exit code 0")
            .audit("nginx");
        assert_eq!(world.console.relay.connections(), 0);
    });
}

#[test]
fn an_installed_console_comes_back_by_itself_and_leaves_its_data_when_uninstalled() {
    inside(|| {
        let home = machine("");
        let install = [
            "console",
            "install",
            "--listen",
            "127.0.0.1:0",
            "--public-url",
            "https://console.example/ac",
            "--json",
        ];
        home.run(&install).ok();
        let pid = home.run(&install).ok().json()["address"]["pid"].as_u64().unwrap();
        home.run(&["console", "token", "add", "phone"]).ok();
        let login = home.run(&["console", "login", "--qr", "--as", "phone"]).ok().out();
        assert_has(&login, "█");
        assert_has(&login, "\nhttps://console.example/ac/login?code=");

        signal(pid.try_into().unwrap(), Signal::KILL);
        let tokens = wait_for("another console", || {
            Some(home.run(&["console", "token", "list"])).filter(|ran| ran.0.status.success())
        });
        assert_has(tokens.out(), "phone");
        home.run(&["console", "uninstall"]).ok();
        assert_eq!(systemctl(&home, &["is-active", "ac-console"]).out(), "inactive\n");
        assert!(home.path(".local/share/ac-agent/console/operator-token").exists());
    });
}
