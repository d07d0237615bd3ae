//! A service that had this one's name before `install`, such as version 2's, and how to restore it.

use std::path::PathBuf;

use ac_config::Format;
use serde::{Deserialize, Serialize};

use crate::{Action, Definition, Service, ServiceError};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
pub(super) const FILE: &str = "displaced.json";

/// What is needed to restore a replaced service. Its program and its other files are left in place.
#[derive(Serialize, Deserialize)]
pub struct PreviousService {
    definition: String,
    /// `agent.toml` as it was.
    config: Option<String>,
}

impl PreviousService {
    /// Whether version 3 installed it, for other folders.
    pub fn is_version_3(&self) -> bool {
        self.definition.contains("Written by `ac-agent install`")
    }
}

impl Service {
    /// Finds a different service that is registered under this one's name.
    pub async fn conflicting_service(&self) -> Result<Option<PreviousService>, ServiceError> {
        let definition = match self.manager.export(&self.spec) {
            Some(command) => command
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
                !text.trim().is_empty() && !text.contains(&self.manager.marker(&self.spec))
            })
            .map(|definition| PreviousService { definition, config }))
    }

    /// Saves what is needed to restore another service, and stops that service.
    pub async fn replace_previous(&self, previous: &PreviousService) -> Result<(), ServiceError> {
        FORMAT.save(&self.previous_file(), previous)?;
        self.perform(Action::Stop).await?;
        self.perform(Action::KillLeftovers).await
    }

    /// The service that `install` replaced, if any.
    pub fn previous(&self) -> Result<Option<PreviousService>, ServiceError> {
        Ok(FORMAT.load(&self.previous_file())?)
    }

    /// Restores a replaced service and starts it. This one must be unregistered.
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
        super::remove(&self.previous_file())
    }

    fn previous_file(&self) -> PathBuf {
        self.folders.state.join(FILE)
    }
}
