use crate::support::{Agent, Source, binary_with_version};

const VERSIONS: [&str; 2] = ["4.0.1", "4.0.2"];

/// Two signed editions of the binary under test, for agents to move between.
pub struct Releases(Source);

impl Releases {
    pub fn publish() -> Self {
        let source = Source::new();
        for version in VERSIONS {
            source.publish(version, "stable", &binary_with_version(version, &[]));
        }
        Self(source)
    }

    pub fn settings(&self) -> String {
        self.0.settings()
    }

    /// Has `ac-agent upgrade` replace the running agent's file, and gives what the next one will log.
    pub fn install_another(&self, agent: &Agent) -> String {
        let mut starts = VERSIONS.iter().map(|it| (it, format!("ac-agent {it} serves")));
        let (version, start) = starts.find(|(_, start)| !agent.log().contains(start)).unwrap();
        agent.run(&["upgrade", version]).ok();
        start
    }
}
