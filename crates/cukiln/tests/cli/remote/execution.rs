//! cicc and ptxas on workers, which see neither the toolkit nor the sources.

use super::{KERNEL, Server, build_afresh, library, warnings};
use crate::support::{CUKILN, Project};

#[track_caller]
fn assert_runs_on_workers(project: &Project, args: &str, server: &Server) {
    let (local, expected) = build_afresh(project, args);
    let (remote, outputs) = build_afresh(project, &format!("{args} --remote_executor={}", server.address()));
    for tool in ["cicc", "ptxas"] {
        let counts = [remote.ran(tool), remote.ran(&format!("remote {tool}"))];
        assert!(local.ran(tool) > 0 && counts == [0, local.ran(tool)], "{remote:#?}");
    }
    assert_eq!(warnings(&remote), 0);
    outputs.assert_same_as(&expected);
}

#[test]
fn every_cicc_and_ptxas_step_runs_on_the_server_and_gives_the_local_bytes() {
    let server = Server::start("execution");
    let examples = Project::copy_of("remote-execution", "examples", "examples");
    assert_runs_on_workers(&examples, "//examples/nbody //examples/saxpy --archs=sm_80;sm_86;sm_90", &server);
    for attributes in ["copts = ['-lineinfo']", "copts = ['-G']", "archs = ['sm_80', 'lto_80']"] {
        assert_runs_on_workers(&library("remote-flags", attributes), "k", &server);
    }
}

#[test]
fn the_launcher_keeps_its_promise_with_an_executor() {
    let server = Server::start("promise");
    let mut project = library("remote-promise", "");
    project.env.insert("CUKILN_REMOTE_EXECUTOR", server.address().into());
    let counts = |flags: &[&str]| {
        let run = project.assert_same_as_nvcc(&[&["-c", "k.cu", "-o", "k.o"], flags].concat(), &["k.o"]);
        ["remote cicc", "cicc", "remote ptxas", "ptxas"].map(|kind| run.ran(kind))
    };
    assert_eq!(counts(&[]), [1, 0, 1, 0]);
    assert_eq!(counts(&["-lineinfo"]), [0, 1, 1, 0], "the PTX names the working directory");
    assert_eq!(counts(&["-G"]), [0, 1, 1, 0]);
    assert_eq!(counts(&["-lineinfo", "-rdc=true"]), [0, 1, 0, 1], "ptxas must see the sources");
    project.write("k.cu", format!("{KERNEL}__global__ void warned() {{ int unused; }}"));
    assert_eq!(counts(&[]), [2, 0, 1, 0], "the whole input confirms the warning, on a worker too");
    project.write("k.cu", "__global__ void wrong() { asm(\"nonsense;\"); }");
    assert_eq!(counts(&[]), [1, 0, 1, 1], "a failure is confirmed here");

    // Workers fill the cache for a user who may not write to it.
    project.write("k.cu", KERNEL.replace("sinf", "cosf"));
    project.env.insert("CUKILN_REMOTE_UPLOAD_LOCAL_RESULTS", "false".into());
    project.run(CUKILN, &["nvcc", "-c", "k.cu"]).ok();
    project.env.remove("CUKILN_REMOTE_EXECUTOR");
    project.env.insert("CUKILN_REMOTE_CACHE", server.address().into());
    project.env.insert("CUKILN_CACHE_DIR", project.outside.join("empty"));
    let run = project.run(CUKILN, &["nvcc", "-c", "k.cu"]).ok();
    assert_eq!(["cudafe++", "cicc", "ptxas"].map(|kind| run.ran(kind)), [1, 0, 0]);
}

#[test]
fn a_tag_keeps_a_target_away_from_the_server() {
    let (server, project) = (Server::start("tags"), library("remote-tags", "tags = ['no-remote']"));
    let (run, _) = build_afresh(&project, &format!("k --archs=sm_80;sm_90 --remote_executor={}", server.address()));
    assert_eq!([run.ran("ptxas"), server.blobs().len()], [2, 0], "{run:#?}");
}
