//! Asks the kernel who is at the other end of a TCP connection within this host.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;

/// Sockets made beneath cgroups of these names belong to jobs.
const JOB_CGROUPS: [&str; 2] = ["keddah-containers", "keddah-workers"];
const MAX_REMEMBERED_CGROUPS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalUser {
    pub uid: u32,
    /// The uid in digits if it has no account.
    pub name: String,
}

impl LocalUser {
    pub fn of(uid: u32) -> Self {
        let account = nix::unistd::User::from_uid(uid.into()).ok().flatten();
        Self { uid, name: account.map_or_else(|| uid.to_string(), |account| account.name) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: SocketAddr,
    /// The socket's owner, if it is on this host and does not belong to a job.
    pub local: Option<LocalUser>,
}

impl Peer {
    pub async fn of(stream: &TcpStream) -> std::io::Result<Self> {
        let canonical = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        let (address, ours) = (canonical(stream.peer_addr()?), canonical(stream.local_addr()?));
        let local = if address.ip().is_loopback() || address.ip() == ours.ip() {
            tokio::task::spawn_blocking(move || identify(address, ours)).await?
        } else {
            None
        };
        Ok(Self { address, local })
    }
}

fn identify(theirs: SocketAddr, ours: SocketAddr) -> Option<LocalUser> {
    let socket = find_socket(theirs, ours)?;
    let own_cgroup = find_socket(ours, theirs).and_then(|socket| socket.cgroup);
    let own_uid = rustix::process::geteuid();
    let trusted = match socket.cgroup {
        Some(cgroup) if Some(cgroup) != own_cgroup => is_outside_jobs(cgroup),
        // A daemon that cannot make cgroups shares its own, and its uid, with its containers.
        _ if socket.uid == own_uid.as_raw() && !own_uid.is_root() => {
            is_held_in_our_pid_namespace(socket.inode, socket.uid)
        }
        _ => true,
    };
    trusted.then(|| LocalUser::of(socket.uid))
}

struct Socket {
    uid: u32,
    inode: u32,
    /// Kernels before 5.8 do not say.
    cgroup: Option<u64>,
}

// From linux/sock_diag.h and linux/inet_diag.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const INET_DIAG_CGROUP_ID: u16 = 21;
const TCP_LISTEN: u8 = 10;
const IPPROTO_TCP: u8 = 6;
const NETLINK_HEADER: usize = 16;
const DIAG_REQUEST: usize = 56;
const DIAG_REPLY: usize = 72;

fn diag_request(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    let family = if source.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let mut request = Vec::new();
    request.extend(((NETLINK_HEADER + DIAG_REQUEST) as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(NLM_F_REQUEST.to_ne_bytes());
    request.extend([0; 8]);
    request.extend([family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    request.extend(u32::MAX.to_ne_bytes()); // Any state.
    request.extend(source.port().to_be_bytes());
    request.extend(destination.port().to_be_bytes());
    for address in [source.ip(), destination.ip()] {
        match address {
            IpAddr::V4(address) => request.extend(address.octets().into_iter().chain([0; 12])),
            IpAddr::V6(address) => request.extend(address.octets()),
        }
    }
    request.extend([0; 4]); // Any interface.
    request.extend([0xff; 8]); // No cookie.
    request
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn find_socket(source: SocketAddr, destination: SocketAddr) -> Option<Socket> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel =
        rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)
            .inspect_err(|error| tracing::warn!("cannot identify local peers: sock_diag: {error}"))
            .ok()?;
    rustix::net::send(&kernel, &diag_request(source, destination), SendFlags::empty()).ok()?;
    let mut buffer = [0; 1024];
    let (length, _) = rustix::net::recv(&kernel, &mut buffer, RecvFlags::DONTWAIT).ok()?;
    if u16::from_ne_bytes(bytes_at(&buffer, 4)?) != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    let (reply, mut attributes) =
        buffer.get(NETLINK_HEADER..length)?.split_at_checked(DIAG_REPLY)?;
    let uid = u32::from_ne_bytes(bytes_at(reply, 64)?);
    let inode = u32::from_ne_bytes(bytes_at(reply, 68)?);
    // A closed socket has no inode and reads as root's; a vanished one matches its port's listener.
    if inode == 0 || reply[1] == TCP_LISTEN {
        return None;
    }
    let mut cgroup = None;
    while let Some(size) = bytes_at(attributes, 0).map(u16::from_ne_bytes) {
        if u16::from_ne_bytes(bytes_at(attributes, 2)?) == INET_DIAG_CGROUP_ID {
            cgroup = Some(u64::from_ne_bytes(bytes_at(attributes, 4)?));
        }
        attributes =
            attributes.get(usize::from(size).max(4).next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Socket { uid, inode, cgroup })
}

/// False also for a cgroup that is gone or out of sight. A cgroup's id is its directory's inode
/// number; it is never reused, and a v2 cgroup cannot be moved.
fn is_outside_jobs(cgroup: u64) -> bool {
    static OUTSIDE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    static ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
        Some(mounts.into_iter().find(|mount| mount.fs_type == "cgroup2")?.mount_point)
    });
    if OUTSIDE.lock().is_ok_and(|outside| outside.contains(&cgroup)) {
        return true;
    }
    let found = ROOT.as_deref().is_some_and(|root| search_outside_jobs(root, cgroup));
    if found && let Ok(mut outside) = OUTSIDE.lock() {
        if outside.len() == MAX_REMEMBERED_CGROUPS {
            outside.pop_first();
        }
        outside.insert(cgroup);
    }
    found
}

fn search_outside_jobs(root: &Path, cgroup: u64) -> bool {
    let mut unvisited = vec![root.to_owned()];
    while let Some(directory) = unvisited.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && !JOB_CGROUPS.iter().any(|name| entry.file_name() == *name) {
                if entry.ino() == cgroup {
                    return true;
                }
                unvisited.push(entry.path());
            }
        }
    }
    fs::metadata(root).is_ok_and(|root| root.ino() == cgroup)
}

fn is_held_in_our_pid_namespace(inode: u32, uid: u32) -> bool {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let holds = |process: &Path| {
        let mut descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|to| to == socket))
    };
    let namespace = |process: &Path| fs::read_link(process.join("ns/pid")).ok();
    let ourselves = Path::new("/proc/self");
    holds(ourselves) || {
        let ours = namespace(ourselves);
        let processes: Vec<_> = fs::read_dir("/proc").into_iter().flatten().flatten().collect();
        // The newest process is the likeliest.
        processes.iter().rev().any(|process| {
            process.metadata().is_ok_and(|process| process.uid() == uid)
                && namespace(&process.path()).is_some_and(|theirs| Some(theirs) == ours)
                && holds(&process.path())
        })
    }
}
