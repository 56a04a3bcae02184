//! Lets go of the parts of the executable that an idle program has no use for.

use std::io;

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};
use rustix::mm::{Advice, madvise};

/// Unmaps this program's code and constants, such as its relocations, its parser of arguments and
/// the hooks that ship. They stay in the page cache, and what is used again comes back by itself.
pub fn release_program_pages() -> io::Result<()> {
    let program = MMapPath::Path(std::env::current_exe()?);
    let maps = MemoryMaps::from_file("/proc/self/smaps").map_err(io::Error::other)?;
    for map in maps.iter().filter(|map| map.pathname == program && equals_its_file(map)) {
        let (start, end) = map.address;
        let length = usize::try_from(end - start).map_err(io::Error::other)?;
        // SAFETY: these pages cannot be written and never were, so they read the same afterwards.
        unsafe { madvise(start as *mut _, length, Advice::LinuxDontNeed) }?;
    }
    Ok(())
}

/// The loader, or a debugger, may have written to a mapping that is read-only now.
fn equals_its_file(map: &MemoryMap) -> bool {
    let is_zero = |field| map.extension.map.get(field) == Some(&0);
    !map.perms.contains(MMPermissions::WRITE) && is_zero("Anonymous") && is_zero("Swap")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 8 << 20;
    static CONSTANTS: [u8; SIZE] = [7; SIZE];
    static RELOCATED: [&str; 1] = ["text"];

    fn mapped_bytes() -> u64 {
        let maps = MemoryMaps::from_file("/proc/self/smaps").unwrap();
        let holds =
            |it: &&MemoryMap| (it.address.0..it.address.1).contains(&(CONSTANTS.as_ptr() as u64));
        maps.iter().find(holds).unwrap().extension.map["Rss"]
    }

    #[test]
    fn constants_are_unmapped_and_read_the_same_afterwards() {
        let is_whole = || std::hint::black_box(&CONSTANTS).iter().step_by(4096).all(|it| *it == 7);
        assert!(is_whole());
        let before = mapped_bytes();
        release_program_pages().unwrap();
        assert!(mapped_bytes() + SIZE as u64 / 4 < before);
        assert!(is_whole());
        assert_eq!(std::hint::black_box(&RELOCATED)[0], "text");
    }
}
