//! Looks up a TCP socket of this host by its two ends.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::canonical;

#[derive(Debug, PartialEq)]
pub struct Socket {
    pub uid: u32,
    pub inode: u64,
    /// In the unified hierarchy, if the kernel says.
    pub cgroup: Option<u64>,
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

pub fn diagnose(source: SocketAddr, destination: SocketAddr) -> Option<Socket> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel =
        rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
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
    Some(Socket { uid, inode: inode.into(), cgroup })
}

/// For kernels without the `tcp_diag` module. Reads every socket of the host.
pub fn find_in_table(source: SocketAddr, destination: SocketAddr) -> Option<Socket> {
    let tables = [procfs::net::tcp, procfs::net::tcp6].into_iter();
    let entry = tables.filter_map(|read| read().ok()).flatten().find(|entry| {
        let ends = [entry.local_address, entry.remote_address].map(canonical);
        ends == [source, destination] && entry.inode != 0
    })?;
    Some(Socket { uid: entry.uid, inode: entry.inode, cgroup: None })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_table_names_the_owner_of_an_open_socket_only() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (source, destination) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
        let inode = rustix::fs::fstat(&stream).unwrap().st_ino;
        let uid = rustix::process::geteuid().as_raw();
        assert_eq!(find_in_table(source, destination), Some(Socket { uid, inode, cgroup: None }));
        // The listener's side of the connection has no descriptor until it is accepted.
        assert_eq!(find_in_table(destination, source), None);
    }
}
