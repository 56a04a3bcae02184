//! The system calls that an isolated task may not make: those that Docker refuses by default.

use std::io;

use libc::sock_filter as Instruction;
use piton_os::Context;
use rustix::thread::CapabilitySet as Set;

use crate::StartError;

/// The highest call that the lists below take into account. Programs expect ENOSYS for a later
/// one, as from an older kernel, and then do without it.
const NEWEST_CALL: u32 = 466;

/// Calls that no capability unlocks.
const REFUSED: [&str; 5] = [
    // They reach state of the kernel's that no namespace divides.
    "add_key keyctl request_key kexec_file_load kexec_load swapoff swapon migrate_pages move_pages",
    // They are the usual way into the kernel's faults.
    "io_uring_enter io_uring_register io_uring_setup userfaultfd pivot_root uprobe vm86 vm86old",
    // The rest are obsolete, or were never built.
    "_sysctl afs_syscall bdflush create_module ftime get_kernel_syms getpmsg gtty idle lock \
     mpx nfsservctl nice prof profil putpmsg query_module readdir security stty sysfs tuxcall",
    "oldfstat oldlstat oldolduname oldstat olduname ulimit uselib ustat vserver",
    "pciconfig_iobase pciconfig_read pciconfig_write sgetmask sigaction signal sigpending \
     sigsuspend ssetmask",
];

/// Calls that a task may make if it can hold one of these capabilities.
const UNLOCKED_BY: [(Set, &str); 14] = [
    (
        Set::SYS_ADMIN,
        "fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie lsm_get_self_attr \
         lsm_list_modules lsm_set_self_attr mount mount_setattr move_mount open_tree quotactl \
         quotactl_fd setdomainname sethostname setns umount umount2 unshare",
    ),
    (Set::SYS_ADMIN.union(Set::BPF), "bpf"),
    (Set::SYS_ADMIN.union(Set::PERFMON), "perf_event_open"),
    (Set::SYS_ADMIN.union(Set::SYSLOG), "syslog"),
    (Set::DAC_READ_SEARCH, "open_by_handle_at"),
    (Set::SYS_BOOT, "reboot"),
    (Set::SYS_CHROOT, "chroot"),
    (Set::SYS_MODULE, "delete_module finit_module init_module"),
    (Set::SYS_NICE, "get_mempolicy mbind set_mempolicy set_mempolicy_home_node"),
    (Set::SYS_PACCT, "acct"),
    (Set::SYS_PTRACE, "kcmp pidfd_getfd process_madvise"),
    (Set::SYS_RAWIO, "ioperm iopl"),
    (Set::SYS_TIME, "clock_settime clock_settime64 settimeofday stime"),
    (Set::SYS_TTY_CONFIG, "vhangup"),
];

const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

/// Linux, 32-bit Linux, each posing as Linux 2.6, and the query. Others weaken memory protection.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];
const REFUSED_FAMILIES: [u32; 2] = [libc::AF_ALG.cast_unsigned(), libc::AF_VSOCK.cast_unsigned()];

/// One way for programs to call the kernel, with its own numbers.
struct Abi {
    /// Its `AUDIT_ARCH_*` value.
    id: u32,
    number_of: fn(&str) -> Option<usize>,
    exists: fn(usize) -> bool,
    /// Where its calls outside the common table begin, all of which are harmless.
    private_calls: Option<u32>,
}

macro_rules! abi {
    ($table:ident, $id:literal, $private_calls:expr) => {
        Abi {
            id: $id,
            number_of: |name| name.parse::<syscalls::$table::Sysno>().ok()?.id().try_into().ok(),
            exists: |number| syscalls::$table::Sysno::new(number).is_some(),
            private_calls: $private_calls,
        }
    };
}

const ABIS: &[Abi] = &[
    #[cfg(target_arch = "x86_64")]
    abi!(x86_64, 0xc000_003e, None),
    #[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
    abi!(x86, 0x4000_0003, None),
    #[cfg(target_arch = "aarch64")]
    abi!(aarch64, 0xc000_00b7, None),
    #[cfg(any(target_arch = "aarch64", target_arch = "arm"))]
    abi!(arm, 0x4000_0028, Some(0xf_0000)),
    #[cfg(target_arch = "riscv64")]
    abi!(riscv64, 0xc000_00f3, None),
];

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Allow,
    Refuse,
    Unknown,
    /// These three go by the call's first argument.
    Clone,
    Personality,
    Socket,
}

pub struct Filter(Vec<Instruction>);

impl Filter {
    /// For a task that can gain at most these capabilities.
    pub fn new(capabilities: Set) -> Result<Self, StartError> {
        if ABIS.is_empty() {
            let why = "there is no seccomp filter for this processor; to run without one, set \
                       security_opt = [\"seccomp=unconfined\"]";
            return Err(StartError::Invalid(why.into()));
        }
        let mut program = vec![load(ABI_AT)];
        for abi in ABIS {
            let checks = search(&ranges(abi, capabilities));
            program.extend([jump(libc::BPF_JEQ, abi.id, 1, 0), skip(checks.len() + 1)]);
            program.push(load(NUMBER_AT));
            program.extend(checks);
        }
        program.push(fail(libc::ENOSYS));
        program.shrink_to_fit();
        Ok(Self(program))
    }

