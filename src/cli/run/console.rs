//! Where the job's output, our notices and the progress line meet.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::sync::{mpsc, oneshot, watch};

use crate::cli::output::{notice, one_line, printable};
use keddah_client::Transfer;
use keddah_model::human_bytes;

/// A quick job shows no progress at all.
const QUIET_START: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

enum Message {
    Output(Stream, Vec<u8>),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Console {
    messages: mpsc::Sender<Message>,
    failure: watch::Receiver<Option<String>>,
    progress: ProgressBar,
}

impl Console {
    /// Writes on a thread of its own, so that a stalled reader delays no signal.
    pub fn new(only_stderr: bool) -> Self {
        let (messages, mut inbox) = mpsc::channel(16);
        let (fail, failure) = watch::channel(None);
        let progress = ProgressBar::hidden();
        progress.set_style(
            ProgressStyle::with_template("{spinner} {wide_msg}").expect("a fixed template"),
        );
        let line = progress.clone();
        std::thread::spawn(move || {
            while let Some(message) = inbox.blocking_recv() {
                match message {
                    Message::Flush(done) => drop(done.send(())),
                    Message::Output(stream, bytes) => {
                        // The progress line would overwrite an unfinished line of the job's.
                        if !bytes.ends_with(b"\n") {
                            line.finish_and_clear();
                            line.set_draw_target(ProgressDrawTarget::hidden());
                        }
                        let stream = if only_stderr { Stream::Stderr } else { stream };
                        let written = if line.is_hidden() {
                            write(stream, &bytes)
                        } else {
                            line.suspend(|| write(stream, &bytes))
                        };
                        if let Err(error) = written {
                            fail.send_replace(Some(error.to_string()));
                        }
                    }
                }
            }
        });
        if io::stderr().is_terminal() {
            let line = progress.downgrade();
            tokio::spawn(async move {
                tokio::time::sleep(QUIET_START).await;
                if let Some(line) = line.upgrade().filter(|line| !line.is_finished()) {
                    line.set_draw_target(ProgressDrawTarget::stderr());
                    line.enable_steady_tick(Duration::from_millis(120));
                }
            });
        }
        Self { messages, failure, progress }
    }

    pub async fn write(&self, stream: Stream, bytes: Vec<u8>) {
        self.messages.send(Message::Output(stream, bytes)).await.ok();
    }

    /// In order with the job's output.
    pub async fn notice(&self, text: &str) {
        self.write(Stream::Stderr, format!("keddah: {}\n", printable(text)).into()).await;
    }

    pub fn notice_at_once(&self, text: &str) {
        self.progress.suspend(|| notice(text));
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        self.messages.send(Message::Flush(done)).await.ok();
        flushed.await.ok();
    }

    pub async fn failed(&self) -> String {
        let mut failure = self.failure.clone();
        failure
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|error| error.clone())
            .unwrap_or_default()
    }

    pub fn shows_progress(&self) -> bool {
        !self.progress.is_hidden()
    }

    pub fn set_progress(&self, text: &str) {
        self.progress.set_message(one_line(text));
    }

    pub fn transfer(&self) -> Transfer {
        let console = self.clone();
        Arc::new(move |activity, done, total| {
            console.set_progress(&transfer_text(activity, done, total))
        })
    }

    /// Removes the progress line, and says `last_word` unless it is empty.
    pub fn finish(&self, last_word: &str) {
        self.progress.finish_and_clear();
        if !last_word.is_empty() {
            notice(last_word);
        }
    }
}

pub fn transfer_text(activity: &str, done: u64, total: u64) -> String {
    match (u128::from(done) * 100).checked_div(total.into()) {
        Some(percent) => {
            format!("{activity}: {} of {} ({percent}%)", human_bytes(done), human_bytes(total))
        }
        None => format!("{activity}: {}", human_bytes(done)),
    }
}

fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stderr => io::stderr().write_all(bytes),
        Stream::Stdout => {
            let mut stdout = io::stdout().lock();
            stdout.write_all(bytes).and_then(|()| stdout.flush())
        }
    }
}
