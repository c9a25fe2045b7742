//! Answers for scripts.
