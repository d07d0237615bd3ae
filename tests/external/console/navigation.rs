//! Addresses, and mistakes in forms.

use super::{browser::Browser, message_by, signed_in};
use crate::{
    rerun,
    support::{Agent, World, assert_has},
};

#[test]
fn a_link_lands_on_its_target_after_signing_in() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        world.attach(&["--id", "j"], "seq 1 2000").finish().ok();
        let mut page = Browser::new(&console.url());
        page.open("job?id=j#L1234")
            .fill("Token", "mistyped")
            .press("Sign in")
            .see("That token is wrong");
        page.sign_in(&console.token()).until("document.querySelector('.marked')?.id == 'L1234'");

        let applicant = Agent::new("machine = 'new-laptop'");
        let (_pairing, code) = applicant.ask_to_pair(&console.url(), &[]);
        page.press("Sign out owner")
            .see("enter your token")
            .open(&format!("device?user_code={code}"));
        page.sign_in(&console.token()).see(&code).see("new-laptop");
    });
}

#[test]
fn a_mistake_keeps_the_form_and_gets_a_plain_message_by_its_field() {
    rerun::offline(|| {
        let world = World::new();
        let mut page = signed_in(&world.console);
        let expect = |page: &mut Browser, field: &str, typed: &str, message: &str| {
            let text = page.see(message).read(&message_by(field));
            assert_has(text.as_str().unwrap(), message);
            assert_eq!(page.read(&format!("document.querySelector('{field}').value")), typed);
        };
        page.open("jobs").fill("Machine", "bxo").key("Enter");
        expect(&mut page, "[name=machine]", "bxo", "No machine is called bxo.");
        page.audit("mistyped-filter").back().until("document.readyState == 'complete'");
        assert_eq!(page.read("document.querySelector('[name=machine]').value"), "");
        page.open("activity").fill("Machine", "bxo").key("Enter");
        expect(&mut page, "[name=machine]", "bxo", "No machine is called bxo.");
        page.open("machines").fill("Labels", "gpü").key("Enter");
        expect(&mut page, "[name=label]", "gpü", "Give up to 32 labels");
        page.open("device").fill("Pairing code", "BBBB-BBBB").key("Enter");
        expect(&mut page, "[name=user_code]", "BBBB-BBBB", "That code is wrong");
        page.open("machine?id=box").fill("Labels", "gpu!").press("Save");
        expect(&mut page, "[name=addLabels]", "gpu!", "Give up to 32 labels");
        page.open("new").fill("Command", "  ").press("Run");
        expect(&mut page, "#command textarea", "  ", "Type a command to run.");
        page.audit("blank-command");

        for address in ["nowhere", "no/such/page", "job?id=none", "machine?id=none"] {
            page.open(address).see("Not found").see("Sign out owner");
        }
        page.audit("not-found").open("job").see("This address is incomplete or mistyped.");
    });
}
