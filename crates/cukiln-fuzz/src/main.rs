//! Feeds the parser that `CUKILN_FUZZ` names. No input may make it panic or hang. `tools/fuzz` runs it.

#![no_main]

use std::sync::LazyLock;

use cukiln_nvcc::{Plan, parse_depfile};
use cukiln_slice::{HostOptions, Options, Origin, Outline};
use cukiln_toolkit::ArchList;
use cukiln_workspace::{Label, PackageId};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("CUKILN_FUZZ").unwrap_or_default());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "slice" => slice(bytes),
        "plan" => drop(Plan::parse(&text, &[]).map(|plan| plan.version())),
        "depfile" => drop(parse_depfile(bytes)),
        "archs" => drop(ArchList::parse(&text, &[75, 80, 90, 100, 121], || vec![80]).map(|list| list.gencode_flags())),
        "label" => label(&text),
        "bazelrc" => bazelrc(bytes),
        other => panic!("there is no parser `{other}`"),
    }
});

/// Up to the first `@` is a system header, up to the second the toolkit's, and the rest the user's.
fn slice(bytes: &[u8]) {
    let markers: [&[u8]; 3] = [b"# 1 \"system\" 1 3\n", b"\n# 1 \"toolkit\" 1\n", b"\n# 1 \"user\" 2\n"];
    let text = markers
        .into_iter()
        .zip(bytes.splitn(3, |&byte| byte == b'@'))
        .flat_map(<[_; 2]>::from)
        .collect::<Vec<_>>()
        .concat();
    let origin_of = |path: &[u8]| match path {
        b"system" => Origin::System,
        b"toolkit" => Origin::Toolkit,
        _ => Origin::User,
    };
    let is_odd = bytes.len() % 2 == 1;
    let options = Options { origin_of: &origin_of, relocatable: is_odd };
    cukiln_slice::slice(&text, &options);
    if let Some(outline) = Outline::of(&text, &options, is_odd) {
        outline.device_side_hash();
        outline.changes_since(&[]);
    }
    let is_proven = |hash| hash % 4 != 0;
    cukiln_slice::slice_for_host(
        &text,
        &HostOptions { common: options, later_text: b"", is_proven: &is_proven, inlines: is_odd },
    );
}

fn label(text: &str) {
    if let Ok(label) = Label::parse(text, &PackageId::default()) {
        assert_eq!(Label::parse(&label.to_string(), &PackageId::default()).ok(), Some(label));
    }
}

fn bazelrc(bytes: &[u8]) {
    static ROOT: LazyLock<tempfile::TempDir> =
        LazyLock::new(|| tempfile::tempdir().expect("there is a place for temporary files"));
    // An import could name any file of this machine, so only the workspace's own are allowed.
    let text = String::from_utf8_lossy(bytes);
    if text
        .lines()
        .all(|line| !line.contains("mport") || !line.contains('/') || line.ends_with("import %workspace%/.bazelrc"))
    {
        std::fs::write(ROOT.path().join(".bazelrc"), bytes).expect("the directory is new");
        drop(cukiln_workspace::Options::read(ROOT.path(), "test", &[]));
    }
}
