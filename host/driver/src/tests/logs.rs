//! Writing and reading logs.

use std::os::unix::fs::symlink;

use proptest::prelude::*;

use super::*;
use crate::logs::Rotator;

fn writer(dir: &Path, max_files: u32, max_file_bytes: u64) -> Rotator {
    Rotator::open(dir, "t", LogStream::Stdout, max_files, max_file_bytes, false).unwrap()
}

async fn read(dir: &Path, tail_lines: Option<u64>) -> String {
    collect(pieces(
        dir,
        "t",
        LogStream::Stdout,
        tail_lines.map_or(Reading::Whole, Reading::LastLines),
        cancelled(),
    ))
    .await
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_was_written_in_several_runs_is_read_back_whole(
        runs in prop::collection::vec("[ab\n]{0,40}", 1..5),
        file_bytes in 1_u64..30,
        tail in 0_usize..30,
    ) {
        let dir = tempfile::tempdir().unwrap();
        for run in &runs {
            writer(dir.path(), 1000, file_bytes).write(&mut run.as_bytes()).unwrap();
        }
        for file in fs::read_dir(&dir).unwrap() {
            prop_assert!(file.unwrap().metadata().unwrap().len() <= file_bytes);
        }
        let all = runs.concat();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        prop_assert_eq!(&runtime.block_on(read(dir.path(), None)), &all);
        let last = runtime.block_on(read(dir.path(), Some(tail as u64)));
        let lines: Vec<_> = all.split_inclusive('\n').collect();
        prop_assert_eq!(last, lines[lines.len().saturating_sub(tail)..].concat());
    }
}

#[tokio::test]
async fn only_the_newest_files_are_kept_and_they_hold_whole_lines() {
    let dir = tempfile::tempdir().unwrap();
    writer(dir.path(), 2, 8).write(&mut &b"first\nsecond\nthird\nfourth\n"[..]).unwrap();
    assert_eq!(read(dir.path(), None).await, "third\nfourth\n");
    assert_eq!(fs::read(dir.path().join("t.stdout.3")).unwrap(), b"fourth\n");
}

#[tokio::test]
async fn following_waits_for_the_directory_and_goes_on_across_rotations() {
    let temp = tempfile::tempdir().unwrap();
    let (dir, until) = (temp.path().join("logs"), CancellationToken::new());
    let mut followed =
        Box::pin(pieces(&dir, "t", LogStream::Stdout, Reading::Whole, until.clone()));
    assert!(futures::poll!(followed.next()).is_pending());
    fs::create_dir(&dir).unwrap();
    let mut log = writer(&dir, 2, 4);
    for line in ["one\n", "two\n", "six\n", "ten\n"] {
        let (chunk, ()) =
            tokio::join!(followed.next(), async { log.write(&mut line.as_bytes()).unwrap() });
        assert_eq!(chunk.unwrap().unwrap(), Piece::Data(line.into()));
    }
    log.write(&mut &b"the end"[..]).unwrap();
    until.cancel();
    assert_eq!(collect(followed).await, "the end");
}

#[tokio::test]
async fn a_reader_is_told_what_rotation_or_removal_took_and_goes_on_after_a_truncation() {
    let temp = tempfile::tempdir().unwrap();
    let (dir, until) = (temp.path().join("logs"), CancellationToken::new());
    fs::create_dir(&dir).unwrap();
    let mut followed =
        Box::pin(pieces(&dir, "t", LogStream::Stdout, Reading::Whole, until.clone()));
    let mut next = async || followed.next().await.map(Result::unwrap);
    let mut log = writer(&dir, 1, 8);
    log.write(&mut &b"one\n"[..]).unwrap();
    assert_eq!(next().await, Some(Piece::Data("one\n".into())));

    fs::write(dir.join("t.stdout.0"), "").unwrap();
    log.write(&mut &b"2\n"[..]).unwrap();
    assert_eq!(next().await, Some(Piece::Data("2\n".into())));

    log.write(&mut &b"3\nfourth\nfifth\n"[..]).unwrap();
    assert_eq!(next().await, Some(Piece::Data("3\n".into())));
    assert_eq!(next().await, Some(Piece::Gap));
    assert_eq!(next().await, Some(Piece::Data("fifth\n".into())));

    fs::remove_dir_all(&dir).unwrap();
    until.cancel();
    assert_eq!((next().await, next().await), (Some(Piece::Gap), None));
}

#[tokio::test]
async fn what_a_task_plants_among_the_logs_is_neither_written_nor_read() {
    let temp = tempfile::tempdir().unwrap();
    let (dir, secret) = (temp.path().join("logs"), temp.path().join("secret"));
    fs::create_dir(&dir).unwrap();
    fs::write(&secret, "secret").unwrap();
    let plants: [&dyn Fn(PathBuf); 4] = [
        &|path| symlink(&secret, path).unwrap(),
        &|path| fs::hard_link(&secret, path).unwrap(),
        &|path| fs::create_dir(path).unwrap(),
        &|path| rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o666.into()).unwrap(),
    ];
    fs::write(dir.join(format!("t.stdout.{}", u64::MAX)), "").unwrap();
    for (number, plant) in plants.iter().enumerate() {
        plant(dir.join(format!("t.stdout.{}", number * 10)));
        writer(&dir, 100, 100).write(&mut &b"x"[..]).unwrap();
    }
    assert_eq!(read(&dir, None).await, "xxxx");
    assert_eq!(fs::read(&secret).unwrap(), b"secret");

    symlink(&dir, temp.path().join("link")).unwrap();
    assert!(Rotator::open(&temp.path().join("link"), "t", LogStream::Stdout, 1, 1, false).is_err());
}

#[test]
fn a_task_of_another_user_reopens_a_fifo_of_roots_as_its_stdout() {
    if !has_real_root("giving a FIFO to another user") {
        return;
    }
    scenario(async || {
        let bench = Bench::new();
        let fifo = bench.folder("fifos").join("out");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        let mut launch = bench.isolated("echo a > /dev/stdout; echo b > /dev/stderr", Vec::new());
        launch.user = Some("nobody".into());
        launch.output = Output::Paths { stdout: fifo.clone(), stderr: fifo.clone() };
        let reading = tokio::task::spawn_blocking(move || std::fs::read_to_string(fifo).unwrap());
        bench.driver.start(launch).await.unwrap().wait().await;
        assert_eq!(reading.await.unwrap(), "a\nb\n");
    });
}
