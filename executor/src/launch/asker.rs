//! What the connection that asked for a launch has said since, looked at without reading it.

use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{RecvFlags, recv};

/// All that a NodeManager says before the job has started is a stop.
pub fn has_said_stop(asker: BorrowedFd) -> bool {
    matches!(recv(asker, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((1, _)))
}

pub fn is_withdrawn(asker: BorrowedFd) -> bool {
    let has_hung_up =
        poll(&mut [PollFd::new(asker, PollFlags::empty())], PollTimeout::ZERO) == Ok(1);
    has_hung_up || has_said_stop(asker)
}
