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

    pub fn output(self, output: impl Into<String>) -> Self {
        Self { output: Some(output.into()), ..self }
    }
}
