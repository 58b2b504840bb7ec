//! Starts a container, and finds out from its node what became of one.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::tasks::Start;
use super::{NODE_OUTAGE, RETRY_PAUSE};
use keddah_model::*;
use keddah_wire::*;

/// For a node to say whether it started a container that the ResourceManager has ended.
const LAST_WORD_TIME: Duration = Duration::from_secs(30);
/// Before another grant is asked for, which may well be on the same node.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const ABSENTEE_POLL: Duration = Duration::from_secs(5);
/// As long as a ResourceManager waits for a silent node.
const NODE_EXPIRY: Duration = Duration::from_secs(600);

// Hadoop has no classes for these refusals. Its nodes and ours use the same words.
const NEVER_STARTED: &str = "is not handled by this NodeManager";
const REPEATED: &str = "already is running on this node";
const GRANT_IS_SPOILT: [&str; 2] = ["token is expired", "is shutting down"];

pub struct Starter {
    pub node: ContainerManagementClient,
    pub container: ContainerId,
    pub request: StartRequest,
    /// Whether the node may have had the request already.
    pub was_sent: bool,
    /// Cancelled once the grant is no longer ours to use.
    pub revoked: CancellationToken,
}

impl Starter {
    /// The ResourceManager bounds the wait: it revokes a grant that is unused or on a lost node.
    pub async fn settle(mut self) -> Start {
        let (began, requests) = (Instant::now(), vec![self.request]);
        let (mut refusal, mut revoked_at) = (None, None);
        loop {
            if self.was_sent {
                match status(&self.node, self.container).await {
                    Ok(Some(status)) => return Start::Found(status),
                    Ok(None) => (),
                    Err(error) => {
                        let is_late = self.revoked.is_cancelled()
                            && revoked_at.get_or_insert_with(Instant::now).elapsed()
                                > LAST_WORD_TIME;
                        if is_late || !error.is_passing() {
                            return Start::Unknown;
                        }
                        sleep(RETRY_PAUSE).await;
                        continue;
                    }
                }
            }
            if let Some(refusal) = refusal {
                return judge(refusal).await;
            }
            if self.revoked.is_cancelled() {
                return Start::Unused("its grant was taken back".to_owned());
            }
            let error = match self.node.0.open(ContainerManagementClient::PROTOCOL).await {
                Err(error) => error,
                Ok(()) => match self.node.start_containers(&requests).await {
                    Ok(mut started) => match started.containers.failed.pop() {
                        Some((_, error)) if !error.message.contains(REPEATED) => error,
                        _ => return Start::Accepted,
                    },
                    Err(error) => {
                        self.was_sent = true;
                        error
                    }
                },
            };
            match error.class == ErrorClass::Transport && began.elapsed() < NODE_OUTAGE {
                true => sleep(RETRY_PAUSE).await,
                false => refusal = Some(error),
            }
        }
    }
}

/// Whether another grant may do better.
async fn judge(refusal: RpcError) -> Start {
    let blames_grant = refusal.is_passing()
        || [ErrorClass::InvalidContainer, ErrorClass::InvalidToken].contains(&refusal.class)
        || GRANT_IS_SPOILT.iter().any(|words| refusal.message.contains(words));
    if !blames_grant {
        return Start::Refused(refusal.message);
    }
    sleep(REFUSAL_PAUSE).await;
    Start::Unused(refusal.message)
}

/// `None` if the node has never had it.
async fn status(
    node: &ContainerManagementClient,
    id: ContainerId,
) -> RpcResult<Option<ContainerStatus>> {
    let mut answer = node.container_statuses(&vec![id]).await?;
    match (answer.succeeded.pop(), answer.failed.pop()) {
        (Some(status), _) => Ok(Some(status)),
        (None, Some((_, error))) if error.message.contains(NEVER_STARTED) => Ok(None),
        (None, Some((_, error))) => Err(error),
        (None, None) => Err(ErrorClass::Server.with(format!("the node said nothing of {id}"))),
    }
}

/// The end of an earlier attempt's container that the ResourceManager did not hand over, and so may
/// never report.
pub async fn await_absentee(
    node: ContainerManagementClient,
    id: ContainerId,
) -> (ExitCode, String) {
    let mut heard_at = Instant::now();
    loop {
        sleep(ABSENTEE_POLL).await;
        match status(&node, id).await {
            Ok(Some(status)) if status.state == ContainerState::Complete => {
                return (status.exit_code, status.diagnostics);
            }
            Ok(Some(_)) => heard_at = Instant::now(),
            Err(error) if error.is_passing() && heard_at.elapsed() < NODE_EXPIRY => (),
            _ => {
                let cause = "Neither its node nor the ResourceManager can tell how it ended.";
                return (ExitCode::ABORTED, cause.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_refusal_of_the_grant_earns_another() {
        let refusals = [
            ErrorClass::Retriable.with("the node cannot store its state"),
            ErrorClass::InvalidContainer.with("it is allocated by a previous RM"),
            ErrorClass::Yarn.with("Unauthorized request. This token is expired."),
            ErrorClass::Yarn.with("a link's name is not allowed"),
        ];
        let verdicts = futures_util::future::join_all(refusals.map(judge)).await;
        assert!(matches!(
            verdicts[..],
            [Start::Unused(_), Start::Unused(_), Start::Unused(_), Start::Refused(_)]
        ));
    }
}
