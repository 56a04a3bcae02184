//! A temporary directory with mount and PID namespaces of its own. Whatever a test starts or
//! mounts there ends with it, even if the test is killed.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use sha2::{Digest, Sha256};

use super::{binary, cache_dir, eventually, needs_root};

pub struct Machine {
    /// `unshare`, whose child is the namespaces' PID 1 for as long as its stdin is open.
    holder: Child,
    dir: tempfile::TempDir,
    has_network: bool,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
        Self { code: output.status.code(), stdout, stderr }
    }

    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Checks that the command failed cleanly, and that its stderr has all these words.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> Self {
        assert!(!matches!(self.code, None | Some(0 | 101)), "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:#?}");
        self
    }
}

impl Machine {
    /// It is in the host's network, and so has no CNI plugins.
    pub fn new() -> Self {
        Self::create(false)
    }

    /// For CNI plugins and real servers, if the test can go on. This thread moves to a new network
    /// namespace, and with it all that it starts from now on.
    pub fn with_network() -> Option<Self> {
        needs_root("a network of the test's own").then(|| Self::create(true))
    }

    fn create(has_network: bool) -> Self {
        // Short, for sockets, and open to the users that tasks run as.
        let mut dir = tempfile::Builder::new();
        dir.prefix("piton-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755));
        let dir = dir.tempdir_in("/tmp").unwrap();
        Self { holder: boot(dir.path(), has_network), dir, has_network }
    }

    /// Ends every process and mount at once. Files stay.
    pub fn reboot(&mut self) {
        self.halt();
        self.holder = boot(self.dir.path(), self.has_network);
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    /// A path as the machine sees it, with its mounts.
    pub fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        let root = PathBuf::from(format!("/proc/{}/root", self.init()));
        root.join(self.dir.path().join(path).strip_prefix("/").unwrap())
    }

    /// A file as the machine sees it, or nothing if it is missing.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.inside(path)).unwrap_or_default()
    }

