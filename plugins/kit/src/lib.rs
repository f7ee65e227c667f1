//! What Tenon's bundled plugins share.
