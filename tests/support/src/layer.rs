//! Assembles a layer's tar, entry by entry. Names are written as given, however wrong.

use std::fs;
use std::path::Path;
use std::process::Command;

use tar::{Builder, EntryType, Header};

/// The modification time of every entry, in seconds since 1970.
pub const MODIFIED: u32 = 1_700_000_000;
const BUSYBOX: &str = "/bin/busybox";

pub struct Layer {
    tar: Builder<Vec<u8>>,
    owner: (u64, u64),
    records: Vec<(String, Vec<u8>)>,
}

impl Default for Layer {
    fn default() -> Self {
        Self::new()
    }
}

impl Layer {
    pub fn new() -> Self {
        Self { tar: Builder::new(Vec::new()), owner: (0, 0), records: Vec::new() }
    }

    /// A shell and its tools in `/bin`, a `/tmp`, and the users `root` and `nobody`.
    pub fn busybox() -> Self {
        let users = "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
        let layer = Self::new()
            .dir("bin", 0o755)
            .dir("etc", 0o755)
            .dir("tmp", 0o1777)
            .file("etc/passwd", 0o644, users)
            .file("etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n")
            .program(Path::new(BUSYBOX), "bin/busybox");
        let tools = output(Command::new(BUSYBOX).arg("--list"));
        let tools = tools.lines().filter(|tool| *tool != "busybox");
        tools.fold(layer, |layer, tool| layer.symlink(&format!("bin/{tool}"), "busybox"))
    }

    /// Adds one of the host's programs, and its shared libraries at their own paths.
    pub fn program(self, program: &Path, name: &str) -> Self {
        let read = |path: &Path| fs::read(path).unwrap_or_else(|it| panic!("{path:?}: {it}"));
        let listing = output(Command::new("ldd").arg(program));
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.fold(self.file(name, 0o755, read(program)), |layer, library| {
            layer.file(library, 0o755, read(Path::new(library)))
        })
    }

    /// Applies to all entries that follow.
    pub fn owned_by(self, uid: u64, gid: u64) -> Self {
        Self { owner: (uid, gid), ..self }
    }

    /// Applies to the next entry.
    pub fn xattr(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.records.push((format!("SCHILY.xattr.{name}"), value.as_ref().into()));
        self
    }

    pub fn file(self, name: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, mode, "", content.as_ref())
    }

    pub fn dir(self, name: &str, mode: u32) -> Self {
        self.special(EntryType::Directory, name, mode)
    }

    /// An entry with neither content nor target, such as a FIFO or a device.
    pub fn special(self, kind: EntryType, name: &str, mode: u32) -> Self {
        self.entry(kind, name, mode, "", &[])
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, 0o777, target, &[])
    }

    pub fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, 0o644, target, &[])
    }

    pub fn finish(self) -> Vec<u8> {
        self.tar.into_inner().expect("write to memory")
    }

    fn entry(mut self, kind: EntryType, name: &str, mode: u32, target: &str, data: &[u8]) -> Self {
        let mut header = Header::new_ustar();
        let raw = header.as_old_mut();
        for (key, field, text) in
            [("path", &mut raw.name, name), ("linkpath", &mut raw.linkname, target)]
        {
            match field.get_mut(..text.len()) {
                Some(field) => field.copy_from_slice(text.as_bytes()),
                None => self.records.push((key.into(), text.into())),
            }
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner.0);
        header.set_gid(self.owner.1);
        header.set_mtime(MODIFIED.into());
        header.set_size(data.len() as u64);
        header.set_cksum();
        let records = std::mem::take(&mut self.records);
        let records = records.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        self.tar.append_pax_extensions(records).expect("write to memory");
        self.tar.append(&header, data).expect("write to memory");
        self
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
