//! Any secret, among near misses, cut anywhere.

use ac_fuzz::Fuzzer;
use base64::{Engine, engine::general_purpose::STANDARD};
use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{in_chunks, pem, secrets};

/// Its capitals and digits are in no mark, and in none of the text around it in these tests.
fn any_secret(fuzzer: &mut Fuzzer) -> String {
    let pieces = ["Q", "Z", "7", "QZ", " ", "/", "\"", "\\", "%", "+", "\n", "\t", "ä", "😀"];
    let middle: String = (0..6 + fuzzer.below(30)).map(|_| fuzzer.pick(&pieces)).collect();
    format!("Q{middle}Z")
}

#[test]
fn no_split_lets_a_secret_through_or_changes_what_comes_out() {
    let run = "aB3".repeat(12);
    let key = pem();
    let key_line = key.lines().nth(2).unwrap();
    ac_fuzz::run(300, |fuzzer| {
        let secret = any_secret(fuzzer);
        let quoted = serde_json::json!(secret).to_string();
        let encoded = STANDARD.encode(&secret);
        let in_url = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
        // A text, and the part of it that must not come out.
        let (text, hidden) = fuzzer.pick(&[
            (secret.clone(), &*secret),
            (quoted.clone(), &quoted[1..quoted.len() - 1]),
            (in_url.clone(), &in_url),
            (encoded.clone(), &encoded[..secret.len() * 8 / 6]),
            (format!(" ghp_{run} "), &run),
            (format!("\n{key}"), key_line),
        ]);
        let near_miss = |fuzzer: &mut Fuzzer| {
            let mut bytes = fuzzer.pick(&[&text, &secret, &key]).clone().into_bytes();
            fuzzer.mutate(&mut bytes);
            bytes
        };
        let before = near_miss(fuzzer);
        let after = near_miss(fuzzer);
        let stream = [&before, text.as_bytes(), &after].concat();

        let secrets = secrets(&[&secret]);
        let masked = in_chunks(&secrets, fuzzer.split(&stream));
        let shown = String::from_utf8_lossy(&masked);
        assert!(masked == in_chunks(&secrets, [&*stream]), "{shown}");
        // A near miss of what is told only by its look may be no secret any more, and stay.
        let count = |bytes: &[u8]| memmem::find_iter(bytes, hidden).count();
        let may_stay = if [&*run, key_line].contains(&hidden) { count(&stream) - 1 } else { 0 };
        assert!(count(&masked) <= may_stay, "{hidden:?} is in {shown}");
    });
}

#[test]
fn no_excerpt_shows_a_part_of_a_secret() {
    ac_fuzz::run(300, |fuzzer| {
        let secret = any_secret(fuzzer);
        let text = format!("plain {secret}{secret} words {secret} end");
        let start = fuzzer.below(text.len());
        let part = start..start + fuzzer.below(text.len() - start + 1);
        let secrets = secrets(&[&secret]);
        let masked = in_chunks(&secrets, [&*secrets.excerpt(text.as_bytes(), part)]);
        let is_plain = |byte: &u8| byte.is_ascii_lowercase() || b" *".contains(byte);
        assert!(masked.iter().all(is_plain), "{}", String::from_utf8_lossy(&masked));
    });
}

#[test]
fn bytes_that_only_begin_a_secret_come_out_unchanged() {
    ac_fuzz::run(300, |fuzzer| {
        let secret = any_secret(fuzzer).replace('\n', "7");
        let start = &secret.as_bytes()[..fuzzer.below(secret.len())];
        let stream = [&fuzzer.bytes(200), start, b"\0ghp_short\0", start].concat();
        assert_eq!(in_chunks(&secrets(&[&secret]), fuzzer.split(&stream)), stream);
    });
}
