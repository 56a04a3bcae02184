//! Places where the crash sweep kills the agent. Release builds have none.

/// Counts down the number in the file that `PITON_CRASH_FILE` names, if there is one. At zero, it
/// writes the place's name there instead and kills the process.
#[cfg(debug_assertions)]
pub fn point(place: impl std::fmt::Display) {
    use rustix::process::{Signal, getpid, kill_process};

    static COUNTING: std::sync::Mutex<()> = std::sync::Mutex::new(());

    let Some(file) = std::env::var_os("PITON_CRASH_FILE") else { return };
    let _counting = COUNTING.lock();
    match std::fs::read_to_string(&file).map(|text| text.trim().parse::<u32>()) {
        Ok(Ok(0)) => {
            _ = std::fs::write(&file, place.to_string());
            _ = kill_process(getpid(), Signal::KILL);
        }
        Ok(Ok(left)) => _ = std::fs::write(&file, (left - 1).to_string()),
        _ => {}
    }
}

#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn point(_: impl std::fmt::Display) {}
