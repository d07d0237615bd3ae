//! Finds the keys that detach: Enter, `~` and `.`, as in ssh.

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    #[default]
    AtLineStart,
    /// The `~` is held until the next key.
    AfterTilde,
    InLine,
}

impl Escape {
    /// Gives the keys to send, and whether to detach after them. A doubled `~` sends one.
    pub fn filter(&mut self, typed: &[u8]) -> (Vec<u8>, bool) {
        let mut keys = Vec::with_capacity(typed.len());
        for &key in typed {
            match (*self, key) {
                (Self::AfterTilde, b'.') => return (keys, true),
                (Self::AtLineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                (Self::AfterTilde, _) if key != b'~' => keys.push(b'~'),
                _ => {}
            }
            keys.push(key);
            *self = if matches!(key, b'\r' | b'\n') { Self::AtLineStart } else { Self::InLine };
        }
        (keys, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_a_lines_start_detach() {
        for (typed, sent, detaches) in [
            ("ls\r~.rest", "ls\r", true),
            ("~.", "", true),
            ("a~.\r~~.\r~/bin", "a~.\r~.\r~/bin", false),
            ("~\r~.", "~\r", true),
        ] {
            assert_eq!(
                Escape::default().filter(typed.as_bytes()),
                (sent.into(), detaches),
                "{typed:?}"
            );
        }
    }
}
