//! Messages, templates and the reply splitter.
