//! A job's whole command, of which its title may have only the start.

use ac_console_api::shell_of;
use ac_protocol::job::JobSpec;
use maud::{Markup, html};

const MAX_TITLE_CHARS: usize = 60;

/// A shell's script with its line breaks, or else the words, quoted as a shell would need them. A
/// coding job has none.
pub fn as_typed(spec: &JobSpec) -> String {
    of_words(&spec.command)
}

pub fn of_words(command: &[String]) -> String {
    match command {
        [shell, flag, script] if ["linux", "windows"].map(shell_of).contains(&[shell, flag]) => {
            script.clone()
        }
        words => Vec::from_iter(words.iter().map(|word| ac_os::shell_word(word))).join(" "),
    }
}

/// Whether a page's title may lack a part of it.
pub fn is_long(command: &str) -> bool {
    command.contains('\n') || command.chars().count() > MAX_TITLE_CHARS
}

pub fn render(command: &str) -> Markup {
    html! { pre.whole-command tabindex="0" role="group" aria-label="The whole command" { (command) } }
}
