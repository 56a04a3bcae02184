use std::sync::atomic::{AtomicBool, Ordering};

use piton_state::store::Contents;

use super::*;

fn number(map: &SavedResources, key: &str) -> u64 {
    let entry = map.entries.get(key);
    entry.map_or(0, |it| std::str::from_utf8(&it.value.0).unwrap().parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn concurrent_writers_lose_no_update_and_readers_see_no_half_commit() {
    const WRITERS: u64 = 8;
    const INCREMENTS: u64 = 25;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.redb");
    let resources = Resources::new(Store::open(&path).unwrap(), Some(AllocId::random()), None);
    let done = Arc::new(AtomicBool::new(false));
    let reader = std::thread::spawn({
        let (resources, done) = (resources.clone(), done.clone());
        move || {
            while !done.load(Ordering::Relaxed) {
                let map = resources.snapshot();
                assert_eq!(number(&map, "h/a"), number(&map, "h/b"));
                std::thread::yield_now();
            }
        }
    });

    let increment = async |resources: Arc<Resources>| {
        let mut left = INCREMENTS;
        while left > 0 {
            let map = resources.snapshot();
            let next = Bytes::from((number(&map, "h/a") + 1).to_string());
            let expected = vec![("h/a".into(), map.entries.get("h/a").map(|it| it.version))];
            let changes = ["h/a", "h/b"].map(|key| (key.into(), Some(next.clone()))).into();
            let hook = HookName::new("h").unwrap();
            left -= u64::from(
                resources.commit(Commit { expected, ..Commit::new(hook, changes) }).await.unwrap(),
            );
        }
    };
    let writers = (0..WRITERS).map(|_| tokio::spawn(increment(resources.clone())));
    futures::future::try_join_all(writers).await.unwrap();
    done.store(true, Ordering::Relaxed);
    reader.join().unwrap();

    assert_eq!(number(&resources.snapshot(), "h/b"), WRITERS * INCREMENTS);
    let saved: Vec<SavedResources> = Contents::read(&path).unwrap().take().unwrap();
    assert_eq!(number(&saved[0], "h/b"), WRITERS * INCREMENTS);
}

#[tokio::test]
async fn a_commit_that_is_refused_or_not_stored_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("state.redb")).unwrap();
    let resources = Resources::new(store.clone(), Some(AllocId::random()), None);
    let hook = HookName::new("h").unwrap();
    let put = |key: &str| (key.to_owned(), Some(Bytes::from("1")));

    let foreign =
        resources.commit(Commit::new(hook.clone(), vec![put("h/a"), put("csi/mounts")])).await;
    assert!(matches!(foreign, Err(CommitError::Refused(_))));
    store.close().await;
    let unstored = resources.commit(Commit::new(hook, vec![put("h/a")])).await;
    assert!(matches!(unstored, Err(CommitError::Store(_))));
    assert!(resources.snapshot().entries.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn of_many_allocations_one_gets_a_lease_and_none_gets_half_of_two() {
    let dir = tempfile::tempdir().unwrap();
    let node = Resources::new(Store::open(&dir.path().join("state.redb")).unwrap(), None, None);
    let lease = |alloc: &AllocId, keys: &[&str], has_ended: bool| {
        let changes = keys.iter().map(|key| ((*key).to_owned(), Some(Bytes::new()))).collect();
        let commit = Commit::new(HookName::new("h").unwrap(), changes);
        let commit = Commit {
            alloc: Some(alloc.clone()),
            lease: Some(Box::new(move || has_ended)),
            ..commit
        };
        let node = node.clone();
        tokio::spawn(async move { node.commit(commit).await })
    };
    let allocs: Vec<_> = (0..16).map(|_| AllocId::random()).collect();
    let raced = futures::future::join_all(allocs.iter().map(|it| lease(it, &["h/a"], false))).await;
    assert_eq!(raced.into_iter().filter(|won| matches!(won, Ok(Ok(true)))).count(), 1);

    let late = AllocId::random();
    assert!(!lease(&late, &["h/b", "h/a"], false).await.unwrap().unwrap());
    assert_eq!(node.snapshot().entries.len(), 1);
    let freed = node.watch(&node.snapshot(), None, "h/*".into());
    node.end_leases(|holder| allocs.contains(holder)).await;
    freed.await;
    assert!(lease(&late, &["h/a"], true).await.unwrap().is_err());
    assert!(lease(&late, &["h/b", "h/a"], false).await.unwrap().unwrap());
}
