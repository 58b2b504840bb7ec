use keddah_model::*;
use keddah_test_support::hadoop::Site;
use keddah_wire::*;
use sha2::{Digest, Sha256};

use crate::fixture::*;

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns how many bytes had to be sent.
async fn stage(
    client: &ApplicationClient,
    application: ApplicationId,
    digest: String,
    file: &[u8],
) -> RpcResult<usize> {
    let mut chunk =
        StageChunk { application, digest, size: file.len() as u64, offset: 0, bytes: Vec::new() };
    let mut sent = 0;
    loop {
        let progress = ClientExtensionClient(client.0.clone()).stage(&chunk).await?;
        if progress.complete {
            return Ok(sent);
        }
        chunk.offset = progress.received;
        chunk.bytes = file[chunk.offset as usize..].chunks(STAGING_CHUNK).next().unwrap().to_vec();
        sent += chunk.bytes.len();
    }
}

async fn read(rm: &Rm, application: ApplicationId, digest: String) -> RpcResult<Vec<u8>> {
    let (node, mut file) = (NodeExtensionClient(rm.node_link(None).channel), Vec::new());
    loop {
        match node
            .read_staged(&StagedRead {
                application,
                digest: digest.clone(),
                offset: file.len() as u64,
            })
            .await?
        {
            piece if piece.is_empty() => return Ok(file),
            piece => file.extend(piece),
        }
    }
}

#[tokio::test]
async fn a_file_is_sent_once_kept_across_a_kill_and_read_only_for_its_owner() {
    let mut rm = Rm::start(&Site::new());
    let (ann, eve) = (rm.client_as("ann").await, rm.client_as("eve").await);
    let (hers, other) = (
        submit_unmanaged(&ann, "default").await.unwrap(),
        submit_unmanaged(&eve, "default").await.unwrap(),
    );
    let file: Vec<u8> = (0..STAGING_CHUNK + 7).map(|index| (index % 251) as u8).collect();
    assert_eq!(stage(&ann, hers, digest(&file), &file).await, Ok(file.len()));
    assert_eq!(stage(&ann, hers, digest(&file), &file).await, Ok(0));
    assert_eq!(stage(&ann, hers, digest(b""), b"").await, Ok(0));
    assert_says(
        stage(&eve, hers, digest(b"x"), b"x").await.unwrap_err(),
        &["not an application of user eve"],
    );
    rm.kill_and_restart();
    assert!(read(&rm, hers, digest(&file)).await.unwrap() == file);
    assert_says(read(&rm, other, digest(&file)).await.unwrap_err(), &["eve has staged no file"]);
    let eve = rm.client_as("eve").await;
    assert_says(
        stage(&eve, other, digest(&file), b"not it").await.unwrap_err(),
        &["does not match its digest"],
    );
    assert_says(
        read(&rm, other, "../resourcemanager.db".into()).await.unwrap_err(),
        &["64 lower-case hex"],
    );
}

#[tokio::test]
async fn the_store_is_bounded_and_evicts_only_what_nobody_needs() {
    let limits = Site::new()
        .set("keddah.resourcemanager.staging-limit", 150)
        .set("keddah.resourcemanager.staging-user-limit", 100);
    let rm = Rm::start(&limits);
    let (ann, bob) = (rm.client_as("ann").await, rm.client_as("bob").await);
    let (hers, his) = (
        submit_unmanaged(&ann, "default").await.unwrap(),
        submit_unmanaged(&bob, "default").await.unwrap(),
    );
    let (first, second) = ([1; 80], [2; 80]);
    stage(&ann, hers, digest(&first), &first).await.unwrap();
    assert_says(
        stage(&ann, hers, digest(&second), &second).await.unwrap_err(),
        &["staging-user-limit", "hold 80B"],
    );
    assert_says(
        stage(&bob, his, digest(&second), &second).await.unwrap_err(),
        &["staging-limit", "150B"],
    );
    ann.kill(&KillRequest { application: hers, reason: String::new() }).await.unwrap();
    stage(&bob, his, digest(&second), &second).await.unwrap();
    assert_eq!(std::fs::read_dir(rm.scratch.join("state/staging")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_file_that_is_harmed_on_the_disk_is_not_served_and_is_sent_again() {
    use std::fs;
    let mut rm = Rm::start(&Site::new());
    let id = submit_unmanaged(&rm.client(), "default").await.unwrap();
    let (file, directory) = (b"as it was sent", rm.scratch.join("state/staging"));
    let harms: [fn(&std::path::Path); 4] = [
        |path| fs::write(path, b"as it was lent").unwrap(),
        |path| fs::write(path, b"as it").unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    stage(&rm.client(), id, digest(file), file).await.unwrap();
    for harm in harms {
        for (restarts, is_read_first) in [(false, false), (false, true), (true, false)] {
            harm(&fs::read_dir(&directory).unwrap().next().unwrap().unwrap().path());
            if restarts {
                rm.kill_and_restart();
            }
            if is_read_first {
                assert_says(
                    read(&rm, id, digest(file)).await.unwrap_err(),
                    &["changed or deleted"],
                );
            }
            assert_eq!(stage(&rm.client(), id, digest(file), file).await, Ok(file.len()));
            assert_eq!(read(&rm, id, digest(file)).await.unwrap(), file);
        }
    }
    assert_says(rm.get("/metrics", &[]).1, &["keddah_rm_staged_bytes 14\n"]);
}
