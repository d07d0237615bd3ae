//! Property tests that parse whatever the allowlist accepts as gh would, and check that it is safe.

use super::allowlist::{Allowed, check};
use crate::fuzzing::{LINES, assert_safe};

/// Each of these writes, reads a file, leaves for another host or shifts the later arguments.
const UNSAFE_ARGUMENTS: &str = "-X -XPOST POST --method --method=DELETE -f -F --field=a=@b --raw-field \
    --input --body-file --body-file=x -H --hostname --web -w --editor --template -q --jq -R \
    --repo=host/o/r -- - --search --body merge delete graphql repos/../user https://host/repos";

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
