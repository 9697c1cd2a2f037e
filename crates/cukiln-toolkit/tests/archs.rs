use cukiln_toolkit::ArchList;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SUPPORTED: [u32; 7] = [75, 80, 86, 90, 100, 103, 121];

/// Each code as `virtual:code`, or the error.
fn read(text: &str) -> String {
    match ArchList::parse(text, &SUPPORTED, || vec![86, 86]) {
        Ok(list) => {
            list.gencode_flags().join("").replace("-gencodearch=compute_", " ").replace(",code=", ":").trim().to_owned()
        }
        Err(problem) => problem.message,
    }
}

#[test]
fn every_spelling_has_its_meaning() {
    let cases = [
        (" ; ", ""),
        ("compute_80:sm_80,sm_86", "80:sm_80 80:sm_86"),
        ("SM_86, sm_80", "80:sm_86 80:sm_80"),
        ("sm_80;sm_86;sm_80", "80:sm_80 86:sm_86"),
        ("compute_80;lto_90", "80:compute_80 90:lto_90"),
        ("lto_80:sm_80", "80:sm_80"),
        ("sm_90a;sm_100f,sm_103", "90a:sm_90a 100f:sm_100f 100f:sm_103"),
        ("8.0 8.6+PTX;90a,12.1", "80:sm_80 86:sm_86 86:compute_86 90a:sm_90a 121:sm_121"),
        ("75-virtual;86-real", "75:compute_75 86:sm_86"),
        ("native", "86:sm_86"),
        ("all-major", "75:sm_75 80:sm_80 90:sm_90 100:sm_100 100:compute_100"),
        ("sm_70", "this CUDA toolkit cannot build for `sm_70`"),
        ("sm_90a,sm_100", "`sm_100` cannot be generated from `compute_90a`"),
        ("compute_86:sm_80", "`sm_80` cannot be generated from `compute_86`"),
        ("a:b:c", "`b:c` is not a GPU architecture"),
    ];
    for (text, meaning) in cases {
        assert_eq!(read(text), meaning, "{text}");
    }
    assert_eq!(read("all").matches(":sm_").count(), SUPPORTED.len());
    assert!(ArchList::parse("native", &SUPPORTED, Vec::new).unwrap_err().message.contains("needs a GPU"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_list_that_parses_reads_the_same_when_written_out(text in "((sm_|compute_|lto_|é|)(80|9.0|100|1)(a|f|\\+PTX|)[;,: ]){0,3}") {
        if ArchList::parse(&text, &SUPPORTED, Vec::new).is_ok() {
            let written: Vec<_> = read(&text).split_whitespace().map(|pair| format!("compute_{pair}")).collect();
            prop_assert_eq!(read(&written.join(";")), read(&text));
        }
    }
}
