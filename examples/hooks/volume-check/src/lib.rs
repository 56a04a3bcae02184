//! Runs one program on a volume before any task gets it, and another before it is unstaged.
//!
//! The config chooses them: a check and a trim, say, or what unlocks and locks a directory.

use piton_hook::{Result, StagedVolume, programs};

piton_hook::export!(
    validate = |_| piton_hook::no_config(),
    post_stage = |volume| run("open", volume),
    pre_unstage = |volume| run("close", volume),
);

fn run(program: &str, volume: &StagedVolume) -> Result {
    let output = programs::run(program, &[("volume".into(), volume.id())], &[])?;
    if output.code != 0 {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`{program}` exited with code {}: {}", output.code, said.trim()).into());
    }
    Ok(())
}
