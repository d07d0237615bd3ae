//! A parser's check, which `cargo test` runs on mutated seeds and `fuzz/run` runs under libFuzzer.

const ROUNDS_PER_TARGET: u64 = 300;

type Check = Box<dyn Fn(&[u8]) + Send + Sync>;

pub struct Target {
    pub name: &'static str,
    /// Examples of its input, and each input with which it has ever failed.
    pub seeds: Vec<Vec<u8>>,
    /// It panics if the parser has broken a promise.
    pub check: Check,
}

impl Target {
    pub fn bytes(
        name: &'static str,
        seeds: &[impl AsRef<[u8]>],
        check: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Self {
        let seeds = seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
        Self { name, seeds, check: Box::new(check) }
    }

    pub fn text(name: &'static str, seeds: &[&str], check: fn(&str)) -> Self {
        Self::bytes(name, seeds, move |bytes| check(&String::from_utf8_lossy(bytes)))
    }
}

/// Checks each seed, and then mutations of them.
pub fn check_targets(targets: Vec<Target>) {
    for Target { seeds, check, .. } in targets {
        seeds.iter().for_each(|seed| check(seed));
        crate::run(ROUNDS_PER_TARGET, |fuzzer| {
            let mut input = fuzzer.pick(&seeds);
            fuzzer.mutate(&mut input);
            check(&input);
        });
    }
}
