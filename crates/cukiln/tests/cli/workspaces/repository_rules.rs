//! `http_archive` and its kin, from loopback servers and local git repositories.

use super::{Server, project};
use crate::build_files::listed;
use crate::support::{CUKILN, Project};

const HTTP: &str = "load('@bazel_tools//tools/build_defs/repo:http.bzl', 'http_archive', 'http_file')\n";
const GIT: &str = "load('@bazel_tools//tools/build_defs/repo:git.bzl', 'git_repository', 'new_git_repository')\n";
const FILES: &str = r#"
=== ../lib-1/include/lib.h
#define VALUE 1
int twice();
=== ../lib-1/lib.c
#include "include/lib.h"
int twice() { return 2 * VALUE; }
=== lib.BUILD
cc_library(name = "lib", srcs = ["lib.c"], hdrs = glob(["include/*.h"]), includes = ["include"], visibility = ["//visibility:public"])
=== raise.patch
--- a/include/lib.h
+++ b/include/lib.h
@@ -1,2 +1,2 @@
-#define VALUE 1
+#define VALUE 3
 int twice();
=== BUILD
cc_binary(name = "app", srcs = ["app.c"], deps = ["@lib"])
=== app.c
#include <lib.h>
int main() { return twice() + VALUE; }"#;

/// Packs `lib-1` under this name, and returns its SHA-256.
fn pack(project: &Project, name: &str) -> String {
    project.sh(&format!("cd .. && mkdir -p served && tar -caf served/{name} lib-1 && sha256sum served/{name}"))[..64]
        .to_owned()
}

fn declare(project: &Project, attributes: &str) {
    project.write("WORKSPACE", format!("{HTTP}http_archive(name = 'lib', build_file = '//:lib.BUILD', {attributes})"));
}

#[test]
fn an_archive_is_verified_patched_stored_once_and_then_needs_no_server() {
    let [project, mut other] = ["archive", "archive-again"].map(|name| project(name, FILES));
    let (server, sha256) = (Server::start(&project), pack(&project, "lib.tar.gz"));
    let url = &server.url;
    let source = format!("urls = ['{url}/gone.tar.gz', '{url}/lib.tar.gz'], strip_prefix = 'lib-1'");
    declare(&project, &format!("{source}, sha256 = '{}'", "0".repeat(64)));
    project
        .cukiln("build app")
        .fails(1, &["cannot fetch `@lib`", &format!("has the checksum {sha256}"), "--> WORKSPACE:2"]);
    declare(&project, &format!("{source}, sha256 = '{sha256}'"));
    project.cukiln("build app --nofetch").fails(1, &["downloads are switched off", "--override_repository=lib="]);
    assert_eq!(server.requests(), ["gone.tar.gz", "lib.tar.gz"]);
    assert_eq!(project.cukiln("run app").code, 3);
    assert_eq!(server.requests(), ["gone.tar.gz", "lib.tar.gz"]);
    assert!(project.root.join("cukiln-out/external/lib/lib.c").metadata().unwrap().permissions().readonly());

    // The same archive, patched, is another tree. Its headers must not be taken for the first one's.
    let patched = format!(
        "{source}, sha256 = '{sha256}', patches = ['//:raise.patch'], patch_args = ['-p1'], patch_cmds = ['sed -i s/2/4/ lib.c']"
    );
    declare(&project, &patched);
    assert_eq!(project.cukiln("run app").code, 15);
    declare(&other, &patched);
    other = other.with_cache_of(&project);
    let run = other.cukiln("run app --nofetch");
    assert!(run.code == 15 && run.steps().is_empty() && !run.stderr.contains("Fetching"), "{run:#?}");
    assert_eq!(server.requests(), [""; 0]);

    project.edit("raise.patch", "-#define VALUE 1", "-#define OTHER 1");
    project.cukiln("build app").fails(1, &["applying `//:raise.patch` failed"]);
    declare(&project, &format!("url = '{url}/lib.tar.gz', sha256 = '{sha256}', strip_prefix = 'lib'"));
    project.cukiln("build app").fails(1, &["no directory `lib`", "it has `lib-1`"]);
    declare(&project, &format!("url = '{url}/lib.tar.gz', sha265 = '{sha256}'"));
    project.cukiln("build app").fails(1, &["did you mean `sha256`"]);
}

#[test]
fn what_has_no_checksum_is_kept_for_one_workspace_until_it_is_expunged() {
    let project = project("unpinned", FILES);
    let (server, sha256) = (Server::start(&project), pack(&project, "lib.tar"));
    declare(&project, &format!("url = '{}/lib.tar', strip_prefix = 'lib-1'", server.url));
    project.cukiln("run app").fails(3, &[&format!("add `sha256 = \"{sha256}\"`")]);
    project.edit("../lib-1/include/lib.h", "VALUE 1", "VALUE 2");
    pack(&project, "lib.tar");
    project.cukiln("clean").ok();
    assert_eq!(project.cukiln("run app").code, 3);
    project.cukiln("clean --expunge").ok();
    assert_eq!(project.cukiln("run app").code, 6);
}

#[test]
fn every_format_unpacks_and_a_local_copy_spares_the_download() {
    let project = project("formats", FILES);
    let server = Server::start(&project);
    project.sh("cd .. && ln -s lib.c lib-1/link.c && python3 -m zipfile -c served/lib.zip lib-1");
    for name in ["lib.tar.xz", "lib.tar.bz2", "lib.tgz", "lib.zip"] {
        let sha256 = if name == "lib.zip" { String::new() } else { pack(&project, name) };
        declare(&project, &format!("url = '{}/{name}', sha256 = '{sha256}', strip_prefix = 'lib-1/'", server.url));
        assert_eq!(
            listed(project.cukiln("build @lib//:link.c --distdir=../served")).last().unwrap(),
            "cukiln-out/external/lib/link.c"
        );
    }
    assert_eq!(server.requests(), ["lib.zip"]);
    project.write(
        "WORKSPACE",
        format!("{HTTP}http_file(name = 'one', url = '{}/lib.zip', downloaded_file_path = 'a b.zip')", server.url),
    );
    project.cukiln("build @one//file").ok();
    assert!(project.read("cukiln-out/external/one/file/a b.zip") == project.read("../served/lib.zip"));
}

