//! CIFAR's real archive is too large to serve, so these fetch a small one from a loopback server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use md5::{Digest, Md5};

use super::*;

#[derive(Clone, Copy)]
enum Reply {
    Whole,
    Status(u16),
    Truncated,
    Stalled,
    Altered,
}

fn archive() -> Vec<u8> {
    let row = |label: u8| [&[label][..], &[label + 100; 3072]].concat();
    let members = [
        ("data_batch_1.bin", [row(1), row(2)].concat()),
        ("test_batch.bin", row(9)),
        ("batches.meta.txt", b"a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n".to_vec()),
        ("readme.html", Vec::new()),
    ];
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, format!("cifar-10-batches-bin/{name}"), &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// Gets the archive from a server that gives these replies in turn, and then stops listening.
fn get_from(replies: &[Reply], folder: &Path) -> Result<Splits> {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0").unwrap(), archive());
    let (host, md5) =
        (format!("http://{}", listener.local_addr().unwrap()), format!("{:x}", Md5::digest(&body)));
    let replies = replies.to_vec();
    let server = std::thread::spawn(move || {
        let mut held = Vec::new();
        for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let (status, sent) = match reply {
                Reply::Whole => (200, body.clone()),
                Reply::Status(status) => (status, body.clone()),
                Reply::Truncated | Reply::Stalled => (200, body[..10].to_vec()),
                Reply::Altered => (200, vec![0; body.len()]),
            };
            let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &sent].concat()).unwrap();
            held.extend(matches!(reply, Reply::Stalled).then_some(stream));
        }
    });
    let members: [&[&str]; 3] = [&["data_batch_1.bin"], &["test_batch.bin"], &["batches.meta.txt"]];
    let known = Known {
        name: "cifar10",
        hosts: &[],
        splits: known::cifar_splits("a.tar.gz", &md5, members),
        classes: &[],
    };
    let retry = RetryPolicy { timeout: Duration::from_secs(2), backoff: Duration::from_millis(1) };
    let got = known.get(folder, &Client { hosts: &[&host], retry, progress: &Progress::default() });
    server.join().unwrap();
    got
}

#[test]
fn transient_failures_are_retried_and_a_second_call_does_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let replies = [Reply::Status(503), Reply::Truncated, Reply::Stalled, Reply::Whole];
    let Splits { train, test, fresh, .. } = get_from(&replies, folder.path()).unwrap();
    let labels = |split: &Dataset| {
        split
            .slice(0..split.len())
            .unwrap()
            .view::<i64>("label")
            .unwrap()
            .iter()
            .copied()
            .collect::<Vec<_>>()
    };
    assert_eq!((labels(&train), labels(&test), fresh), (vec![1, 2], vec![9], false));
    assert_eq!(test.columns()[1].classes.concat(), "abcdefghij");

    assert!(get_from(&[], folder.path()).unwrap().fresh);
    fs::remove_dir_all(folder.path().join("downloads")).unwrap();
    assert!(get_from(&[], folder.path()).unwrap().fresh);
}

#[test]
fn a_wrong_or_missing_file_is_reported_and_not_kept() {
    let cases = [
        (&[Reply::Altered][..], "not the published"),
        (&[Reply::Status(404)], "404"),
        (&[Reply::Status(500); 4], "tried 4 times"),
    ];
    for (replies, problem) in cases {
        let folder = tempfile::tempdir().unwrap();
        let error = get_from(replies, folder.path()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        let left = fs::read_dir(folder.path().join("downloads/cifar10")).unwrap();
        assert_eq!(Vec::from_iter(left.map(|entry| entry.unwrap().file_name())), [".lock"]);
    }
}
