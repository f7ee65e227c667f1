//! What the tests across plugins share.
