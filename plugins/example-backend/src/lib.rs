//! The tutorial backend.
