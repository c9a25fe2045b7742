//! The user's choice of quantisation.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, bail};
use serde::{Deserialize, Serialize};

/// What a model's float weights are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum Quant {
    Q4,
    Q8,
    /// As stored.
    None,
}

impl fmt::Display for Quant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Quant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "q4" => Self::Q4,
            "q8" => Self::Q8,
            "none" => Self::None,
            _ => bail!("unknown quantisation {name:?}; use q4, q8 or none"),
        })
    }
}

impl TryFrom<String> for Quant {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}
