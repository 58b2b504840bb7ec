//! The system call allowlist of `standard` and `strict`.

use anyhow::{Context, Result, bail};
use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{BpfProgram, sock_filter};
use syscalls::Sysno;

const ALLOWED: &str = include_str!("allowed-system-calls.txt");

/// Calls that later architectures replaced with their `*at` and other forms.
const ALLOWED_ON_X86: &str = "access alarm arch_prctl chmod chown creat dup2 epoll_create epoll_wait eventfd fork \
    futimesat getdents getpgrp inotify_init lchown link lstat mkdir mknod open pause pipe poll readlink rename \
    rmdir select signalfd stat symlink time unlink utime utimes vfork";

/// These fail with EPERM, which says "denied". Any other unlisted call fails with ENOSYS, which makes
/// libraries fall back: `clone3`, whose flags a filter cannot see, and calls newer than the list.
const DENIED: &str = "acct add_key bpf chroot clock_settime delete_module fanotify_init finit_module fsconfig \
    fsmount fsopen fspick init_module io_uring_enter io_uring_register io_uring_setup kexec_file_load kexec_load \
    keyctl mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open pivot_root quotactl reboot \
    request_key setdomainname sethostname setns settimeofday swapoff swapon syslog umount2 \
    userfaultfd vhangup";

const NAMESPACE_FLAGS: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWTIME;

const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// Where `struct seccomp_data` has each, on a little-endian machine.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Absent,
    Allow,
    Deny,
    AllowWithoutNamespaces,
    AllowCommonSockets,
}

/// One comparison for each run of calls with the same rule. The kernel compiles the filter anew for
/// every container, and libraries emit a far longer one, with a comparison for each call.
pub struct Seccomp(BpfProgram);

impl Seccomp {
    /// `extra` calls are allowed with any arguments.
    pub fn compile(extra: &[String]) -> Result<Self> {
        let audit_architecture = match std::env::consts::ARCH {
            "x86_64" => 0xC000_003E,
            "aarch64" if cfg!(target_endian = "little") => 0xC000_00B7,
            other => bail!("seccomp is not supported on {other}"),
        };
        let mut program = vec![
            load(ARCHITECTURE),
            jump(BPF_JEQ, audit_architecture, 1, 0),
            answer(libc::SECCOMP_RET_KILL_PROCESS),
            load(NUMBER),
        ];
        let mut numbers_passed = 0;
        for run in rules_by_number(extra)?.chunk_by(Rule::eq) {
            numbers_passed += run.len() as u32;
            let steps = run[0].steps();
            program.push(jump(BPF_JGT, numbers_passed - 1, steps.len() as u8, 0));
            program.extend(steps);
        }
        // Newer calls, and those of the x32 ABI.
        program.extend(Rule::Absent.steps());
        Ok(Self(program))
    }

    pub fn install(&self) -> Result<()> {
        seccompiler::apply_filter(&self.0).context("cannot install the seccomp filter")
    }
}

fn rules_by_number(extra: &[String]) -> Result<Vec<Rule>> {
    let listed =
        ALLOWED.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let legacy = ALLOWED_ON_X86.split_whitespace().filter(|_| cfg!(target_arch = "x86_64"));
    let named = (listed.chain(legacy).map(|name| (name, Rule::Allow)))
        .chain(DENIED.split_whitespace().map(|name| (name, Rule::Deny)))
        .chain(["clone", "unshare"].map(|name| (name, Rule::AllowWithoutNamespaces)))
        .chain(["socket", "socketpair"].map(|name| (name, Rule::AllowCommonSockets)))
        .chain(extra.iter().map(|name| (name.as_str(), Rule::Allow)));
    let mut rules = vec![Rule::Absent; Sysno::last().id() as usize + 1];
    for (name, rule) in named {
        let is_renamed = name == "newfstatat" && cfg!(target_arch = "aarch64");
        let Ok(call) = if is_renamed { "fstatat" } else { name }.parse::<Sysno>() else {
            bail!("no system call is named {name}; check keddah.isolation.extra-system-calls");
        };
        rules[call.id() as usize] = rule;
    }
    Ok(rules)
}

