//! Who gets whose results.

use super::{KERNEL, Outputs, Server, build_afresh, library, warnings};
use crate::support::{CUKILN, Project, TOOLKIT};

fn put_first_on_path(project: &mut Project, directory: &str) {
    let path = format!("{}:{}", project.root.join(directory).display(), std::env::var("PATH").unwrap());
    project.env.insert("PATH", path.into());
}

#[test]
fn another_checkout_builds_the_examples_with_no_compile_wherever_its_toolkit_is() {
    let server = Server::start("examples");
    let [first, mut second] = ["remote-first", "remote second é"].map(|name| {
        let project = Project::copy_of(name, "examples", "examples");
        project.write(".bazelrc", format!("build --remote_cache={} --remote_download_toplevel\r\n", server.address()));
        project
    });
    let (run, built) = build_afresh(&first, "//examples/...");
    assert!(run.ran("cicc") > 0 && warnings(&run) == 0, "{run:#?}");

    put_first_on_path(&mut second, "../bin");
    second.env.insert("LANG", "C.UTF-8".into());
    let (run, fetched) = build_afresh(&second, "//examples/...");
    assert!(run.steps().iter().all(|kind| ["archive", "plan", "probe"].contains(kind)), "{run:#?}");
    fetched.assert_same_as(&built);
    let run = second.cukiln("build //examples/...").ok();
    assert!(run.steps().is_empty() && !run.stderr.contains("Remote"), "a local hit needs no server: {run:#?}");

    // Programs name the toolkit's libraries, so they are linked again.
    second.use_own_copy_of_toolkit();
    let (run, mut fetched) = build_afresh(&second, "//examples/...");
    assert_eq!(["preprocess", "compile", "cicc", "ptxas"].map(|kind| run.ran(kind)), [0; 4], "{run:#?}");
    let mut built = built;
    for Outputs(files) in [&mut built, &mut fetched] {
        files.retain(|path, _| path.extension().is_some());
    }
    fetched.assert_same_as(&built);
    let root = TOOLKIT.to_str().unwrap();
    assert!(built.0.values().all(|bytes| !String::from_utf8_lossy(bytes).contains(root)));
}

#[test]
fn a_result_is_shared_only_while_every_file_and_tool_is_the_same() {
    let server = Server::start("keys");
    let mut project =
        library("remote-keys", "hdrs = glob(['*.h', 'include/*'], allow_empty = True), includes = ['include']");
    project.use_own_copy_of_toolkit();
    let args = format!("k --remote_cache={}", server.address());
    let steps = |project: &Project| {
        let run = build_afresh(project, &args).0;
        ["host compile", "cicc", "ptxas"].map(|kind| run.ran(kind))
    };
    project.write("k.cu", format!("#include \"size.h\"\n{KERNEL}"));
    project.write("include/size.h", "int size() { return 1; }");
    assert_eq!(steps(&project), [1, 1, 1]);
    project.edit("include/size.h", "1", "2");
    assert_eq!(steps(&project), [1, 1, 0]);
    project.edit("include/size.h", "2", "1");
    assert_eq!(steps(&project), [0, 0, 0], "an older version is still there");

    project.write("size.h", "int size() { return 3; }");
    assert_eq!(steps(&project), [1, 1, 0], "a new header shadows the old one");

    let alter = |tool: &str, copy: &str| {
        format!("mkdir -p bin && cat {tool} > new && echo >> new && chmod +x new && mv new {copy}")
    };
    project.run("sh", &["-c", &alter("../toolkit/bin/ptxas", "../toolkit/bin/ptxas")]).ok();
    assert_eq!(steps(&project), [1, 0, 1]);

    project.run("sh", &["-c", &alter("$(command -v as)", "bin/as")]).ok();
    put_first_on_path(&mut project, "bin");
    assert_eq!(steps(&project), [1, 0, 0], "the host compiler has another assembler");
}

