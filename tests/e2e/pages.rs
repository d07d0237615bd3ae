//! Signing a browser in, and approving a machine in it.

use serde_json::json;

use crate::{
    http::{Reply, SignInForm, post_form, send, use_link},
    support::{Agent, Console, World, assert_has},
};

fn get(url: &str, cookie: &str) -> Reply {
    send("GET", url, &[("cookie", cookie)], "")
}

fn cookie_of(reply: &Reply) -> String {
    assert_has(reply.header("set-cookie"), "HttpOnly; SameSite=Lax");
    reply.header("set-cookie").split_once(';').unwrap().0.into()
}

fn sign_in(console: &Console) -> String {
    cookie_of(&use_link(&console.cli(&["login"]).ok().out()))
}

fn form_token(page: &Reply) -> String {
    page.text().split_once(r#"name="form_token" value=""#).unwrap().1[..64].into()
}

#[test]
fn only_a_signed_in_operator_sees_and_approves_a_machine() {
    let (console, agent) = (Console::new(&[]), Agent::new("machine = '<b>box</b>'"));
    let (pairing, code) = agent.ask_to_pair(&console.url(), &[]);
    let link = pairing.first_json_line()["verificationUrl"].take();
    let approve = |cookie: &str, token: &str| {
        let url = format!("{}/act/pairings/{code}/approve", console.url());
        let headers = [("cookie", cookie), ("x-form-token", token)];
        send("POST", &url, &headers, r#"{"grant":["agent.git.read"]}"#).status
    };
    let signed_out = get(link.as_str().unwrap(), "");
    assert!(signed_out.status == 401 && !signed_out.text().contains("agent.git"));
    assert_eq!(approve("", ""), 401);

    let form = SignInForm::at(link.as_str().unwrap());
    assert_eq!(form.submit(&[("token", "wrong")], &[]).status, 401);
    let next = format!("device?user_code={code}");
    assert_has(signed_out.text(), &format!(r#"name="next" value="{next}""#));
    let signed_in = form.submit(&[("token", &console.token())], &[]);
    assert_eq!(signed_in.header("location"), next);
    let cookie = cookie_of(&signed_in);
    let page = get(link.as_str().unwrap(), &cookie);
    for shown in [
        &code,
        "&lt;b&gt;box&lt;/b&gt;",
        "linux",
        "agent.exec.command",
        "full access",
        ">Approve<",
        ">Deny<",
    ] {
        assert_has(page.text(), shown);
    }
    assert_has(page.header("content-security-policy"), "frame-ancestors 'none'");
    assert_eq!(approve(&cookie, "from another site"), 401);
    assert_eq!(approve(&cookie, &form_token(&page)), 200);
    pairing.finish().ok();
    assert_eq!(console.machines()[0]["grants"], json!({ "console": ["agent.git.read"] }));
}

#[test]
fn the_page_offers_a_machine_that_pairs_again_its_own_place() {
    let (world, other) = (World::new(), Agent::new(""));
    let cookie = sign_in(&world.console);
    let is_replacement = |agent: &Agent| {
        let (_pairing, code) = agent.ask_to_pair(&world.console.url(), &[]);
        let page = get(&format!("{}/device?user_code={code}", world.console.url()), &cookie);
        page.text().contains("It takes over the name")
    };
    assert_eq!([&world.agent, &other].map(is_replacement), [true, false]);
}

#[test]
fn a_sign_in_link_works_once_and_a_session_ends_with_sign_out_or_a_new_token() {
    let mut console = Console::new(&[]);
    let (link, home) = (console.cli(&["login"]).ok().out(), format!("{}/", console.url()));
    let form = SignInForm::at(&link);
    let cookie = cookie_of(&form.submit(&[], &[]));
    assert_eq!([get(link.trim(), "").status, form.submit(&[], &[]).status], [401; 2]);
    post_form(
        &format!("{home}logout"),
        &cookie,
        &[("form_token", &form_token(&get(&home, &cookie)))],
    );
    assert_eq!(get(&home, &cookie).status, 401);

    let cookie = sign_in(&console);
    console.kill();
    console.start();
    assert_eq!(get(&home, &cookie).status, 200);
    console.kill();
    std::fs::remove_file(console.path("data/operator-token")).unwrap();
    console.start();
    assert_eq!(get(&home, &cookie).status, 401);
}

#[test]
fn a_preview_of_a_sign_in_link_neither_signs_in_nor_uses_it_up() {
    let console = Console::new(&[]);
    let link = console.cli(&["login"]).ok().out();
    let home = format!("{}/", console.url());
    for method in ["GET", "HEAD", "GET"] {
        let preview = send(method, link.trim(), &[], "");
        assert_eq!(get(&home, &cookie_of(&preview)).status, 401);
    }
    assert_eq!(get(&home, &cookie_of(&use_link(&link))).status, 200);
}

#[test]
fn a_sign_in_needs_the_form_that_this_browser_was_given() {
    let console = Console::new(&[]);
    let login = format!("{}/login", console.url());
    let token = console.token();
    assert_eq!(post_form(&login, "", &[("token", &token)]).status, 403);
    let link = console.cli(&["login"]).ok().out();
    for (page, typed) in [(&login, &[("token", &*token)][..]), (&link, &[])] {
        let mut form = SignInForm::at(page);
        let own = form.cookie.clone();
        for other in [String::new(), SignInForm::at(&login).cookie] {
            form.cookie = other;
            let refusal = form.submit(typed, &[]);
            assert!(refusal.status == 403 && !refusal.headers.contains_key("set-cookie"));
        }
        // A second tab does not spoil the first one's form.
        form.cookie = cookie_of(&get(&login, &own));
        assert_eq!(form.submit(typed, &[]).status, 303);
    }
}

#[test]
fn a_session_can_read_the_api_and_cannot_act_through_it() {
    let console = Console::new(&[]);
    let cookie = sign_in(&console);
    assert_eq!(get(&format!("{}/api/machines", console.url()), &cookie).status, 200);
    assert_eq!(
        send("POST", &format!("{}/api/enrolments", console.url()), &[("cookie", &cookie)], "")
            .status,
        401
    );
}
