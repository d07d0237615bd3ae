//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::{HostPattern, file};

pub fn targets() -> Vec<Target> {
    let hosts =
        ["*.Example.com.", "localhost:5432", "10.0.0.0/8", "[::1]:80", "bücher.test", "\u{ad}.e"];
    let configs = [
        "\u{feff}[policy]\r\nhosts = ['*.a.test:443']\r\nmax_permission = 'read_only'\r\n",
        "[limits]\nmax_running = 3\n[update]\nchannel = 'stable'\n[runtimes.a]\ncommand = ['a']\n",
        "[Policy]\nhiden = ['~/a']\nmax_memory = '2 GiB'\n",
    ];
    vec![
        Target::text("host-pattern", &hosts, |typed| {
            // A pattern reaches the sandbox as text.
            if let Ok(pattern) = typed.parse::<HostPattern>() {
                assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }),
        Target::text("config-file", &configs, |text| {
            let _ = file::parse("config.toml".as_ref(), text).map_err(|error| error.to_string());
        }),
    ]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