#[test]
fn the_launcher_shares_by_the_environment_and_readers_upload_nothing() {
    let server = Server::start("launcher");
    let mut project = library("remote-launcher", "");
    project.env.insert("CUKILN_REMOTE_CACHE", server.address().into());
    let compile = |project: &Project, launcher: &str| {
        let _ = std::fs::remove_dir_all(project.outside.join("cache"));
        let run = project.run(launcher, &["nvcc", "-c", "k.cu", "-o", "k.o", "-MD", "-MF", "k.d"]).ok();
        assert_eq!(run.stderr, "");
        (run.ran("preprocess"), [project.read("k.o"), project.read("k.d")])
    };
    project.env.insert("CUKILN_REMOTE_UPLOAD_LOCAL_RESULTS", "False".into());
    let (_, local) = compile(&project, CUKILN);
    assert_eq!(server.blobs().len(), 0);
    project.env.remove("CUKILN_REMOTE_UPLOAD_LOCAL_RESULTS");
    assert_eq!(compile(&project, CUKILN).0, 2, "with nothing proven, GCC makes both passes");

    // The same cukiln, compiled on another machine, is not the same file.
    project.run("sh", &["-c", &format!("cp '{CUKILN}' other && echo >> other && rm k.o k.d")]).ok();
    assert!(compile(&project, project.root.join("other").to_str().unwrap()) == (0, local));
    project.env.insert("CUKILN_REMOTE_ACCEPT_CACHED", "0".into());
    assert_eq!(compile(&project, CUKILN).0, 2);
}

#[test]
fn launchers_with_toolkits_in_different_places_share_cicc_and_keep_the_promise() {
    let server = Server::start("moved");
    let mut project = library("remote-moved", "");
    project.env.insert("CUKILN_REMOTE_CACHE", server.address().into());
    // The header's kernel puts its path in the stub, and so in the debug information. Its warning names it too.
    let header = "template <class T> __global__ void in_header(T* data) { data[0] = 1; }\n\
        #ifdef WARN\n__global__ void warned() { int unused; }\n#endif\n\
        #ifdef WHERE\n__global__ void where(const char** name) { *name = __builtin_FILE(); }\n#endif\n";
    project.write("k.cu", "#include <extra.h>\nvoid launch(int* data) { in_header<<<1, 1>>>(data); }");
    project.use_own_copy_of_toolkit();
    project.write("../toolkit/include/extra.h", header);
    let runs_of_cicc = |project: &Project| {
        ["-DPLAIN", "-DWARN", "-DWHERE"].map(|define| {
            project.assert_same_as_nvcc(&["-c", "k.cu", "-o", "k.o", "-Xcompiler=-g", define], &["k.o"]).ran("cicc")
        })
    };
    assert!(runs_of_cicc(&project).iter().all(|&runs| runs > 0));
    fs_err::rename(project.outside.join("toolkit"), project.outside.join("elsewhere")).unwrap();
    project.env.insert("CUDA_PATH", project.outside.join("elsewhere"));
    project.env.insert("CUKILN_CACHE_DIR", project.outside.join("empty"));
    assert_eq!(runs_of_cicc(&project), [0, 0, 1]);
}

#[test]
fn launchers_in_different_checkouts_share_whole_compiles_under_a_base_directory() {
    let server = Server::start("base");
    let [first, second] = ["remote-base", "remote-other-base"].map(|name| {
        let mut project = library(name, "");
        project.env.insert("CUKILN_REMOTE_CACHE", server.address().into());
        project.env.insert("CUKILN_BASE_DIR", project.root.clone());
        let source = project.root.join("k.cu");
        let run = project.run(CUKILN, &["nvcc", "-c", source.to_str().unwrap(), "-o", "k.o"]).ok();
        (run.ran("preprocess"), project.read("k.o"))
    });
    assert!((first.0, second.0) == (1, 0) && first.1 == second.1);
}
