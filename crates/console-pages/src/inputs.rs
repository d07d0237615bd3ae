//! A job's commit, folder, variables, secrets, files and artifact patterns: the fields that ask for
//! them, and what a job was given.

use ac_console_api::Secret;
use ac_protocol::{inputs::MAX_RETRIES, job::JobSpec};
use maud::{Markup, html};

/// `field` gives a job's field its name in the form.
pub fn fields(field: &dyn Fn(&str) -> String, secrets: &[Secret]) -> Markup {
    html! {
        details #inputs {
            summary { "Inputs and artifacts" }
            div.stack {
                div.row {
                    label { "Commit, branch or tag" input name=(field("ref")) placeholder="None: the checkout as it is" autocapitalize="none" spellcheck="false"; }
                    label { "Start in the folder" input name=(field("cwd")) placeholder="The top of the job's folder" autocapitalize="none" spellcheck="false"; }
                    label { "Retries" input type="number" name=(field("retries")) data-as="number" min="0" max=(MAX_RETRIES) placeholder="None"; }
                }
                div.row {
                    label { "Variables" textarea.mono name=(field("env")) data-as="variables" rows="2" placeholder="NAME=value on each line, and no secrets" autocapitalize="none" spellcheck="false" {} }
                    label { "Artifacts" textarea.mono name=(field("artifacts")) data-as="lines" rows="2" placeholder="A pattern on each line, such as dist/**" autocapitalize="none" spellcheck="false" {} }
                }
                div.row {
                    label { "Send files" input type="file" multiple data-files=(field("files")) data-field="files"; }
                    label { "Send a folder" input type="file" webkitdirectory data-files=(field("files")); }
                }
                fieldset #secrets.row {
                    legend { "Secrets" }
                    @for it in secrets {
                        label.check id={ "give-" (it.name) } { input type="checkbox" name=(field("secrets")) data-as="member" value=(it.name); code { (it.name) } }
                    }
                    @if secrets.is_empty() { span.muted { "There is none. An owner sets them under Settings." } }
                }
            }
        }
    }
}

pub fn given(spec: &JobSpec) -> Markup {
    let variables = spec.env.iter().map(|(name, value)| format!("{name}={value}"));
    let facts = [
        ("Ref", Vec::from_iter(spec.revision.clone())),
        ("Starts in", Vec::from_iter(spec.cwd.clone())),
        ("Files", Vec::from_iter(spec.files.map(|_| "sent with the job".into()))),
        ("Secrets", spec.secrets.iter().cloned().collect()),
        ("Artifact patterns", spec.artifacts.clone()),
        ("Variables", variables.collect()),
    ];
    let facts = Vec::from_iter(facts.into_iter().filter(|(_, values)| !values.is_empty()));
    html! {
        @if !facts.is_empty() {
            details #given {
                summary { "Inputs" }
                dl.facts {
                    @for (name, values) in facts { div.whole[name == "Variables"] { dt { (name) } dd { @for it in values { div { code { (it) } } } } } }
                }
            }
        }
    }
}
