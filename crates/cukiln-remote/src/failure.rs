//! The ways in which a request can go wrong.

use tonic::{Code, Status};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it has evicted a blob")]
    Evicted,
    #[error("it sent {0}")]
    Corrupt(&'static str),
    #[error("a blob is larger than it accepts")]
    TooLarge,
    #[error("{0}")]
    Unfit(&'static str),
    #[error("{}", describe(.0))]
    Status(Box<Status>),
    #[error("{0}")]
    Local(#[from] std::io::Error),
}

impl Failure {
    pub fn code(&self) -> Option<Code> {
        self.status().map(Status::code)
    }

    pub fn status(&self) -> Option<&Status> {
        if let Self::Status(status) = self { Some(status) } else { None }
    }

    /// Whether the same request may succeed later. A broken connection shows as any of several codes.
    pub fn is_transient(&self) -> bool {
        use Code::*;
        matches!(
            self.code(),
            Some(Unavailable | Unknown | Internal | Aborted | Cancelled | DeadlineExceeded | ResourceExhausted)
        )
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::Evicted,
            Code::DataLoss => Self::Corrupt("word that its copy of a blob is damaged"),
            _ => Self::Status(Box::new(status)),
        }
    }
}

/// The status of one item of a batch, or of one execution.
pub fn check(status: Option<bazel_remote_apis::google::rpc::Status>) -> Result<()> {
    match status.filter(|status| status.code != 0) {
        Some(status) => Err(Status::new(status.code.into(), status.message).into()),
        None => Ok(()),
    }
}

fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last().map(ToString::to_string) {
        // rustls's words for an answer that is not TLS.
        Some(cause) if cause.contains("InvalidContentType") => "it does not use TLS, so name it with `grpc://`".into(),
        Some(cause) => cause,
        None => format!("{:?}: {}", status.code(), status.message()),
    }
}
