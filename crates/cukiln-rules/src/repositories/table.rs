//! Reads `targets.txt`.

pub struct Row {
    pub name: &'static str,
    pub components: Vec<&'static str>,
    pub libraries: Vec<&'static str>,
    pub prefixes: Vec<&'static str>,
    pub linkopts: Vec<&'static str>,
    /// If it has any, it stands for these files and is no library.
    pub files: Vec<&'static str>,
}

pub struct Package {
    pub repository: &'static str,
    pub path: &'static str,
    pub rows: Vec<Row>,
}

pub fn packages() -> Vec<Package> {
    let mut packages: Vec<Package> = Vec::new();
    for line in include_str!("targets.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (repository, path) = heading.split_once(' ').unwrap_or((heading, ""));
            packages.push(Package { repository, path, rows: Vec::new() });
            continue;
        }
        let (names, components, files, words) = match line.split(' ').collect::<Vec<_>>()[..] {
            [names, "=", components, ref files @ ..] => (names, components, files.to_vec(), Vec::new()),
            [names, components, ref words @ ..] => (names, components, Vec::new(), words.to_vec()),
            _ => unreachable!("every row has a name and a component"),
        };
        let row = |name| Row {
            name,
            components: components.split(',').collect(),
            libraries: words.iter().copied().filter(|word| !word.starts_with('-') && !word.contains('=')).collect(),
            prefixes: words.iter().filter_map(|word| word.strip_prefix("under=")).collect(),
            linkopts: words.iter().copied().filter(|word| word.starts_with('-')).collect(),
            files: files.clone(),
        };
        packages.last_mut().expect("rows follow a heading").rows.extend(names.split(',').map(row));
    }
    packages
}
