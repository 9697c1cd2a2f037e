use cukiln_workspace::{Label, Options, PackageId};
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

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_label_reads_the_same_when_written_out(text in "(@|//|/|:|a|é|\\.){0,7}") {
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
            prop_assert_eq!(&Options::read(directory.path(), "test", &[]).unwrap().configuration.copts, &copts);
        }
    }
}
