//! Divides cicc's PTX into its functions.

/// The text before the first function, then each function with whatever follows it.
pub fn parts(ptx: &str) -> impl Iterator<Item = &str> {
    let is_head = |line: &str| line.starts_with('.') && line.split(' ').any(|word| matches!(word, ".entry" | ".func"));
    let mut starts = vec![0];
    let mut offset = 0;
    for line in ptx.split_inclusive('\n') {
        starts.extend(is_head(line).then_some(offset));
        offset += line.len();
    }
    starts.push(offset);
    (1..starts.len()).map(move |end| &ptx[starts[end - 1]..starts[end]])
}
