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

pub fn kernel_name(function: &str) -> Option<&str> {
    function.lines().next()?.split_once(".entry ")?.1.split('(').next()
}

fn is_among(function: &str, names: &[String]) -> bool {
    kernel_name(function).is_some_and(|name| names.iter().any(|it| it == name))
}

pub fn kernels_named<'p>(ptx: &'p str, names: &[String]) -> impl Iterator<Item = &'p str> {
    parts(ptx).filter(move |function| is_among(function, names))
}

/// `ptx` with the named kernels of `donor` in place of its own. `None` unless both list them in one order.
pub fn graft(ptx: &str, donor: &str, names: &[String]) -> Option<String> {
    let mut donated = kernels_named(donor, names);
    let choose = |own| match is_among(own, names) {
        true => donated.next().filter(|it| kernel_name(it) == kernel_name(own)),
        false => Some(own),
    };
    parts(ptx).map(choose).collect()
}
