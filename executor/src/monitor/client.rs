//! The monitor's connection to the NodeManager, of which there is one at a time, or none.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use keddah_executor_protocol::{Abilities, Control, Reply, receive_bytes, send};

use crate::handover::Greeting;

pub struct Client {
    stream: Option<UnixStream>,
    greeting: Greeting,
    /// Whether it is the one that asked for the launch, and not one that attached later.
    is_first: bool,
}

impl Client {
    pub fn first(stream: UnixStream, greeting: Greeting) -> Self {
        Self { stream: Some(stream), greeting, is_first: true }
    }

    pub fn replace(&mut self, stream: UnixStream, greeting: Greeting) {
        *self = Self { stream: Some(stream), greeting, is_first: false };
        self.greet();
    }

    pub fn is_still_the_first(&self) -> bool {
        self.is_first && self.stream.is_some()
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.stream.as_ref().map(AsFd::as_fd)
    }

    pub fn greet(&mut self) {
        self.tell(&match self.greeting {
            Greeting::Plain => Reply::Started,
            Greeting::WithAbilities => Reply::Watching(Abilities::of_this_version()),
        });
    }

    pub fn tell(&mut self, reply: &Reply) {
        self.stream.take_if(|stream| send(stream, reply).is_err());
    }

    /// `None` if the client has gone, or has been told that its message was not understood.
    pub fn hear(&mut self) -> Option<Control> {
        let Ok(frame) = receive_bytes(self.stream.as_ref()?) else {
            self.stream = None;
            return None;
        };
        let refuse = |error: &serde_json::Error| {
            self.tell(&Reply::Refused(format!(
                "its monitor does not understand the request ({error}): start a new container"
            )));
        };
        serde_json::from_slice(&frame).inspect_err(refuse).ok()
    }
}
