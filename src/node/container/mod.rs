//! A container's life on the node: a pure state machine, and the task that carries out its steps.

mod diagnosis;
mod driver;
mod life;
mod samples;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;

use keddah_executor_protocol::Profile;
use serde::{Deserialize, Serialize};

pub use driver::{Command, Driver, tidy_link_name};
pub use life::{Event, Life, Phase, Verdict};
pub use samples::Samples;

use keddah_model::{
    ContainerState, ContainerStatus, ContainerTokenId, ExitCode, LaunchContext, RecoveredContainer,
    SubState,
};

/// What is stored about a container, apart from its launch context.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub token: ContainerTokenId,
    pub view_acl: Option<String>,
    pub life: Life,
    pub site: Option<Site>,
    /// The cache entries in use, by link name.
    pub links: BTreeMap<String, PathBuf>,
    /// Whether the ResourceManager has said that it needs to hear no more of this container.
    pub acknowledged: bool,
}

/// Where on the node's disks a container runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub local_dir: PathBuf,
    pub log_dir: PathBuf,
}

impl Record {
    pub fn new(token: ContainerTokenId, view_acl: Option<String>, life: Life) -> Self {
        Self { token, view_acl, life, site: None, links: BTreeMap::new(), acknowledged: false }
    }

    pub fn is_done(&self) -> bool {
        self.life.phase == Phase::Done
    }

    /// `<log dir>/<application>/<container>`
    pub fn log_dir(&self) -> Option<PathBuf> {
        let id = self.token.container;
        Some(self.site.as_ref()?.log_dir.join(id.application().to_string()).join(id.to_string()))
    }

    pub fn status(&self) -> ContainerStatus {
        // A ResourceManager takes any state but RUNNING, even NEW, as finished.
        let (state, sub_state) = match self.life.phase {
            Phase::Done => (ContainerState::Complete, SubState::Done),
            Phase::Running => (ContainerState::Running, SubState::Running),
            _ => (ContainerState::Running, SubState::Scheduled),
        };
        let verdict = self.life.verdict.as_ref().filter(|_| self.is_done());
        ContainerStatus {
            id: self.token.container,
            state,
            sub_state,
            exit_code: verdict.map_or(ExitCode::INVALID, |verdict| verdict.code),
            diagnostics: verdict.map(|verdict| verdict.diagnostics.clone()).unwrap_or_default(),
            resource: self.token.resource.clone(),
        }
    }

    pub fn for_registration(&self) -> RecoveredContainer {
        let (status, token) = (self.status(), self.token.clone());
        RecoveredContainer {
            id: status.id,
            state: status.state,
            resource: status.resource,
            diagnostics: status.diagnostics,
            exit_code: status.exit_code,
            priority: token.priority,
            created_at: token.created_at,
            label: token.label,
            version: token.version,
            execution_type: token.execution_type,
            allocation_request_id: token.allocation_request_id,
            allocation_tags: token.allocation_tags,
        }
    }
}

/// What a container's environment asks of its isolation.
pub struct Asked {
    pub profile: Profile,
    pub host_network: bool,
}

impl Asked {
    pub fn by(context: &LaunchContext) -> Result<Self, String> {
        let variable = |name: &str| {
            context
                .environment
                .get(name)
                .map(|value| value.trim().to_ascii_lowercase())
                .filter(|value| !value.is_empty())
        };
        if let Some(runtime) =
            variable("YARN_CONTAINER_RUNTIME_TYPE").filter(|runtime| runtime != "default")
        {
            return Err(format!(
                "keddah has no {runtime:?} runtime. Unset YARN_CONTAINER_RUNTIME_TYPE and ship the environment as an \
                 archive, or use a node label to run this application on Hadoop's NodeManagers"
            ));
        }
        let profile =
            variable("KEDDAH_ISOLATION").map_or(Ok(Profile::Basic), |profile| profile.parse());
        let host_network = match variable("KEDDAH_NETWORK").as_deref() {
            None | Some("host") => true,
            Some("none") => false,
            Some(other) => {
                return Err(format!("KEDDAH_NETWORK: {other:?} is not one of host, none"));
            }
        };
        Ok(Self {
            profile: profile.map_err(|error| format!("KEDDAH_ISOLATION: {error}"))?,
            host_network,
        })
    }
}
