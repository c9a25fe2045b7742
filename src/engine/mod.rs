//! Token ids in, a stream of token ids out.
