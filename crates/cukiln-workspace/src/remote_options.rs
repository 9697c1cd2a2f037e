//! Picks out the options that belong to a remote cache or executor.

use crate::Problem;

/// The option's name and value, if it is one of them. A value that is not joined is the next word.
pub(crate) fn take<'w>(
    name: &str,
    joined: Option<&str>,
    rest: &mut impl Iterator<Item = &'w String>,
) -> Result<Option<(String, String)>, Problem> {
    if !name.starts_with("remote_") && !name.starts_with("tls_") {
        return Ok(None);
    }
    let value = joined.map(str::to_owned).or_else(|| rest.next().cloned());
    Ok(Some((name.to_owned(), value.ok_or_else(|| Problem::new(format!("`--{name}` needs a value")))?)))
}
