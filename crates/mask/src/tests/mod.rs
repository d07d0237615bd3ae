mod properties;

use std::{
    io::{BufReader, Read},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;

use super::{Masker, Secrets};

const SECRET: &str = "s3cr3t/\"vä lue\"+1";

fn secrets(values: &[&str]) -> Arc<Secrets> {
    Arc::new(Secrets::new(values.iter().map(ToString::to_string).collect()))
}

fn in_chunks<'a>(secrets: &Arc<Secrets>, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut masker = Masker::new(secrets.clone());
    let mut out: Vec<_> = chunks.into_iter().flat_map(|chunk| masker.push(chunk)).collect();
    out.extend(masker.finish_with(&[]));
    out
}

fn pem() -> String {
    let body = STANDARD.encode((0..240).map(|byte: u8| byte.wrapping_mul(37)).collect::<Vec<_>>());
    let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "PRIVATE KEY", lines.join("\n"))
}

#[test]
fn each_encoding_is_masked_wherever_it_is_split() {
    let secrets = secrets(&[SECRET]);
    let forms = [
        SECRET,
        r#"s3cr3t/\"vä lue\"+1"#,
        r#"s3cr3t\/\"vä lue\"+1"#,
        r#"s3cr3t/\"v\u00e4 lue\"+1"#,
        "s3cr3t%2F%22v%C3%A4%20lue%22%2B1",
        "s3cr3t%2f%22v%c3%a4%20lue%22%2b1",
        "s3cr3t%2F%22v%C3%A4+lue%22%2B1",
        &STANDARD.encode(SECRET),
    ];
    for form in forms {
        let text = format!("<{form}>");
        for at in 0..=text.len() {
            let (first, second) = text.as_bytes().split_at(at);
            assert_eq!(in_chunks(&secrets, [first, second]), b"<***>", "{form} at {at}");
        }
    }
    for user in ["a:", "ab:", "abc:"] {
        let masked = secrets.mask_text(&STANDARD.encode(format!("{user}{SECRET}\n")));
        assert!(masked.contains("***") && masked.len() < 16, "{masked}");
    }
}

#[test]
fn base64_is_masked_wherever_its_lines_end() {
    let long = "0123456789-abcdefghijklmnopqrstuvwxyz".repeat(4);
    let layouts = [(76, "\n"), (76, "\r\n"), (64, "\n    "), (60, "\r\r\n")];
    for (value, (width, ending)) in
        ["8 bytes!", SECRET, &long].into_iter().flat_map(|it| layouts.map(|layout| (it, layout)))
    {
        let secrets = secrets(&[value]);
        for before in 0..60 {
            let encoded = STANDARD.encode(format!("{}{value}.....", ".".repeat(before)));
            let lines: Vec<_> = encoded.as_bytes().chunks(width).collect();
            let text = [b"token_", &*lines.join(ending.as_bytes())].concat();
            assert!(
                BufReader::with_capacity(1, secrets.refuse_in(&text[..]))
                    .bytes()
                    .any(|it| it.is_err())
            );
            let whole = in_chunks(&secrets, [&text[..]]);
            assert_eq!(in_chunks(&secrets, text.chunks(1)), whole);
            let shown = String::from_utf8(whole).unwrap().replace(ending, "");
            assert_eq!(shown, format!("token_{}", secrets.mask_text(&encoded)));
            assert!(shown.contains("***"));
        }
    }
    // An ordinary line is not held back for the start of a secret at its end.
    assert_eq!(Masker::new(secrets(&[SECRET])).push(b"tests\n"), b"tests\n");
    let rule = "-".repeat(80) + "\n";
    assert_eq!(Masker::new(secrets(&[&pem()])).push(rule.as_bytes()), rule.as_bytes());
}

