//! `penstock log` and `penstock serve`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock::batch::{Header, NewRecord};
use penstock::log::{Durability, Log};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::tempdir;

use crate::support::{Process, run};

fn text(directory: &Path, arguments: &str) -> String {
    String::from_utf8(run(directory, arguments, "").success().stdout).unwrap()
}

fn objects(directory: &Path, log: &str) -> Vec<Value> {
    text(directory, &format!("log read {log} --format json"))
        .lines()
        .map(|it| it.parse().unwrap())
        .collect()
}

#[test]
fn lines_come_back_in_every_codec_however_the_file_was_saved() {
    let root = tempdir().unwrap();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let append = format!("log append {codec}-0 --codec {codec} --key-delimiter =");
        run(root.path(), &append, "\u{feff}k=a=b\r\n\r\n=v\nlast").success();
        assert_eq!(text(root.path(), &format!("log read {codec}-0")), "a=b\n\nv\nlast\n");
        assert_eq!(
            text(root.path(), &format!("log read {codec}-0 --key-delimiter : --count 3")),
            "k:a=b\n\n:v\n"
        );
        assert!(
            text(root.path(), &format!("log inspect {codec}-0 --batches"))
                .contains(&format!("codec={codec}"))
        );
    }
    assert_eq!(text(root.path(), "log verify .").matches(": sound").count(), 5);
}

#[test]
fn json_tells_null_from_empty_and_reading_starts_where_it_is_told() {
    let root = tempdir().unwrap();
    let headers = [Header { key: b"h", value: None }, Header { key: b"h", value: Some(b"x") }];
    let records = [
        NewRecord::default().key(b"").timestamp(1000),
        NewRecord::new(b"v").timestamp(2000).headers(&headers),
    ];
    Log::builder(Durability::EachAppend)
        .open(root.path().join("t-0"))
        .unwrap()
        .append(&records)
        .unwrap();
    let expected = [
        json!({"offset": 0, "timestamp": 1000, "key": "", "value": null, "headers": []}),
        json!({"offset": 1, "timestamp": 2000, "key": null, "value": "dg==", "headers": [{"key": "h", "value": null}, {"key": "h", "value": "eA=="}]}),
    ];
    let (_server, url) = Process::listen(&format!("serve {}", root.path().display()));
    for log in ["t-0".to_owned(), format!("{url}/t-0")] {
        assert_eq!(objects(root.path(), &log), expected);
        for start in ["--offset 1", "--time 1001", "--time 1970-01-01T00:00:02Z --max-bytes 10"] {
            assert_eq!(objects(root.path(), &format!("{log} {start}")), expected[1..]);
        }
        assert_eq!(text(root.path(), &format!("log read {log} --offset 2")), "");
        run(root.path(), &format!("log read {log} --offset 3"), "")
            .failure("starts at 0 and ends before 2");
    }
    run(root.path(), &format!("log read {url}/t-1"), "").failure("no such log");
    run(root.path(), &format!("log read {url}"), "").failure("tcp://HOST:PORT/topic-N");
    run(root.path(), "log read t-1", "").failure("cannot open \"t-1\"");
}

