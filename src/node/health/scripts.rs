//! The admin's health scripts.

use std::process::Stdio;
use std::sync::Arc;

use futures_util::future::join_all;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, copy, sink};
use tokio::process::Command;
use tracing::warn;

use crate::node::Node;
use crate::settings::HealthScript;

const MOST_OUTPUT: u64 = 64 << 10;
const LONGEST_REPORT: usize = 1000;

/// Runs each script on its own schedule, and starts over when a reload changes them.
pub async fn watch(node: Arc<Node>) {
    let mut reloads = node.reloads();
    loop {
        let scripts = node.settings().health_scripts.clone();
        let running = async {
            join_all(scripts.iter().map(|script| repeat(&node, script))).await;
            std::future::pending().await
        };
        let changed = async {
            reloads.wait_for(|()| node.settings().health_scripts != scripts).await.is_ok()
        };
        if !tokio::select! { changed = changed => changed, never = running => never } {
            return;
        }
        scripts.iter().for_each(|script| node.step(|core| core.set_fault(&part(script), None)));
    }
}

fn part(script: &HealthScript) -> String {
    format!("health script {}", script.name)
}

async fn repeat(node: &Node, script: &HealthScript) {
    loop {
        let fault =
            run(script).await.unwrap_or_else(|error| Some(format!("cannot run it: {error}")));
        let fault =
            fault.map(|fault| format!("{} ({}): {fault}", part(script), script.path.display()));
        node.step(|core| core.set_fault(&part(script), fault));
        tokio::time::sleep(script.interval).await;
    }
}

/// Kills a script that is given up on, with whatever it started.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
        }
    }
}

async fn run(script: &HealthScript) -> std::io::Result<Option<String>> {
    let mut command = Command::new(&script.path);
    command
        .args(&script.arguments)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    let mut child = command.process_group(0).spawn()?;
    let mut group = ProcessGroup(child.id());
    let mut output = Vec::new();
    let finished = async {
        if let Some(mut stdout) = child.stdout.take() {
            (&mut stdout).take(MOST_OUTPUT).read_to_end(&mut output).await?;
            copy(&mut stdout, &mut sink()).await?;
        }
        child.wait().await
    };
    let Ok(status) = tokio::time::timeout(script.timeout, finished).await else {
        return Ok(Some("Node health script timed out".to_owned()));
    };
    let status = status?;
    group.0 = None;
    let output = String::from_utf8_lossy(&output);
    let errors: Vec<&str> = output.lines().filter(|line| line.starts_with("ERROR")).collect();
    // Hadoop ignores the exit code, and scripts written for it often end on a `grep` that found nothing.
    if errors.is_empty() && !status.success() {
        warn!(
            "{} ended with {status}; only a line that starts with ERROR makes the node unhealthy",
            part(script)
        );
    }
    Ok((!errors.is_empty()).then(|| errors.join(" ").chars().take(LONGEST_REPORT).collect()))
}