#[test]
fn a_private_key_is_masked_in_every_encoding_whether_or_not_it_is_known() {
    let key = pem();
    let encoded = STANDARD.encode(&key);
    let wrapped: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    let forms = [
        key.clone(),
        key.replace('\n', "\r\n"),
        key.replace('\n', r"\n"),
        key.replace('\n', "\n    "),
        wrapped.join("\n"),
        encoded,
    ];
    for secrets in [secrets(&[&key]), secrets(&[])] {
        for form in &forms {
            let masked = String::from_utf8(in_chunks(&secrets, form.as_bytes().chunks(7))).unwrap();
            assert!(masked.contains("***") && masked.len() < 110, "{masked}");
        }
    }
    let numbered =
        key.lines().enumerate().map(|(number, line)| format!("key.pem:{number}:{line}\n"));
    let encrypted = key.replacen("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1);
    for form in [numbered.collect(), key.replace('\n', "\n-"), key.replace('\n', "\n> "), encrypted]
    {
        let masked = secrets(&[]).mask_text(&form);
        assert!(
            masked.ends_with(&form[form.find("-----END").unwrap()..])
                && masked.contains("***-----END"),
            "{masked}"
        );
        assert!(
            key.lines()
                .filter(|line| !line.starts_with('-'))
                .all(|line| !masked.contains(&line[..8]))
        );
    }
    let prose =
        format!("expected {}\n{}", key.lines().next().unwrap(), "test two FAILED\n".repeat(30));
    assert_eq!(secrets(&[]).mask_text(&prose), prose);
}

#[test]
fn a_token_is_recognised_by_its_pattern_and_look_alikes_are_left() {
    let none = secrets(&[]);
    let token = format!("ghp_{}", "aB3".repeat(12));
    assert_eq!(none.mask_text(&format!("x={token}\n")), "x=ghp_***\n");
    assert_eq!(none.mask_text(&format!("=AKIA{}/2026", "A2".repeat(8))), "=AKIA***/2026");
    for plain in
        ["ghp_short", &format!("{token}a"), "ASIAN", "npm_config_cache=/tmp", "risk-ant-colony"]
    {
        assert_eq!(none.mask_text(plain), plain);
    }
}

#[test]
fn only_a_tail_that_could_begin_a_secret_is_held_back_and_short_values_are_not_masked() {
    let mut masker = Masker::new(secrets(&["hunter2222", "hunter2"]));
    assert_eq!(masker.push(b"hunter2 says: go ghp"), b"hunter2 says: go ghp");
    assert_eq!(masker.push(b"! hunt"), b"! ");
    assert_eq!(masker.push(b"ing\0\xff"), b"hunting\0\xff");
    assert_eq!(masker.push(b"hunter2222"), b"***");
}

/// Two letters, so that secrets overlap, nest and almost match all the time.
#[test]
fn any_chunking_gives_what_a_plain_search_of_the_whole_does() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut word = |lengths| {
            (0..random.usize(lengths))
                .map(|_| if random.u8(..4) == 0 { '2' } else { '1' })
                .collect::<String>()
        };
        let values = [word(8..10), word(8..14), word(12..30)];
        let text = word(0..200);
        let mut spans = Vec::new();
        for start in 0..text.len() {
            spans.extend(
                values
                    .iter()
                    .filter(|it| text[start..].starts_with(*it))
                    .map(|it| (start, start + it.len())),
            );
        }
        let mut expected = String::new();
        let mut done = 0;
        for (start, end) in spans {
            expected +=
                &text.get(done..start).map(|plain| format!("{plain}***")).unwrap_or_default();
            done = done.max(end);
        }
        expected += &text[done..];
        let secrets = secrets(&values.each_ref().map(String::as_str));
        assert_eq!(
            String::from_utf8(chunked(&secrets, &text, random)).unwrap(),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn any_chunking_of_tokens_and_values_gives_the_same() {
    let token = format!("ghp_{}", "a".repeat(36));
    let key = pem();
    let pieces = [&token, &key, "ghp_", "aaaaaaaa", "a", " ", "\n", "p_aaaaaaab", "AKIA", "BEGIN "];
    let secrets = secrets(&["p_aaaaaaab", "aaaa ghp_a"]);
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let text: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert_eq!(
            String::from_utf8(chunked(&secrets, &text, random)).unwrap(),
            secrets.mask_text(&text),
            "seed {seed}"
        );
    }
}

fn chunked(secrets: &Arc<Secrets>, text: &str, random: &mut Rng) -> Vec<u8> {
    let mut rest = text.as_bytes();
    let longest = random.usize(1..60);
    let next = || {
        rest.split_off(..random.usize(1..=longest).min(rest.len()))
            .filter(|chunk| !chunk.is_empty())
    };
    in_chunks(secrets, std::iter::from_fn(next))
}
