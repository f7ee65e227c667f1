//! The oneDNN backend.
