//! Turns the library's errors into the exceptions of `tenon/errors.py`.

use pyo3::{PyErr, import_exception};
use tenon::Error;

import_exception!(tenon.errors, TenonError);
import_exception!(tenon.errors, InvalidArgument);
import_exception!(tenon.errors, InvalidModel);
import_exception!(tenon.errors, InvalidProtobuf);
import_exception!(tenon.errors, NoSuchFile);
import_exception!(tenon.errors, PluginError);

pub fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::File(_) | Error::Invalid(_) => InvalidModel::new_err(message),
        Error::Inputs { .. } | Error::InputType { .. } | Error::IdleRule(_) | Error::Binding(_) => {
            InvalidArgument::new_err(message)
        }
        Error::Plugin(_) => PluginError::new_err(message),
        _ => TenonError::new_err(message),
    }
}
