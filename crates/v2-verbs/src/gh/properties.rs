//! Property tests that parse whatever the allowlist accepts as gh would, and check that it is safe.

use super::allowlist::{Allowed, check};

const LINES: [&str; 8] = [
    "issue view 1 --repo o/r --json title,body --jq .title",
    "issue list --limit 5 --label=bug --author me --search word --state open",
    "issue comment 1 --repo=o/r --body text",
    "pr list --state merged --search --jq --jq=.a",
    "pr checks 2 --json name",
    "pr comment 2 --body=text",
    "release view v1.2 --repo o/r",
    "api repos/o/r/pulls --method GET --jq .a",
];
/// Each of these writes, reads a file, leaves for another host or shifts the later arguments.
const UNSAFE_ARGUMENTS: &str = "-X -XPOST POST --method --method=DELETE -f -F --field=a=@b --raw-field \
    --input --body-file --body-file=x -H --hostname --web -w --editor --template -q --jq -R \
    --repo=host/o/r -- - --search --body merge delete graphql repos/../user https://host/repos";
/// Kept separately from the table, so that a change has to be made in both. Each takes a value.
const SAFE_FLAGS: &str = "--repo --json --limit --label --author --search --state --body --method";

fn assert_safe(Allowed { args, writes, .. }: &Allowed) {
    let mut words = Vec::new();
    let mut rest = args.iter().map(String::as_str);
    while let Some(token) = rest.next() {
        if !token.starts_with('-') {
            words.push(token);
            continue;
        }
        let (flag, value) = token.split_once('=').unwrap_or_else(|| (token, rest.next().unwrap()));
        assert!(SAFE_FLAGS.split(' ').any(|safe| safe == flag), "{args:?}");
        assert!(flag != "--method" || value == "GET", "{args:?}");
        assert!(flag != "--repo" || value.matches('/').count() == 1, "{args:?}");
        assert!(flag == "--body" || !value.contains(|c: char| c.is_ascii_control()), "{args:?}");
    }
    let is_safe = match words[..] {
        ["issue" | "pr", "list"] => !writes,
        ["issue" | "pr", action @ ("view" | "checks" | "comment"), number] => {
            number.parse::<u32>().is_ok() && *writes == (action == "comment")
        }
        ["release", "view", tag] => !writes && !tag.contains('/'),
        ["api", path] => {
            let segments: Vec<_> = path.trim_start_matches('/').split('/').collect();
            !writes
                && ["repos", "orgs", "users", "rate_limit"].contains(&segments[0])
                && !segments.contains(&"..")
                && !path.contains(['?', '#', '%', ':', '{', '\\', ' '])
        }
        _ => false,
    };
    assert!(is_safe, "{args:?}");
}

#[test]
fn nothing_accepted_has_a_forbidden_flag_and_no_refusal_can_forge_a_log_line() {
    let unsafe_arguments: Vec<_> = UNSAFE_ARGUMENTS.split(' ').collect();
    ac_fuzz::run(20_000, |fuzzer| {
        let mut args: Vec<_> = fuzzer.pick(&LINES).split(' ').map(String::from).collect();
        assert!(check(&args).is_ok());
        for _ in 0..=fuzzer.below(3) {
            let at = fuzzer.below(args.len() + 1);
            match (fuzzer.below(4), args.get_mut(at)) {
                (0, Some(arg)) => fuzzer.mutate_text(arg),
                (1, Some(arg)) => *arg = fuzzer.pick(&unsafe_arguments).into(),
                (2, _) => fuzzer.rearrange(&mut args),
                _ => args.insert(at, fuzzer.pick(&unsafe_arguments).into()),
            }
        }
        match check(&args) {
            Ok(allowed) => {
                assert_safe(&allowed);
                // Taking the filter out turns no value into a flag.
                assert_eq!(check(&allowed.args), Ok(Allowed { filter: None, ..allowed }));
            }
            Err(refusal) => assert!(!refusal.contains(char::is_control), "{refusal:?}"),
        }
    });
}
