use serde::Deserialize;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(String, u32);

impl Record for Note {
    const TABLE: &'static str = "notes";

    fn key(&self) -> String {
        self.0.clone()
    }
}

fn note(key: &str, value: u32) -> Batch {
    Batch::of(&Note(key.into(), value))
}

fn notes(path: &Path) -> Vec<Note> {
    Contents::read(path).unwrap().take().unwrap()
}

#[tokio::test]
async fn changes_land_in_the_order_they_were_sent() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.redb");
    let store = Store::open(&path).unwrap();
    store.commit_later(note("a", 1));
    let (first, second) = (store.commit(note("a", 2)), store.commit(note("b", 1)));
    store.commit_later(note("b", 2));
    store.commit_later(note("c", 1));
    store.commit(Batch::default().delete::<Note>("c")).await.unwrap();
    tokio::try_join!(first, second).unwrap();

    // The store is still open, so this is what a crash would leave.
    assert_eq!(notes(&path), [Note("a".into(), 2), Note("b".into(), 2)]);
}

#[tokio::test]
async fn closing_writes_deferred_changes_and_refuses_later_ones() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.redb");
    let store = Store::open(&path).unwrap();
    store.commit_later(note("a", 1));
    store.close().await;

    assert!(matches!(store.commit(note("b", 1)).await, Err(StoreError::Closed)));
    assert_eq!(notes(&path), [Note("a".into(), 1)]);
}

#[tokio::test]
async fn a_changed_byte_in_a_record_is_damage() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.redb");
    let store = Store::open(&path).unwrap();
    store.commit(note("needle", 1234)).await.unwrap();
    store.close().await;
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(5).position(|window| window == b"1234]").unwrap();
    bytes[at] = b'9';
    std::fs::write(&path, &bytes).unwrap();

    assert!(matches!(Contents::read(&path), Err(StoreError::Damaged { .. })));
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}
