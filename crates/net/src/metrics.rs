//! Writes Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Collects metric families. Each name is written as `PREFIX_NAME`.
pub struct MetricsWriter {
    prefix: &'static str,
    text: String,
}

impl MetricsWriter {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, text: String::new() }
    }

    /// Adds a gauge with no labels. `None` declares the gauge without a sample.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.declare("gauge", name, help);
        if let Some(value) = value.into() {
            let _ = writeln!(self.text, "{}_{name} {value}", self.prefix);
        }
    }

    /// Adds a gauge with one sample for each value of `label`.
    pub fn gauge_by(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        self.declare("gauge", name, help);
        self.write_samples(name, label, samples);
    }

    /// Adds a counter with one sample for each value of `label`.
    pub fn counter_by(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        self.declare("counter", name, help);
        self.write_samples(name, label, samples);
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn declare(&mut self, kind: &str, name: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP {}_{name} {help}", self.prefix);
        let _ = writeln!(self.text, "# TYPE {}_{name} {kind}", self.prefix);
    }

    fn write_samples(
        &mut self,
        name: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        for (key, value) in samples {
            let key =
                key.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = writeln!(self.text, "{}_{name}{{{label}=\"{key}\"}} {value}", self.prefix);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_is_declared_and_label_values_are_escaped() {
        let mut metrics = MetricsWriter::new("ac");
        metrics.gauge("up", "Up.", 1);
        metrics.gauge("free", "Unknown.", None);
        metrics.counter_by("seen_total", "Seen.", "what", [("a\"\\\n", 2)]);
        let expected = r#"# HELP ac_up Up.
# TYPE ac_up gauge
ac_up 1
# HELP ac_free Unknown.
# TYPE ac_free gauge
# HELP ac_seen_total Seen.
# TYPE ac_seen_total counter
ac_seen_total{what="a\"\\\n"} 2
"#;
        assert_eq!(metrics.finish(), expected);
    }
}
