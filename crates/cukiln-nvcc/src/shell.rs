//! Splits a line of nvcc's plan as the shell that nvcc hands it to would.

/// `None` if the shell would do more with the line than split it and expand the variables that `variable` knows.
pub fn split<'v>(line: &str, variable: impl Fn(&str) -> Option<&'v str>) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut rest = line.chars();
    while let Some(next) = rest.next() {
        match (quote, next) {
            (Some(open), _) if next == open => quote = None,
            (Some('\''), _) => word.get_or_insert_default().push(next),
            (Some(_), '\\') => {
                let escaped = rest.next()?;
                let word = word.get_or_insert_default();
                word.extend((!"\"\\$`".contains(escaped)).then_some('\\'));
                word.push(escaped);
            }
            (Some(_), '$') => {
                let text = rest.as_str();
                let (name, after) = text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_')?);
                word.get_or_insert_default().push_str(variable(name)?);
                rest = after.chars();
            }
            (_, '`') => return None,
            (None, '\\') => word.get_or_insert_default().push(rest.next()?),
            (None, '"' | '\'') => {
                quote = Some(next);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '#' | '~') if word.is_none() => return None,
            (None, _) if "$|&;<>()*?[{".contains(next) => return None,
            _ => word.get_or_insert_default().push(next),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
