//! Runs the target that `AC_FUZZ_TARGET` names. One program holds them all, so there is one link.
//!
//! Without that variable, it writes each target's seeds to a folder of the target's name, and ends.

#![no_main]

use std::{env, fs, path::Path, process, sync::LazyLock};

use ac_fuzz::Target;

const CRATES: &[fn() -> Vec<Target>] = &[
    ac_blobs::fuzzing::targets,
    ac_channel::fuzzing::targets,
    ac_config::fuzzing::targets,
    ac_console::fuzzing::targets,
    ac_console_pages::fuzzing::targets,
    ac_console_store::fuzzing::targets,
    ac_copy::fuzzing::targets,
    ac_egress::fuzzing::targets,
    ac_extensions::fuzzing::targets,
    ac_git::fuzzing::targets,
    ac_git_folder::fuzzing::targets,
    ac_journal::fuzzing::targets,
    ac_log::fuzzing::targets,
    ac_logins::fuzzing::targets,
    ac_mask::fuzzing::targets,
    ac_net::fuzzing::targets,
    ac_protocol::fuzzing::targets,
    ac_runtimes::fuzzing::targets,
    ac_sandbox::fuzzing::targets,
    ac_toolbox::fuzzing::targets,
    ac_v2_verbs::fuzzing::targets,
];

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let mut targets = CRATES.iter().flat_map(|targets| targets());
    let Ok(name) = env::var("AC_FUZZ_TARGET") else {
        targets.for_each(write_seeds);
        process::exit(0)
    };
    targets.find(|target| target.name == name).expect("a target has that name")
});

fn write_seeds(target: Target) {
    fs::create_dir_all(target.name).expect("the folder can be made");
    for (number, seed) in target.seeds.iter().enumerate() {
        fs::write(Path::new(target.name).join(format!("seed-{number}")), seed)
            .expect("it can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHOSEN); }, |input: &[u8]| (CHOSEN.check)(input));
