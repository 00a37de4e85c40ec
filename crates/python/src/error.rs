//! Errors as Python's own exceptions.

use std::io::{self, ErrorKind};
use std::path::Path;

use blockquant_gguf::Fault;
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyTypeError, PyValueError};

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
            // Python picks the subclass by the number.
            (Some((_, Some(number), path)), _) if cfg!(unix) => {
                let cause = io::Error::from_raw_os_error(number).to_string();
                let cause = cause.split(" (os error").next().unwrap_or_default().to_owned();
                PyOSError::new_err((number, cause, path.map(|path| path.as_os_str().to_owned())))
            }
            (Some((kind, ..)), _) => io::Error::new(kind, message).into(),
            (_, Some(blockquant::Error::TooLarge)) => PyMemoryError::new_err(message),
            (_, Some(blockquant::Error::Threads { .. })) => PyOSError::new_err(message),
            _ => PyValueError::new_err(message),
        }
    }
}

/// The kind of a failure of the system, with its number and its file if the system gave one.
type Failure<'a> = (ErrorKind, Option<i32>, Option<&'a Path>);

fn system_error(error: &anyhow::Error) -> Option<Failure<'_>> {
    use blockquant_calibrate::Error as Run;
    match error.downcast_ref() {
        Some(Run::Model(error)) => of_model(error),
        Some(Run::File(error)) => of_file(error),
        Some(Run::Io { path, cause }) => Some(of_call(cause, path)),
        _ => error.downcast_ref().and_then(of_model).or_else(|| error.downcast_ref().and_then(of_file)),
    }
}

fn of_model(error: &blockquant_model::Error) -> Option<Failure<'_>> {
    use blockquant_model::Error as Model;
    match error {
        Model::File(error) => of_file(error),
        Model::Io { path, cause } => Some(of_call(cause, path)),
        Model::Hub { .. } | Model::Busy(_) => Some((ErrorKind::Other, None, None)),
        _ => None,
    }
}

fn of_file(error: &blockquant_gguf::Error) -> Option<Failure<'_>> {
    let kind = match &error.fault {
        Fault::Io(cause) => return Some(of_call(cause, &error.path)),
        Fault::ReadOnly => ErrorKind::PermissionDenied,
        Fault::MissingShard { .. } => ErrorKind::NotFound,
        Fault::NoSpace { .. } | Fault::NotAFile | Fault::Shrank => ErrorKind::Other,
        _ => return None,
    };
    Some((kind, None, None))
}

fn of_call<'a>(cause: &io::Error, path: &'a Path) -> Failure<'a> {
    (cause.kind(), cause.raw_os_error(), Some(path))
}