    /// A program that runs on the machine, in its directory. Its parent is `nsenter`.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.init().to_string(), "--mount", "--pid"]);
        if !geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.args(["--", "env", "-C"]).arg(self.dir.path()).arg(program);
        command.env("PITON_CACHE_DIR", cache_dir()).env_remove("PITON_ADDR").stdin(Stdio::null());
        command
    }

    pub fn piton(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(args);
        command
    }

    /// The binary as an ordinary user runs it, whose state is in `home`.
    pub fn piton_as_nobody(&self) -> Command {
        // The checkout may be out of that user's reach.
        self.sh(&format!(
            "test -e piton && exit; touch piton; mount --bind {:?} piton; mkdir -p home/cache
             find {:?} -name '*.cwasm*' -size -8M -exec cp {{}} home/cache \\; || true; chown -R nobody home",
            binary(),
            cache_dir()
        ));
        let mut command = self.command("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "./piton"]);
        command.env("XDG_STATE_HOME", self.path("home"));
        command.env("PITON_CACHE_DIR", self.path("home/cache"));
        command
    }

    /// The output of a shell script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script])).ok()
    }

    /// Signals the program of a spawned [`Machine::command`].
    pub fn signal(&self, command: &Child, signal: Signal) {
        let program = eventually(|| child_of(command.id()).ok_or("nsenter has no child"));
        kill_process(Pid::from_raw(program.try_into().unwrap()).unwrap(), signal).unwrap();
        // `nsenter` stops when its child does.
        if signal == Signal::CONT || signal == Signal::KILL {
            _ = kill_process(Pid::from_child(command), Signal::CONT);
        }
    }

    /// As [`Machine::signal`], for a program that may be about to exit by itself.
    pub fn signal_if_running(&self, command: &Child, signal: Signal) {
        let program = child_of(command.id()).and_then(|pid| Pid::from_raw(pid.cast_signed()));
        program.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// The mount points within the machine's directory.
    pub fn mounts(&self) -> Vec<String> {
        let table = std::fs::read_to_string(format!("/proc/{}/mountinfo", self.init())).unwrap();
        let points = table.lines().filter_map(|line| line.split(' ').nth(4));
        points
            .filter(|point| Path::new(point).starts_with(self.dir.path()))
            .map(Into::into)
            .collect()
    }

    /// Each live process, by the PID that it has on the machine, with its command line.
    pub fn processes(&self) -> Vec<(u64, String)> {
        let process = |entry: std::fs::DirEntry| {
            let line = std::fs::read(entry.path().join("cmdline")).ok()?;
            let line = String::from_utf8_lossy(&line).replace('\0', " ").trim().to_owned();
            Some((entry.file_name().to_str()?.parse().ok()?, line))
        };
        let all = std::fs::read_dir(self.inside("/proc")).unwrap().flatten().filter_map(process);
        // A zombie has no command line, and the machine's own two processes do not count.
        all.filter(|(pid, line)| *pid != 1 && !line.is_empty() && line != "cat -u -").collect()
    }

    pub fn is_running(&self, pid: u64) -> bool {
        self.processes().iter().any(|(other, _)| *other == pid)
    }

    /// The cgroups of the runs that any data directory in the machine's still records.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let name =
            |run: &PathBuf| hex::encode(&Sha256::digest(run.as_os_str().as_encoded_bytes())[..12]);
        let mut runs = directories(&self.inside(""), 6);
        runs.retain(|dir| dir.ancestors().nth(3).is_some_and(|it| it.ends_with("run")));
        let outside =
            |run: &PathBuf| self.dir.path().join(run.strip_prefix(self.inside("")).unwrap());
        let names: Vec<_> = runs.iter().map(outside).map(|run| name(&run)).collect();
        if names.is_empty() {
            return Vec::new();
        }
        let mut cgroups = directories(Path::new("/sys/fs/cgroup"), 12);
        cgroups.retain(|cgroup| names.iter().any(|name| cgroup.ends_with(name)));
        cgroups
    }

    fn init(&self) -> u32 {
        child_of(self.holder.id()).expect("the machine is down")
    }

    fn halt(&mut self) {
        let cgroups = self.cgroups();
        // This closes its stdin, and returns once every process in the namespace is gone.
        self.holder.wait().unwrap();
        for cgroup in cgroups {
            eventually(|| {
                std::fs::remove_dir(&cgroup)
                    .or_else(|error| if cgroup.exists() { Err(error) } else { Ok(()) })
            });
            _ = std::fs::remove_dir(cgroup.parent().unwrap());
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.halt();
    }
}

fn boot(dir: &Path, has_network: bool) -> Child {
    let mut unshare = Command::new("unshare");
    if !geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    if has_network {
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
    }
    // The plugins keep their addresses under /var/lib, where they outlast a reboot.
    let network = match has_network {
        true => {
            "ip link set lo up && mkdir -p var-lib && mount --bind var-lib /var/lib && mount -t tmpfs run /run"
        }
        false => {
            "for dir in /opt/cni/bin /usr/lib/cni; do ! test -d $dir || mount -t tmpfs none $dir; done"
        }
    };
    // While the shell waits for `cat`, it reaps the orphans too.
    let init = format!("{network} && cd / && mount --make-rshared / && echo up && cat -u -; exit");
    unshare.current_dir(dir);
    unshare.args(["--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", &init]);
    let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "up\n", "the tests need root, or user namespaces");
    holder
}

fn child_of(pid: u32) -> Option<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    children.split_whitespace().next()?.parse().ok()
}

/// The directories below `dir`, down to a depth.
fn directories(dir: &Path, depth: u32) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let dirs = entries.filter(|it| depth > 0 && it.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.flat_map(|it| directories(&it.path(), depth - 1).into_iter().chain([it.path()])).collect()
}
