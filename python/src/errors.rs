//! Turns errors into the exceptions of `lakewright.errors` and `lakewright.dbapi`, and reports into dicts.

use lakewright::{Error, ErrorKind};
use lakewright_client::QueryError;
use pyo3::prelude::*;
use serde::Serialize;

pub trait Raise: Send + 'static {
    fn exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>>;

    fn raise(self, py: Python<'_>) -> PyErr
    where
        Self: Sized,
    {
        self.exception(py).map_or_else(|failure| failure, PyErr::from_value)
    }
}

impl Raise for Error {
    fn exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let arguments = (to_python(py, &self.kind())?, self.to_string(), self.row());
        py.import("lakewright.errors")?.call_method1("_of_kind", arguments)
    }
}

impl Raise for QueryError {
    fn exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let arguments = (to_python(py, &self.kind())?, self.to_string(), self.is_retryable());
        py.import("lakewright.dbapi")?.call_method1("_of_kind", arguments)
    }
}

/// The same keys and values as the command prints with `--json`.
pub fn to_python<'py>(py: Python<'py>, report: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    let text = serde_json::to_string(report).map_err(|cause| invalid(cause).raise(py))?;
    py.import("json")?.call_method1("loads", (text,))
}

pub fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
