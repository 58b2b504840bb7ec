//! The steps that only a worker takes.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use keddah_executor_protocol::{SMALL_ARENAS, WorkerTask};
use nix::unistd;

pub struct Worker<'a> {
    /// Opened beforehand, so that it runs even from a directory that the account cannot enter.
    pub program: File,
    pub task: WorkerTask,
    pub connection: &'a UnixStream,
}

impl Worker<'_> {
    pub fn exec(&self) -> Result<()> {
        unistd::chdir("/")?;
        unistd::dup2_stdin(self.connection)?;
        unistd::dup2_stdout(self.connection)?;
        let arguments = [c"keddah", c"worker", &CString::new(self.task.to_string())?];
        let environment = [CString::new(format!("{}={}", SMALL_ARENAS.0, SMALL_ARENAS.1))?];
        unistd::fexecve(&self.program, &arguments, &environment).map(drop).context(
            "the job's account cannot run the keddah binary; make it executable for everyone",
        )
    }
}
