//! Model text made fit for a terminal.