    /// The caller must have `CAP_SYS_ADMIN`, so that setuid programs can go on working.
    pub fn install(&self) -> io::Result<()> {
        let len = self.0.len().try_into().map_err(io::Error::other)?;
        let program = libc::sock_fprog { len, filter: self.0.as_ptr().cast_mut() };
        // Without this flag, kernels before 5.16 slow the task down to guard it against itself.
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
        // SAFETY: the kernel only reads the program, which is as long as it is said to be.
        match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()).context("install the seccomp filter"),
        }
    }
}

/// Each run of numbers that share a rule, by its first number. The last run has no end.
fn ranges(abi: &Abi, capabilities: Set) -> Vec<(u32, Rule)> {
    let known = |number| if (abi.exists)(number) { Rule::Allow } else { Rule::Unknown };
    let mut rules: Vec<_> = (0..=NEWEST_CALL as usize).map(known).collect();
    let mut set = |names: &str, rule| {
        for number in names.split_whitespace().filter_map(abi.number_of) {
            rules[number] = rule;
        }
    };
    let locked = UNLOCKED_BY.iter().filter(|(keys, _)| !keys.intersects(capabilities));
    REFUSED.iter().chain(locked.map(|(_, names)| names)).for_each(|names| set(names, Rule::Refuse));
    set("personality", Rule::Personality);
    set("socket", Rule::Socket);
    if !capabilities.contains(Set::SYS_ADMIN) {
        set("clone", Rule::Clone);
        // Its flags lie in memory, which a filter cannot read. libc falls back to `clone`.
        set("clone3", Rule::Unknown);
    }
    let mut ranges: Vec<_> = (0..).zip(rules).chain([(NEWEST_CALL + 1, Rule::Unknown)]).collect();
    ranges.extend(abi.private_calls.map(|first| (first, Rule::Allow)));
    ranges.dedup_by_key(|(_, rule)| *rule);
    ranges
}

/// A binary search for the loaded number, which ends in its rule.
fn search(ranges: &[(u32, Rule)]) -> Vec<Instruction> {
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let (middle, rule) = upper[0];
    if lower.is_empty() {
        return rule.program();
    }
    let below = search(lower);
    let branch = match u8::try_from(below.len()) {
        Ok(length) => vec![jump(libc::BPF_JGE, middle, length, 0)],
        Err(_) => vec![jump(libc::BPF_JGE, middle, 0, 1), skip(below.len())],
    };
    [branch, below, search(upper)].concat()
}

impl Rule {
    fn program(self) -> Vec<Instruction> {
        let (allow, refuse) =
            (instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW), fail(libc::EPERM));
        let by_argument = |test, values: &[u32], on_match, otherwise| {
            let tests = values.iter().flat_map(|value| [jump(test, *value, 0, 1), on_match]);
            [load(FIRST_ARGUMENT_AT)].into_iter().chain(tests).chain([otherwise]).collect()
        };
        match self {
            Self::Allow => vec![allow],
            Self::Refuse => vec![refuse],
            Self::Unknown => vec![fail(libc::ENOSYS)],
            Self::Clone => {
                by_argument(libc::BPF_JSET, &[NEW_NAMESPACES.cast_unsigned()], refuse, allow)
            }
            Self::Personality => by_argument(libc::BPF_JEQ, &PERSONALITIES, allow, refuse),
            Self::Socket => by_argument(libc::BPF_JEQ, &REFUSED_FAMILIES, refuse, allow),
        }
    }
}

/// Offsets in the kernel's `seccomp_data`. The three calls use only their argument's low half.
const NUMBER_AT: u32 = 0;
const ABI_AT: u32 = 4;
const FIRST_ARGUMENT_AT: u32 = 16;

#[expect(clippy::cast_possible_truncation, reason = "an operation's code has 16 bits")]
fn instruction(code: u32, operand: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k: operand }
}

fn load(offset: u32) -> Instruction {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Skips one of two numbers of instructions, by how the loaded value compares with `value`.
fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> Instruction {
    Instruction { jt: if_true, jf: if_false, ..instruction(libc::BPF_JMP | test, value) }
}

fn skip(count: usize) -> Instruction {
    instruction(libc::BPF_JMP | libc::BPF_JA, count.try_into().unwrap_or(u32::MAX))
}

fn fail(errno: i32) -> Instruction {
    instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_is_a_call_that_the_filter_covers() {
        let tables = [abi!(x86, 0, None), abi!(arm, 0, None)];
        let lists = REFUSED.iter().chain(UNLOCKED_BY.iter().map(|(_, names)| names));
        for name in lists.flat_map(|names| names.split_whitespace()) {
            let numbers: Vec<_> =
                ABIS.iter().chain(&tables).filter_map(|abi| (abi.number_of)(name)).collect();
            let only_on_x86_64 = ["security", "tuxcall", "uprobe"].contains(&name);
            assert!(!numbers.is_empty() || only_on_x86_64, "{name} is misspelt");
            assert!(numbers.iter().all(|number| *number <= NEWEST_CALL as usize), "{name}");
        }
    }
}
