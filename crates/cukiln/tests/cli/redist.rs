//! Installs from a loopback mirror of NVIDIA's redistributable archives, and pins them in a lock file.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use crate::support::Project;

/// Serves a directory. A file with a `.cut` twin is sent only in part.
fn serve(directory: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let path = directory.join(request[0].split(' ').nth(1).unwrap().trim_start_matches('/'));
            let (status, body) = std::fs::read(&path).map_or((404, Vec::new()), |body| (200, body));
            let sent = if path.with_added_extension("cut").exists() { &body[..body.len() / 2] } else { &body };
            let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), sent].concat()).unwrap();
        }
    });
    url
}

/// Writes CUDA 12.7.1 to `mirror/`, where `more` is a shell command that adds to the cuBLAS archive.
fn write_mirror(project: &Project, more: &str) {
    let archives = [
        ("cuda_nvcc", "mkdir bin && : > bin/nvcc"),
        ("cuda_cudart", "mkdir include && echo '#define CUDART_VERSION 12070' > include/cuda_runtime_api.h"),
        ("cccl", ": > LICENSE"),
        (
            "libcublas",
            &format!(
                "mkdir include lib && : > include/cublas_v2.h && : > lib/libcublas.so.12.1 && ln -s libcublas.so.12.1 lib/libcublas.so && {more}"
            ),
        ),
        ("never_heard_of", ":"),
    ];
    let mut manifest = String::from(r#"{"release_label": "12.7.1""#);
    for (key, fill) in archives {
        let script = format!(
            "rm -rf top && mkdir -p top mirror/{key} && (cd top && {fill}) && tar -cJf mirror/{key}/a.tar.xz top && sha256sum mirror/{key}/a.tar.xz"
        );
        let archive = format!(
            r#"{{"relative_path": "{key}/a.tar.xz", "sha256": "{}", "size": "1"}}"#,
            &project.run("sh", &["-c", &script]).ok().stdout[..64]
        );
        manifest += &format!(
            r#", "{key}": {{"version": "12.7.5", "linux-x86_64": {archive}, "linux-sbsa": {{"cuda12": {archive}}}}}"#
        );
    }
    project.write("mirror/redistrib_12.7.1.json", manifest + "}");
}

fn with_mirror(name: &str) -> Project {
    let mut project = Project::new(name);
    write_mirror(&project, ":");
    project.env.insert("CUKILN_TOOLKIT_DIR", project.outside.join("toolkits"));
    project.env.insert("CUKILN_REDIST_URL", serve(project.root.join("mirror")).into());
    project
}

#[test]
fn a_workspace_pins_its_release_and_fetches_only_what_it_needs() {
    let mut project = with_mirror("redist");
    project.write(".bazelrc", "build --repo_env=HERMETIC_CUDA_VERSION=12.7");
    assert!(project.cukiln("toolkit path").ok().stdout.ends_with("cuda-12.7.1-redist\n"));
    let lock = String::from_utf8(project.read("cukiln.lock")).unwrap();
    assert!(
        lock.contains("release 12.7.1 redist\n")
            && lock.contains("\ncccl aarch64 12.7.5 cccl/a.tar.xz ")
            && !lock.contains("127.0.0.1")
    );
    let library = project.outside.join("toolkits/cuda-12.7.1-redist/lib64/libcublas.so");
    assert!(!library.exists());

    // With a lock file the manifest is not read again, and an archive that has changed is refused.
    fs_err::rename(project.root.join("mirror"), project.root.join("original")).unwrap();
    write_mirror(&project, ": > changed");
    project.write("BUILD", "cc_library(name = 'x', deps = ['@cuda//:cublas_headers'])");
    project.cukiln("build x").fails(1, &["has the SHA-256"]);
    project.env.insert("CUKILN_REDIST_URL", format!("file://{}/original/", project.root.display()).into());
    project.cukiln("build x").ok();
    assert!(library.is_symlink() && library.exists());
    project.env.insert("CUKILN_REDIST_URL", "file:///nowhere".into());
    project.write("cukiln.lock", lock.replace('\n', "\r\n"));
    project.cukiln("build x").ok();
    project.write("cukiln.lock", lock.replace("cuda_nvcc/a.tar.xz ", "cuda_nvcc/a.tar.xz 0"));
    project.cukiln("build x").fails(1, &["`nvcc`", "another SHA-256 than the lock file"]);
}

#[test]
fn module_bazel_names_a_manifest() {
    let mut project = with_mirror("redist-module");
    let mirror = project.env.remove("CUKILN_REDIST_URL").unwrap();
    let module = format!(
        "bazel_dep(name = 'rules_cuda')\npython = use_extension('@rules_python//:x.bzl', 'python')\npython.toolchain(version = '3')\n\
         cuda = use_extension('@rules_cuda//cuda:extensions.bzl', 'toolchain')\n\
         cuda.redist_json(name = 'redist', version = '12.7.1', urls = ['{0}/gone/m.json', '{0}/redistrib_12.7.1.json'], sha256 = 'bad')\n\
         cuda.toolkit(name = 'cuda')\nuse_repo(cuda, 'cuda')\n",
        mirror.display()
    );
    project.write("MODULE.bazel", &module);
    project.cukiln("toolkit path").fails(1, &["redistrib_12.7.1.json` has the SHA-256"]);
    project.edit("MODULE.bazel", "'bad'", "''");
    assert!(project.cukiln("toolkit path").ok().stdout.ends_with("cuda-12.7.1-redist\n"));
}

#[test]
fn a_failed_install_says_why_and_leaves_nothing() {
    let project = with_mirror("redist-faults");
    let run = project.cukiln("toolkit install 12.8").fails(1, &["cannot find CUDA 12.8", "redistrib_12.8.0.json"]);
    assert!(!run.stderr.contains("secret"));
    project.write("mirror/cccl/a.tar.xz.cut", "");
    project.cukiln("toolkit install 12.7").fails(1, &["cannot download", "cccl/a.tar.xz"]);
    assert_eq!(fs_err::read_dir(project.outside.join("toolkits")).unwrap().count(), 1, "only the lock");
    fs_err::remove_file(project.root.join("mirror/cccl/a.tar.xz.cut")).unwrap();
    write_mirror(&project, "ln -s ../../.. lib/escape");
    project.cukiln("toolkit install 12.7 --components cublas").fails(1, &["`lib/escape` leads outside"]);
    project.cukiln("toolkit install 12.7 --components nvrtc").fails(1, &["has no component `nvrtc`"]);
    assert!(!project.outside.join("toolkits/cuda-12.7.1-redist/include/cublas_v2.h").exists());
}
