use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::mock::{BATCH_BYTES, Mock};
use crate::{Client, fill};

#[test]
fn blobs_of_every_size_travel_within_the_limits_and_compressed_where_offered() {
    // The last is a whole number of pieces.
    let blobs = [0, 1, 1, BATCH_BYTES / 2, BATCH_BYTES / 2 + 1, BATCH_BYTES, 600_000, 1 << 20].map(|it| vec![7; it]);
    let blobs = blobs.each_ref().map(Vec::as_slice);
    for offers_zstd in [false, true] {
        let mock = Mock::start(None);
        mock.state().offers_zstd = offers_zstd;
        fill(&mock, "key", &blobs);
        assert!(Client::new(&mock, &[]).hits("key", &blobs));
        assert_eq!(["Write", "Read", "BatchReadBlobs"].map(|method| mock.calls(method)), [3, 3, 2]);
        let state = mock.state();
        assert_eq!([state.bytes_received, state.bytes_sent].map(|bytes| bytes < 10_000), [offers_zstd; 2]);
    }
}

#[test]
fn a_transient_failure_of_any_request_is_tried_again() {
    let mock = Mock::start(None);
    let later = ErrorDetails::with_retry_info(Some(Duration::from_millis(10)));
    let methods = "GetCapabilities GetActionResult FindMissingBlobs BatchUpdateBlobs Write UpdateActionResult BatchReadBlobs Read";
    for method in methods.split(' ') {
        mock.fail(
            method,
            [Status::unavailable(""), Status::with_error_details(Code::ResourceExhausted, "", later.clone())],
        );
    }
    let blobs = [&[1; 5][..], &[2; 50_000]];
    fill(&mock, "key", &blobs);
    assert!(Client::new(&mock, &[]).hits("key", &blobs));
    assert!(mock.state().faults.values().all(|left| left.is_empty()));
}

#[test]
fn a_server_that_keeps_failing_or_asks_for_a_long_pause_is_given_up() {
    let in_an_hour = ErrorDetails::with_retry_info(Some(Duration::from_secs(3600)));
    for (status, calls, phrase) in [
        (Status::internal("broken"), 3, "broken"),
        (Status::with_error_details(Code::Unavailable, "", in_an_hour), 1, "too slow"),
    ] {
        let mock = Mock::start(None);
        mock.fail("GetActionResult", vec![status; 100]);
        let client = Client::new(&mock, &[("remote_retries", "2"), ("remote_timeout", "2")]);
        assert!(!client.hits("one", &[]) && !client.hits("two", &[]));
        client.assert_warned_once(phrase);
        assert_eq!(mock.calls("GetActionResult"), calls);
    }
}

#[test]
fn a_server_that_always_answers_just_within_the_timeout_is_given_up() {
    let mock = Mock::start(None);
    mock.state().delay = Duration::from_millis(1500);
    let client = Client::new(&mock, &[("remote_timeout", "2"), ("remote_upload_local_results", "no")]);
    assert!((0..20).all(|key| !client.hits(&key.to_string(), &[])));
    client.assert_warned_once("too slow");
    assert!(mock.calls("GetActionResult") < 5);
}

#[test]
fn a_result_that_is_damaged_or_belongs_to_another_key_is_refused() {
    type Lie = fn(&mut crate::mock::State);
    let lies: [Lie; 5] = [
        |state| state.blobs.values_mut().filter(|blob| blob.len() == 50_000).for_each(|blob| blob.push(0)),
        |state| state.blobs.values_mut().for_each(|blob| blob[0] ^= 1),
        |state| state.results.values_mut().for_each(|result| result.stderr_digest = None),
        |state| {
            let files = state.results.values_mut().flat_map(|result| &mut result.output_files);
            files.for_each(|file| file.digest.as_mut().unwrap().hash = "../elsewhere".into());
        },
        |state| {
            let mut results: Vec<_> = state.results.values_mut().filter(|it| it.output_files.len() > 1).collect();
            let [one, other] = &mut results[..] else { panic!() };
            std::mem::swap(*one, *other);
        },
    ];
    for lie in lies {
        let mock = Mock::start(None);
        let entries = [("one", [1; 50_000]), ("two", [2; 50_000])];
        entries.iter().for_each(|(key, blob)| fill(&mock, key, &[blob]));
        lie(&mut mock.state());
        let client = Client::new(&mock, &[]);
        assert!(entries.iter().all(|(key, blob)| !client.hits(key, &[blob])));
        client.assert_warned_once("it sent");
    }
}

#[test]
fn an_evicted_blob_is_a_quiet_miss_and_is_put_back() {
    for size in [5, 50_000] {
        let (mock, blob) = (Mock::start(None), vec![1; size]);
        fill(&mock, "key", &[&blob]);
        mock.state().blobs.retain(|_, held| *held != blob);
        fill(&mock, "key", &[&blob]);
        assert!(Client::new(&mock, &[]).hits("key", &[&blob]));
    }
}

#[test]
fn a_user_who_may_not_write_still_reads() {
    for says_so_first in [true, false] {
        let mock = Mock::start(None);
        fill(&mock, "old", &[]);
        mock.state().is_read_only = says_so_first;
        mock.fail("UpdateActionResult", vec![Status::permission_denied(""); 2]);
        let client = Client::new(&mock, &[]);
        assert!(!client.hits("new", &[]));
        client.assert_warned_once("--noremote_upload_local_results");
        assert!(client.hits("old", &[]));
    }
}

#[test]
fn the_wrong_scheme_is_named_in_a_warning() {
    let mock = Mock::start(None);
    for (scheme, phrase) in [("http://", "not Bazel's HTTP protocol"), ("", "does not use TLS")] {
        let address = format!("{scheme}127.0.0.1:{}", mock.port);
        let client = Client::new(&mock, &[("remote_cache", &address), ("remote_retries", "0")]);
        assert!(!client.hits("key", &[]));
        client.assert_warned_once(phrase);
    }
}
