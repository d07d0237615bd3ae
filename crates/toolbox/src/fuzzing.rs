//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::{files::text::Decoded, git::command_line::CommandLine};

pub fn targets() -> Vec<Target> {
    let lines = [
        "log -5 -pU3 --grep a --since=b main -- c",
        "--no-pager branch -vd a",
        "config user.name é",
        "stash push -m a",
        "fetch --prune origin a:b",
    ];
    let files: [&[u8]; 3] = [b"\xff\xfea\0\x3d\xd8\0\xde", b"\xfe\xff\0a", b"\xef\xbb\xbfa\r\n"];
    vec![
        Target::text("git-arguments", &lines, |text| {
            let args = Vec::from_iter(text.split(' ').map(String::from));
            if let Ok(line) = CommandLine::parse(&args) {
                assert!(line.operands.iter().all(|it| it == "-" || !it.starts_with('-')));
            }
        }),
        Target::bytes("text-file", &files, |bytes| {
            if let Ok(decoded) = Decoded::exactly(bytes) {
                assert_eq!(decoded.encoding.encode(&decoded.text), bytes);
            }
        }),
    ]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
