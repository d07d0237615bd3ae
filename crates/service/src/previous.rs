//! A service that had this one's name before it, such as version 2's, and the way back to it.

use std::path::PathBuf;

use ac_config::Format;
use serde::{Deserialize, Serialize};

use crate::{Action, Definition, Service, ServiceError};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
pub(super) const FILE: &str = "displaced.json";

/// Its program and its other files are left where they are, so this is all that going back takes.
#[derive(Serialize, Deserialize)]
pub struct PreviousService {
    definition: String,
    /// `agent.toml` as it was.
    config: Option<String>,
}

impl PreviousService {
    /// It is one of ours, for other folders.
    pub fn is_version_3(&self) -> bool {
        self.definition.contains("Written by `ac-agent install`")
    }
}

impl Service {
    /// What has this service's name and is not this service.
    pub async fn rival(&self) -> Result<Option<PreviousService>, ServiceError> {
        let definition = match self.manager.export(&self.spec) {
            Some(step) => step
                .capture()
                .await
                .ok()
                .filter(|it| it.status.success())
                .map(|it| it.stdout.text()),
            None => std::fs::read_to_string(&self.definitions()?[0].path).ok(),
        };
        let config = std::fs::read_to_string(self.folders.config_file()).ok();
        Ok(definition
            .filter(|text| {
                !text.trim().is_empty() && !text.contains(&self.manager.mark(&self.spec))
            })
            .map(|definition| PreviousService { definition, config }))
    }

    /// Keeps the way back to a rival, and stops it.
    pub async fn displace(&self, rival: &PreviousService) -> Result<(), ServiceError> {
        FORMAT.save(&self.displaced_file(), rival)?;
        self.perform(Action::Stop).await?;
        self.perform(Action::Evict).await
    }

    pub fn displaced(&self) -> Result<Option<PreviousService>, ServiceError> {
        Ok(FORMAT.load(&self.displaced_file())?)
    }

    /// Puts a displaced service back and starts it. This one must be unregistered.
    pub async fn restore(
        &self,
        PreviousService { definition, config }: PreviousService,
    ) -> Result<(), ServiceError> {
        if let Some(text) = config {
            Definition { path: self.folders.config_file(), text, utf16: false }.write()?;
        }
        Definition { text: definition, ..self.definitions()?.remove(0) }.write()?;
        self.perform(Action::Register).await?;
        self.perform(Action::Start).await?;
        super::remove(&self.displaced_file())
    }

    fn displaced_file(&self) -> PathBuf {
        self.folders.state.join(FILE)
    }
}
