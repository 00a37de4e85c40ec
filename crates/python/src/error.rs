//! Errors as Python's own exceptions.

use std::io;

use blockquant_gguf::Fault;
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};

pub type Result<T> = std::result::Result<T, Error>;

/// Lets `?` take the errors of all crates.
pub struct Error(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

pub fn bad_value(message: impl Into<String>) -> Error {
    PyValueError::new_err(message.into()).into()
}

pub fn bad_type(message: impl Into<String>) -> Error {
    PyTypeError::new_err(message.into()).into()
}

impl From<Error> for PyErr {
    fn from(Error(error): Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(raised) => return raised,
            Err(error) => error,
        };
        let message = format!("{error:#}");
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            // The rest is advice for a shell.
            let cause =
                message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned();
            return match usage.kind() {
                clap::error::ErrorKind::UnknownArgument => PyTypeError::new_err(cause),
                _ => PyValueError::new_err(cause),
            };
        }
        match (system_error(&error), error.downcast_ref()) {
            (Some(kind), _) => io::Error::new(kind, message).into(),
            (_, Some(blockquant::Error::TooLarge)) => PyMemoryError::new_err(message),
            (_, Some(blockquant::Error::Threads { .. })) => PyRuntimeError::new_err(message),
            _ => PyValueError::new_err(message),
        }
    }
}

/// What went wrong, if it is the system that failed rather than the data.
fn system_error(error: &anyhow::Error) -> Option<io::ErrorKind> {
    use blockquant_calibrate::Error as Run;
    use blockquant_model::Error as Model;
    let of_file = |error: &blockquant_gguf::Error| match &error.fault {
        Fault::Io(cause) => Some(cause.kind()),
        Fault::ReadOnly => Some(io::ErrorKind::PermissionDenied),
        Fault::MissingShard { .. } => Some(io::ErrorKind::NotFound),
        Fault::NoSpace { .. } | Fault::NotAFile | Fault::Shrank => Some(io::ErrorKind::Other),
        _ => None,
    };
    let of_model = |error: &Model| match error {
        Model::File(error) => of_file(error),
        Model::Io { cause, .. } => Some(cause.kind()),
        Model::Hub { .. } | Model::Busy(_) => Some(io::ErrorKind::Other),
        _ => None,
    };
    let kind = match error.downcast_ref() {
        Some(Run::Model(error)) => of_model(error),
        Some(Run::File(error)) => of_file(error),
        Some(Run::Io { cause, .. }) => Some(cause.kind()),
        _ => error.downcast_ref().and_then(of_model).or_else(|| error.downcast_ref().and_then(of_file)),
    };
    // That is text which is not UTF-8.
    kind.filter(|&kind| kind != io::ErrorKind::InvalidData)
}
