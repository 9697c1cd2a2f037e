//! An error that the user can act on.

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub message: String,
    pub location: Option<String>,
    pub hint: Option<String>,
    /// What a tool printed, shown as it is.
    pub output: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), location: None, hint: None, output: None }
    }

    pub fn at(self, location: impl ToString) -> Self {
        Self { location: Some(location.to_string()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the known name that `typed` is probably a slip for.
    pub fn suggest<'k>(self, typed: &str, known: impl Iterator<Item = &'k str>) -> Self {
        let distances =
            known.map(|name| (strsim::damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase()), name));
        match distances.min().filter(|(distance, _)| *distance <= 1 + typed.len() / 5) {
            Some((_, name)) => self.hint(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// Gives an error a location, unless it has a more exact one.
    pub fn locate(error: anyhow::Error, location: impl ToString) -> anyhow::Error {
        match error.downcast::<Self>() {
            Ok(problem) if problem.location.is_some() => problem.into(),
            Ok(problem) => problem.at(location).into(),
            Err(error) => Self::new(format!("{error:#}")).at(location).into(),
        }
    }

    pub fn output(self, output: impl Into<String>) -> Self {
        Self { output: Some(output.into()), ..self }
    }
}
