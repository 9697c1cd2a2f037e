use cukiln_workspace::{Label, Options, PackageId, Query, Repositories, Workspace};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn labels_have_bazels_meanings() {
    let read = |text| Label::parse(text, &PackageId::main("pkg")).map(|label| label.to_string()).ok();
    let cases = [
        ("a.cu", "//pkg:a.cu"),
        (":x", "//pkg:x"),
        ("//a/b", "//a/b:b"),
        ("@r", "@r//:r"),
        ("@//:x", "//:x"),
        ("@local_cuda//:cub", "@cuda//:cub"),
    ];
    for (text, meaning) in cases {
        assert_eq!(read(text).as_deref(), Some(meaning));
    }
    assert_eq!(["", "//", "a:b", "../x", "//a//b:c", "a\\b", " x"].map(read), [const { None }; 7]);
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer run, or another one.
fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        _ => config,
    }
}

/// Text made of these `|`-separated pieces, with now and then any character.
fn made_of(pieces: &'static str, most: usize) -> impl Strategy<Value = String> {
    let known = prop::sample::select(pieces.split('|').map(str::to_owned).collect::<Vec<_>>());
    prop::collection::vec(prop_oneof![15 => known, 1 => any::<char>().prop_map(String::from)], 0..most)
        .prop_map(|it| it.concat())
}

fn patterns() -> impl Strategy<Value = String> {
    made_of("//|/|:|@|@@|...|/...|.|..|-|*|all|a|b|x|y|s|out|r|é|rules_cuda|cuda| ", 7)
}

/// Well-formed queries, which reach the evaluator.
fn queries() -> impl Strategy<Value = String> {
    let known = prop::sample::select(vec!["//...", "//a:*", "a:x", "//a/b:s", "@r//..."]).prop_map(str::to_owned);
    prop_oneof![9 => known, 1 => patterns()].prop_recursive(4, 16, 2, |inner| {
        let shapes = "rdeps(A, B)|rdeps(A, B, 0)|somepath(A, B)|allpaths(A, B)|kind(rule, A)|tests(A)|\
            labels(srcs, A)|attr(name, x, A)|filter(é, A)|A + B|(A - B)|A ^ B|deps(A)|deps(A, 2)";
        (prop::sample::select(Vec::from_iter(shapes.split('|'))), inner.clone(), inner)
            .prop_map(|(shape, first, second)| shape.replacen('B', &second, 1).replacen('A', &first, 1))
    })
}

struct NoToolkit;

impl Repositories for NoToolkit {
    fn read(&self, _repository: &str, _path: &str) -> anyhow::Result<Option<String>> {
        Ok(None)
    }
}

thread_local! {
    /// It has a cycle, and can fetch nothing.
    static WORKSPACE: (Workspace, tempfile::TempDir) = {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(directory.path().join("a/b")).unwrap();
        let files = [
            ("WORKSPACE", "new_local_repository(name = 'r', path = 'a/b', build_file_content = '')"),
            ("a/BUILD", "genrule(name = 'x', srcs = ['y', 'BUILD'], outs = ['out'])\ncc_test(name = 'y', deps = ['out', '//a/b:s'])"),
            ("a/b/BUILD", "test_suite(name = 's', tests = ['//a:y'])\npy_test(name = 'é')"),
        ];
        files.into_iter().for_each(|(path, text)| std::fs::write(directory.path().join(path), text).unwrap());
        (Workspace::open(directory.path().into(), Default::default(), Box::new(NoToolkit), None).unwrap(), directory)
    };
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pattern_gives_labels_that_name_themselves_or_an_error(pattern in patterns(), directory in "(a|a/b)?") {
        WORKSPACE.with(|(workspace, _)| {
            workspace.completions(&pattern, &directory);
            for found in workspace.expand(&[pattern], &directory, None).unwrap_or_default() {
                prop_assert_eq!(Label::parse(&found.label.to_string(), &PackageId::default()).ok(), Some(found.label));
            }
            Ok(())
        })?;
    }

    #[test]
    fn a_query_is_refused_or_equals_its_union_with_itself(
        text in prop_oneof![queries(), made_of("deps|kind|set|attr|(|)|,| |+|-|^|'|\"|union|//...|a:x|1|é|[", 12)],
    ) {
        WORKSPACE.with(|(workspace, _)| {
            let answer = |text: &str| {
                let mut answer = workspace.query(&Query::parse(text).ok()?, "", true).ok()?;
                answer.render("graph").ok()?;
                Some(std::collections::BTreeSet::from_iter(answer.render("label_kind").ok()?.lines().map(str::to_owned)))
            };
            if let Some(once) = answer(&text) {
                prop_assert_eq!(answer(&format!("({text}) + ({text})")), Some(once));
            }
            Ok(())
        })?;
    }

    #[test]
    fn any_bazelrc_is_read_or_refused_with_its_line(text in made_of(
        "\nbuild |\nbuild |\nbuild:a |\ntest:b |\nimport |\ntry-import |.bazelrc|%workspace%/| | |=|--|-|-c|-j|--no|--config=a|\
         --config b|--copt|--define|--jobs=|HOST_CPUS|*|--flag_alias=a=|--a|--//|--@|--archs|--per_file_copt=|@|,|(|--test_timeout=|\
         --test_size_filters=|--override_module=|--run_under|--experimental_x|1|é|'|\"|\\|#|\r|\n", 14,
    )) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(".bazelrc"), text.replace('\0', "")).unwrap();
        if let Err(error) = Options::read(directory.path(), "test", &["--nohome_rc".to_owned()]) {
            let location = error.downcast_ref::<cukiln_problem::Problem>().and_then(|it| it.location.clone());
            prop_assert!(location.is_some(), "{error:#}");
        }
    }

    #[test]
    fn a_label_reads_the_same_when_written_out(text in patterns()) {
        if let Ok(label) = Label::parse(&text, &PackageId::main("pkg")) {
            prop_assert_eq!(Label::parse(&label.to_string(), &PackageId::default()).ok(), Some(label));
        }
    }

    #[test]
    fn a_bazelrc_means_the_same_however_it_is_saved(copts in prop::collection::vec("[-a =#'\"\\\\é]{1,6}", 0..4)) {
        let directory = tempfile::tempdir().unwrap();
        let lines: String = copts.iter().map(|it| format!("build  --copt \\\n{} # note\n\n", shlex::try_quote(it).unwrap())).collect();
        for text in [lines.clone(), format!("\u{feff}{}", lines.replace('\n', "\r\n"))] {
            std::fs::write(directory.path().join(".bazelrc"), text).unwrap();
            prop_assert_eq!(&Options::read(directory.path(), "test", &["--nohome_rc".to_owned()]).unwrap().configuration.copts, &copts);
        }
    }
}
