//! Weight formats, model files, tokenizers and downloads.

mod formats;
