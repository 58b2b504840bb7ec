use std::process::Command;

use crate::RunToEnd;

pub(super) fn curl() -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--show-error", "--fail-with-body", "--globoff", "--noproxy", "*"]);
    command.args(["--max-time", "60"]);
    command
}

/// The body of a successful GET, following redirects.
pub fn get_text(url: &str) -> Option<String> {
    let reply = curl().args(["--location", url]).run();
    (reply.code == 0).then_some(reply.stdout)
}

pub fn get_json(url: &str) -> Option<serde_json::Value> {
    let reply = curl().args(["--header", "Accept: application/json", url]).run();
    serde_json::from_str(&reply.stdout).ok().filter(|_| reply.code == 0)
}
