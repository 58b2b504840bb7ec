//! The system call allowlist of `standard` and `strict`.

use anyhow::{Context, Result};
use seccompiler::BpfProgram;
use serde_json::{Value, json};

const ALLOWED: &str = include_str!("allowed-system-calls.txt");

/// Calls that later architectures replaced with their `*at` and other forms.
const ALLOWED_ON_X86: &str = "access alarm arch_prctl chmod chown creat dup2 epoll_create epoll_wait eventfd fork \
    futimesat getdents getpgrp inotify_init lchown link lstat mkdir mknod open pause pipe poll readlink rename \
    rmdir select signalfd stat symlink time unlink utime utimes vfork";

/// These fail with EPERM, which says "denied". Any other unlisted call fails with ENOSYS, which makes
/// libraries fall back: `clone3`, whose flags a filter cannot see, and calls newer than the list.
const DENIED: &str = "acct add_key bpf chroot clock_settime clone delete_module fanotify_init finit_module fsconfig \
    fsmount fsopen fspick init_module io_uring_enter io_uring_register io_uring_setup kexec_file_load kexec_load \
    keyctl mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open pivot_root quotactl reboot \
    request_key setdomainname sethostname setns settimeofday socket socketpair swapoff swapon syslog umount2 \
    unshare userfaultfd vhangup";

const NAMESPACE_FLAGS: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWTIME;

const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// Both filters see every call, and where both refuse one, the later filter's error is returned.
pub struct Seccomp {
    allowlist: BpfProgram,
    denials: BpfProgram,
}

impl Seccomp {
    /// `extra` calls are allowed with any arguments.
    pub fn compile(extra: &[String]) -> Result<Self> {
        let listed =
            ALLOWED.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
        let legacy = ALLOWED_ON_X86.split_whitespace().filter(|_| cfg!(target_arch = "x86_64"));
        let mut allowed: Vec<&str> =
            listed.chain(legacy).chain(extra.iter().map(String::as_str)).collect();
        allowed.sort_unstable();
        allowed.dedup();
        let denied =
            DENIED.split_whitespace().filter(|name| !extra.iter().any(|extra| extra == name));
        let filters = json!({
            "allowlist": {
                "match_action": "allow",
                "mismatch_action": {"errno": libc::ENOSYS},
                "filter": allowed.iter().map(|name| json!({"syscall": name})).collect::<Vec<_>>(),
            },
            "denials": {
                "match_action": {"errno": libc::EPERM},
                "mismatch_action": "allow",
                "filter": denied.flat_map(denial_rules).collect::<Vec<_>>(),
            },
        });
        let architecture = std::env::consts::ARCH
            .try_into()
            .context("seccomp is not supported on this architecture")?;
        let mut programs =
            seccompiler::compile_from_json(filters.to_string().as_bytes(), architecture).context(
                "cannot compile the seccomp filter; check keddah.isolation.extra-system-calls",
            )?;
        let mut take = |name| programs.remove(name).context("a filter went missing");
        Ok(Self { allowlist: take("allowlist")?, denials: take("denials")? })
    }

    pub fn install(&self) -> Result<()> {
        let installed = seccompiler::apply_filter(&self.allowlist)
            .and_then(|()| seccompiler::apply_filter(&self.denials));
        installed.context("cannot install the seccomp filter")
    }
}

fn denial_rules(name: &str) -> Vec<Value> {
    let first_argument = |operation: Value, value: i32| json!({"index": 0, "type": "dword", "op": operation, "val": value});
    match name {
        "clone" | "unshare" => (0..31)
            .map(|bit| NAMESPACE_FLAGS & 1 << bit)
            .filter(|flag| *flag != 0)
            .map(|flag| json!({"syscall": name, "args": [first_argument(json!({"masked_eq": flag}), flag)]}))
            .collect(),
        "socket" | "socketpair" => {
            vec![json!({"syscall": name, "args": SOCKET_FAMILIES.map(|family| first_argument(json!("ne"), family))})]
        }
        _ => vec![json!({"syscall": name})],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_extra_call_is_named() {
        assert!(Seccomp::compile(&["bpf".to_owned(), "socket".to_owned()]).is_ok());
        let error = format!("{:#}", Seccomp::compile(&["io_uring".to_owned()]).err().unwrap());
        assert!(error.contains("extra-system-calls") && error.contains("io_uring"), "{error}");
    }
}
