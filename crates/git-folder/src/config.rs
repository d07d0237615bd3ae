//! Divides a config file into the settings that may stay in it, and the rest.
//!
//! Only lines of the plainest form can stay, so git cannot read them in another way than we do.

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Divided {
    /// The lines as they were written.
    pub kept: String,
    /// The other lines, each below the header of its section.
    pub rest: String,
}

/// `is_kept` gets a key and a value as `git config --list` gives them.
pub fn divide(text: &str, mut is_kept: impl FnMut(&str, &str) -> bool) -> Divided {
    let mut divided = Divided::default();
    // The header's line, and the start of its keys if it is a plain one.
    let (mut header, mut section) = ("", None);
    let mut is_continued = false;
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_end_matches(['\n', '\r']).trim_matches([' ', '\t']);
        let stays = if is_continued {
            false
        } else if line.is_empty() || line.starts_with(['#', ';']) {
            true
        } else if line.starts_with('[') {
            (header, section) = (line, section_of(line));
            section.is_some()
        } else {
            let entry = section.as_ref().zip(entry_of(line));
            entry.is_some_and(|(section, (name, value))| {
                is_kept(&format!("{section}.{name}"), &value)
            })
        };
        if stays {
            divided.kept += whole;
            continue;
        }
        if !is_continued && section.is_some() {
            divided.rest.extend([header, "\n"]);
        }
        divided.rest.extend([line, "\n"]);
        is_continued = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
    }
    divided
}

/// The settings that are written plainly.
pub fn entries(text: &str) -> Vec<(String, String)> {
    let mut entries = Vec::new();
    divide(text, |key, value| {
        entries.push((key.into(), value.into()));
        true
    });
    entries
}

fn section_of(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let Some((name, quoted)) = inside.split_once(' ') else { return name_of(inside) };
    let subsection = quoted.strip_prefix('"')?.strip_suffix('"')?;
    let is_plain = !subsection.contains(|it: char| it == '"' || it == '\\' || it.is_control());
    is_plain.then_some(format!("{}.{subsection}", name_of(name)?))
}

fn entry_of(line: &str) -> Option<(String, String)> {
    let (name, written) = line.split_once('=').unwrap_or((line, "true"));
    let (mut value, mut is_quoted) = (String::new(), false);
    let mut characters = written.trim_start_matches([' ', '\t']).chars();
    // Spaces at the end count only inside quotes.
    let mut len = 0;
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' => value.push(characters.next().filter(|it| matches!(it, '"' | '\\'))?),
            '#' | ';' if !is_quoted => break,
            ' ' if !is_quoted && value.is_empty() => return None,
            _ if character.is_control() => return None,
            _ => value.push(character),
        }
        if is_quoted || character != ' ' {
            len = value.len();
        }
    }
    value.truncate(len);
    name_of(name.trim_end_matches([' ', '\t'])).filter(|_| !is_quoted).map(|name| (name, value))
}

fn name_of(text: &str) -> Option<String> {
    let is_name = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_name.then(|| text.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_lines_are_read_as_git_reads_them_and_stay_as_they_were() {
        let text = "# c\r\n[Core]\r\n\tBare\n[remote \"A.b\"]\n url = \"a \\\"#\" b  ; c\n\nx=";
        let listed = entries(text).into_iter().map(|(key, value)| format!("{key}={value}"));
        assert_eq!(
            listed.collect::<Vec<_>>(),
            ["core.bare=true", "remote.A.b.url=a \"# b", "remote.A.b.x="]
        );
        assert_eq!(divide(text, |_, _| true), Divided { kept: text.into(), rest: String::new() });
    }

    #[test]
    fn no_other_way_to_write_a_setting_stays() {
        for (text, kept, rest) in [
            ("[core]\nbare\nfsmonitor = x\n", "[core]\nbare\n", "[core]\nfsmonitor = x\n"),
            ("[core] fsmonitor = x\nbare\n", "", "[core] fsmonitor = x\nbare\n"),
            ("[core]\nbare = \\\n[user]\nbare\n", "[core]\nbare\n", "[core]\nbare = \\\n[user]\n"),
            ("[core.a]\nbare\n", "", "[core.a]\nbare\n"),
            ("[a \"\"]x=[\"\"]\n", "", "[a \"\"]x=[\"\"]\n"),
            ("[core]\nbare = \"a\n", "[core]\n", "[core]\nbare = \"a\n"),
            ("[core]\nbare = a\0b\n", "[core]\n", "[core]\nbare = a\0b\n"),
            ("bare\n", "", "bare\n"),
        ] {
            let divided = divide(text, |key, _| key.ends_with("bare"));
            assert_eq!((&*divided.kept, &*divided.rest), (kept, rest), "{text}");
        }
    }
}
