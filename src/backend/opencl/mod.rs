//! The OpenCL back end.