impl Rule {
    /// Every path through them ends in an answer.
    fn steps(self) -> BpfProgram {
        let fail = |errno: i32| answer(libc::SECCOMP_RET_ERRNO | errno as u32);
        let (allow, deny) = (answer(libc::SECCOMP_RET_ALLOW), fail(libc::EPERM));
        match self {
            Self::Absent => vec![fail(libc::ENOSYS)],
            Self::Allow => vec![allow],
            Self::Deny => vec![deny],
            Self::AllowWithoutNamespaces => {
                vec![
                    load(FIRST_ARGUMENT),
                    jump(BPF_JSET, NAMESPACE_FLAGS as u32, 0, 1),
                    deny,
                    allow,
                ]
            }
            Self::AllowCommonSockets => {
                let allow_if = |family: i32| [jump(BPF_JEQ, family as u32, 0, 1), allow.clone()];
                let tests = SOCKET_FAMILIES.into_iter().flat_map(allow_if);
                [load(FIRST_ARGUMENT)].into_iter().chain(tests).chain([deny]).collect()
            }
        }
    }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the kernel would make of the program.
    fn verdict(filter: &Seccomp, architecture: u32, number: u32, argument: i32) -> u32 {
        let (mut next, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = filter.0[next];
            let skip = |holds: bool| usize::from(if holds { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_JMP | BPF_JEQ => next += skip(loaded == k),
                code if code == BPF_JMP | BPF_JGT => next += skip(loaded > k),
                code if code == BPF_JMP | BPF_JSET => next += skip(loaded & k != 0),
                _ => loaded = [number, architecture, 0, 0, argument as u32][k as usize / 4],
            }
        }
    }

    #[test]
    fn every_number_gets_the_answer_of_its_list() {
        let filter = Seccomp::compile(&["bpf".to_owned()]).unwrap();
        let native = filter.0[1].k;
        let (allow, deny, absent) = (0x7fff_0000, 0x5_0001, 0x5_0026);
        let is_on = |list: &str, name| {
            let lines = list.lines().filter(|line| !line.starts_with('#'));
            lines.flat_map(str::split_whitespace).any(|listed| listed == name)
        };
        for number in (0..1000).chain([0x4000_0001, u32::MAX]) {
            let expected = match Sysno::new(number as usize).map_or("", |call| call.name()) {
                "bpf" | "fstatat" => allow,
                name if is_on(DENIED, name) => deny,
                name if is_on(ALLOWED, name) || is_on(ALLOWED_ON_X86, name) => allow,
                _ => absent,
            };
            assert_eq!(verdict(&filter, native, number, libc::AF_UNIX), expected, "{number}");
        }
        for (call, argument, expected) in [
            (Sysno::clone, libc::CLONE_VM | libc::CLONE_NEWUSER, deny),
            (Sysno::unshare, libc::CLONE_NEWNS, deny),
            (Sysno::unshare, libc::CLONE_FILES, allow),
            (Sysno::socket, libc::AF_NETLINK, allow),
            (Sysno::socket, libc::AF_PACKET, deny),
            (Sysno::socketpair, libc::AF_TIPC, deny),
        ] {
            assert_eq!(verdict(&filter, native, call.id() as u32, argument), expected, "{call}");
        }
        assert_eq!(verdict(&filter, 0x4000_0003, 1, 0), libc::SECCOMP_RET_KILL_PROCESS);
    }

    #[test]
    fn an_unknown_extra_call_is_named() {
        let error = format!("{:#}", Seccomp::compile(&["io_uring".to_owned()]).err().unwrap());
        assert!(error.contains("extra-system-calls") && error.contains("io_uring"), "{error}");
    }
}