#[test]
fn followers_see_each_line_while_the_writer_is_still_running() {
    let root = tempdir().unwrap();
    run(root.path(), "log append t-0", "").success();
    let (_server, url) = Process::listen(&format!("serve {}", root.path().display()));
    let directory = root.path().join("t-0").display().to_string();
    let mut writer = Process::start(&format!("log append {directory} --segment-bytes 1"));
    let mut followers = [directory, format!("{url}/t-0")]
        .map(|log| Process::start(&format!("log read {log} --follow --count 3")));
    let mut outputs =
        followers.each_mut().map(|it| BufReader::new(it.child.stdout.take().unwrap()).lines());
    for line in ["one", "two", "three"] {
        writeln!(writer.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        outputs.iter_mut().for_each(|lines| assert_eq!(lines.next().unwrap().unwrap(), line));
    }
    followers.into_iter().for_each(|follower| drop(follower.outcome().success()));
    run(root.path(), "log append t-0", "").failure("another writer");
}

#[test]
fn damage_fails_verify_and_read_until_it_is_repaired() {
    let root = tempdir().unwrap();
    run(root.path(), "log append t-0 --batch-bytes 1", "a\nb\nc\n").success();
    let path = root.path().join("t-0/00000000000000000000.log");
    let mut bytes = fs::read(&path).unwrap();
    bytes[69 + 67] ^= 1;
    fs::write(&path, &bytes).unwrap();
    for command in ["verify t-0", "verify .", "read t-0"] {
        run(root.path(), &format!("log {command}"), "")
            .failure("00000000000000000000.log is damaged at position 69, offset 1");
    }
    assert_eq!(fs::read(&path).unwrap(), bytes);
    assert!(text(root.path(), "log repair t-0").contains("records go on at offset 2"));
    text(root.path(), "log verify t-0");
    assert_eq!(text(root.path(), "log read t-0"), "a\nc\n");
}

#[test]
fn compacting_keeps_each_keys_last_line_and_touches_nothing_but_a_partition() {
    let root = tempdir().unwrap();
    run(root.path(), "log append t-0 --key-delimiter =", "a=1\nb=2\nno key\na=3\n").success();
    run(root.path(), "log compact .", "").failure("holds partitions; name one of them");
    run(root.path(), "log compact absent-0", "").failure("cannot list");
    assert!(!root.path().join("absent-0").exists());
    run(root.path(), "log compact t-0 --memory 1KiB", "").failure("at least 4 KiB");

    assert!(text(root.path(), "log compact t-0 --min-lag 1h").contains("removed 0 records"));
    assert!(text(root.path(), "log compact t-0").starts_with("t-0: removed 1 record; "));
    assert_eq!(text(root.path(), "log read t-0 --key-delimiter ="), "b=2\nno key\na=3\n");
    assert_eq!(objects(root.path(), "t-0")[0]["offset"], 1);
    text(root.path(), "log verify t-0");
}

#[test]
#[ignore = "needs PENSTOCK_KAFKA_SAMPLES, a folder of partitions that are not ours to ship"]
fn partitions_from_real_brokers_keep_each_keys_last_record_when_compacted() {
    let samples = fs::read_dir(env::var("PENSTOCK_KAFKA_SAMPLES").unwrap()).unwrap();
    let samples = samples.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let checked = samples.inspect(|sample| {
        let copy = tempdir().unwrap();
        for entry in fs::read_dir(sample).unwrap().map(Result::unwrap) {
            fs::write(copy.path().join(entry.file_name()), fs::read(entry.path()).unwrap())
                .unwrap();
        }
        let before = objects(copy.path(), ".");
        let is_last = |at: usize| {
            let key = &before[at]["key"];
            key.is_null() || before[at + 1..].iter().all(|later| later["key"] != *key)
        };
        let expected: Vec<_> =
            (0..before.len()).filter(|&at| is_last(at)).map(|at| &before[at]).collect();
        text(copy.path(), "log compact .");
        assert_eq!(Vec::from_iter(&objects(copy.path(), ".")), expected, "{sample:?}");
        text(copy.path(), "log verify .");
    });
    assert!(checked.count() > 0);
}

/// Each `NAME/` there was written by a real broker. `NAME.expected.tsv` has each record's offset,
/// timestamp, key in hex, and the SHA-256 of its value.
#[test]
#[ignore = "needs PENSTOCK_KAFKA_SAMPLES, a folder of partitions that are not ours to ship"]
fn partitions_from_real_brokers_read_as_expected() {
    let samples = env::var("PENSTOCK_KAFKA_SAMPLES").unwrap();
    let names = fs::read_dir(&samples)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir());
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let decode = |field: &Value| field.as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    let row = |record: &Value| {
        let key = decode(&record["key"]).map_or("null".into(), |key| hex(&key));
        let value =
            decode(&record["value"]).map_or("null".into(), |value| hex(&Sha256::digest(value)));
        format!("{}\t{}\t{key}\t{value}\n", record["offset"], record["timestamp"])
    };
    let checked = names.inspect(|directory| {
        let expected = fs::read_to_string(directory.with_extension("expected.tsv")).unwrap();
        assert_eq!(objects(directory, ".").iter().map(row).collect::<String>(), expected);
        text(directory, "log verify .");
    });
    assert!(checked.count() > 0);
}

#[test]
fn a_mistyped_path_is_not_taken_for_a_damaged_log() {
    let root = tempfile::tempdir().unwrap();
    for command in ["verify", "inspect", "compact"] {
        run(root.path(), &format!("log {command} absent"), "").failure("cannot list \"absent\"");
    }
}