#[test]
fn an_archive_past_the_limits_is_refused_at_once() {
    let project = project("too-large", FILES);
    let server = Server::start(&project);
    project.sh("cd .. && : > served/endless && truncate -s 65G huge && (tar -cf - huge | head -c 10240 > served/huge.tar); rm huge");
    declare(&project, &format!("url = '{}/endless'", server.url));
    project.cukiln("build app").fails(1, &["larger than the limit of 16 GiB"]);
    declare(&project, &format!("url = '{}/huge.tar'", server.url));
    project.cukiln("build app").fails(1, &["more than the limit of 64 GiB"]);
}

#[test]
fn git_gives_a_commit_a_tag_or_a_branch() {
    let project = project("git", FILES);
    let commit = "git add . && git -c user.name=a -c user.email=a@b commit -qm change";
    let first = project.sh(&format!(
        "cd ../lib-1 && git init -qb main && {commit} && git tag v1 && git rev-parse HEAD && sed -i s/1/2/ include/lib.h && {commit}"
    ));
    let cases = [
        (format!("commit = '{first}'"), 3),
        ("branch = 'main'".to_owned(), 6),
        (format!("commit = '{}', patches = ['raise.patch'], patch_strip = 1", &first[..7]), 9),
        ("tag = 'v1'".to_owned(), 3),
        ("commit = 'abcdef1'".to_owned(), 1),
    ];
    for (revision, code) in cases {
        let rule =
            format!("new_git_repository(name = 'lib', remote = '../lib-1', build_file = 'lib.BUILD', {revision})");
        project.write("WORKSPACE", [GIT, &rule].concat());
        // As in a hook of the user's own repository.
        let run = project.finish(project.command(CUKILN, &["run", "app"]).env("GIT_DIR", project.outside.join("hook")));
        assert!(run.code == code && (code != 1 || run.stderr.contains("has no commit `abcdef1`")), "{run:#?}");
    }
    assert!(!project.outside.join("hook").exists());
}

#[test]
fn local_repositories_and_overrides_follow_edits_and_have_bazels_paths() {
    let project = project("local", FILES);
    project.add(
        r#"
=== WORKSPACE
workspace(name = "mine")
new_local_repository(name = "lib", path = "../lib-1", build_file = "@mine//:lib.BUILD")
local_repository(name = "inner", path = "nested", repo_mapping = {"@wanted": "@lib"})
=== nested/WORKSPACE
=== nested/BUILD
cc_library(name = "inner", hdrs = ["v/inner.h"], strip_include_prefix = "/v", deps = ["@wanted//:lib"], data = ["v/inner.h"])
=== nested/v/inner.h
#include "include/lib.h"
=== paths/BUILD
cc_binary(name = "paths", srcs = ["paths.c"], copts = ["-iquote external/inner/v", "-includeexternal/lib/include/lib.h"], deps = ["@inner"])
=== paths/paths.c
#include "external/lib/include/lib.h"
#include <inner.h>
#include <stdio.h>
int main() { return fopen("../inner/v/inner.h", "r") && fopen("../mine/paths/paths", "r") ? VALUE : 0; }"#,
    );
    assert_eq!(project.query("//...").ok().stdout, "//:app\n//paths:paths\n");
    assert_eq!(project.cukiln("run paths").code, 1);
    project.cukiln("build paths --copt=-includeexternal/lib/include/lib.h").ok();
    crate::unchanged::assert_journal_is_complete(&project, "build paths --copt=-includeexternal/lib/include/lib.h");
    project.edit("../lib-1/include/lib.h", "VALUE 1", "VALUE 2");
    assert_eq!(project.cukiln("run app").code, 6);
    project.sh("cp -r ../lib-1 ../copy && sed -i 's/VALUE 2/VALUE 5/' ../copy/include/lib.h");
    assert_eq!(project.cukiln("run app --override_repository=lib=%workspace%/../copy").code, 15);
    project.cukiln("run app --override_repository=lib=../none").fails(1, &["there is no directory"]);
    project.cukiln("clean").ok();
    assert!(project.outside.join("copy/lib.c").exists());
}

#[test]
fn a_cuda_source_sees_the_header_that_a_moved_link_now_leads_to() {
    let mut project = project("moved-link", FILES);
    let short = tempfile::Builder::new().prefix("l").rand_bytes(4).tempdir().unwrap();
    project.env.insert("SHORT", short.path().into());
    project.sh("cp -r ../lib-1 $SHORT/a && cp -r ../lib-1 $SHORT/b && sed -i s/1/2/ $SHORT/b/include/lib.h");
    project.add("=== gpu/BUILD\nload('@rules_cuda//cuda:defs.bzl', 'cuda_binary')\ncuda_binary(name = 'gpu', srcs = ['k.cu'], deps = ['@lib'])");
    project.write("gpu/k.cu", "#include <lib.h>\nint main() { return VALUE; }\n");
    for (copy, value) in [("a", 1), ("b", 2)] {
        project.write(
            "WORKSPACE",
            format!(
                "new_local_repository(name = 'lib', path = {:?}, build_file = 'lib.BUILD')",
                short.path().join(copy)
            ),
        );
        assert_eq!([project.cukiln("run gpu").code, project.cukiln("run app").code], [value, 3 * value]);
    }
}
