//! The flags of compiles that shape code again at a device link.

/// Those among a compile's options, each as one word.
pub fn code_flags(options: &[String]) -> Vec<String> {
    let mut flags = Vec::new();
    let mut rest = options.iter();
    while let Some(option) = rest.next() {
        let (name, joined) = option.split_once('=').map_or((&**option, None), |(name, value)| (name, Some(value)));
        let mut valued =
            |flag: &str| joined.or_else(|| rest.next().map(String::as_str)).map(|value| format!("{flag}={value}"));
        flags.extend(match name {
            "-G" | "--device-debug" => Some("-G".to_owned()),
            "-lineinfo" | "--generate-line-info" => Some("-lineinfo".to_owned()),
            "-maxrregcount" | "--maxrregcount" => valued("-maxrregcount"),
            "-Xptxas" | "--ptxas-options" => valued("-Xptxas"),
            _ => None,
        });
    }
    flags
}

/// Without LTO the code is already final, and only debug information is left to ask for.
pub fn merge_code_flags<'f>(flags: impl Iterator<Item = &'f String>, uses_lto: bool) -> Vec<String> {
    let flags: indexmap::IndexSet<_> = flags.map(String::as_str).filter(|flag| (*flag == "-G") != uses_lto).collect();
    let registers = |flag: &str| flag.strip_prefix("-maxrregcount=")?.parse::<u32>().ok();
    let fewest = flags.iter().filter_map(|flag| registers(flag)).min();
    flags
        .into_iter()
        .filter(|flag| registers(flag).is_none_or(|count| Some(count) == fewest))
        .map(str::to_owned)
        .collect()
}
