//! Whatever the server does, the build succeeds with the right bytes and at most one warning.

use std::net::TcpListener;
use std::time::Duration;

use rustix::process::Signal;

use super::{Server, build_afresh, library, warnings};
use crate::support::CUKILN;

#[test]
fn a_server_that_dies_or_freezes_half_way_costs_one_warning() {
    let project = library("remote-stopped", "");
    let (_, expected) = build_afresh(&project, "k --archs=sm_80;sm_90");
    for signal in [Signal::KILL, Signal::STOP] {
        let server = Server::start("stopped");
        let args = format!("k --archs=sm_80;sm_90 --remote_executor={} --remote_timeout=3", server.address());
        let log = project.outside.join("log");
        fs_err::write(&log, "").unwrap();
        let (run, outputs) = std::thread::scope(|scope| {
            let build = scope.spawn(|| build_afresh(&project, &args));
            while !build.is_finished() && !fs_err::read_to_string(&log).unwrap().contains("ran\tremote cicc") {
                std::thread::sleep(Duration::from_millis(2));
            }
            server.signal(signal);
            build.join().unwrap()
        });
        assert!(warnings(&run) == 1 && run.ran("remote cicc") > 0 && run.ran("ptxas") > 0, "{run:#?}");
        outputs.assert_same_as(&expected);
    }
}

#[test]
fn a_corrupt_or_evicted_blob_is_made_again() {
    let (server, project) = (Server::start("damage"), library("remote-damage", ""));
    let args = format!("k --remote_cache={}", server.address());
    let (_, expected) = build_afresh(&project, &args);
    let is_output = |blob: &std::path::PathBuf| fs_err::read(blob).unwrap().starts_with(b"\x7fELF");
    let damaged: Vec<_> = server.blobs().into_iter().filter(is_output).collect();
    for blob in &damaged {
        let mut bytes = fs_err::read(blob).unwrap();
        bytes[100] ^= 1;
        fs_err::remove_file(blob).unwrap();
        fs_err::write(blob, bytes).unwrap();
    }
    let (run, outputs) = build_afresh(&project, &args);
    assert_eq!([warnings(&run), run.ran("cicc"), run.ran("ptxas"), run.ran("host compile")], [1, 0, 1, 1], "{run:#?}");
    run.says(&["does not match its digest"]);
    outputs.assert_same_as(&expected);

    damaged.iter().for_each(|blob| fs_err::remove_file(blob).unwrap());
    let (run, outputs) = build_afresh(&project, &args);
    assert_eq!([warnings(&run), run.ran("ptxas"), run.ran("host compile")], [0, 1, 1], "{run:#?}");
    outputs.assert_same_as(&expected);
    assert_eq!(build_afresh(&project, &args).0.ran("preprocess"), 0, "the blobs were uploaded again");
}

#[test]
fn launchers_wait_for_a_silent_server_once_between_them() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut project = library("remote-silent", "");
    project.env.insert("CUKILN_REMOTE_CACHE", format!("grpc://{}", silent.local_addr().unwrap()).into());
    project.env.insert("CUKILN_REMOTE_TIMEOUT", "300ms".into());
    project.env.insert("CUKILN_REMOTE_HEADER", "authorization=Bearer s3cret".into());
    let [first, second] =
        ["one.ptx", "two.ptx"].map(|it| project.run(CUKILN, &["nvcc", "-ptx", "k.cu", "-o", it]).ok());
    assert_eq!([warnings(&first), warnings(&second)], [1, 0]);
    assert!(second.noted("paused") && !format!("{first:?}{second:?}").contains("s3cret"), "{second:#?}");
}

#[test]
fn a_bad_setting_is_named_and_never_quoted() {
    let mut project = library("remote-settings", "");
    project.write("BUILD.bazel", "filegroup(name = 'none')");
    project.write(".bazelrc", "build:slip --remote_cahce=grpc://127.0.0.1:1\n");
    project.cukiln("build none --config=slip").fails(2, &[".bazelrc:1", "did you mean `remote_cache`?"]);
    for option in ["remote_header=s3cret", "remote_cache=grpc://user:s3cret@localhost"] {
        let run = project.cukiln(&format!("build none --{option}"));
        let name = option.split('=').next().unwrap();
        assert!(run.code != 0 && run.stderr.contains(name) && !run.stderr.contains("s3cret"), "{run:#?}");
    }
    project.env.insert("CUKILN_REMOTE_TIMEOUT", "soon".into());
    project.cukiln("build none").ok().says(&["warning", "`CUKILN_REMOTE_TIMEOUT` takes a time"]);
}
