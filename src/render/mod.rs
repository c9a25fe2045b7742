//! Text for a terminal: made safe, and set from markdown as styled lines.

mod blocks;
mod code;
mod color;
mod latex;
mod listing;
mod markdown;
mod math;
mod printer;
mod safe;
mod sheet;
mod symbols;
mod table;
mod theme;
mod wrap;

pub use color::sgr;
pub use markdown::{CodeBlock, Markdown, code_blocks};
pub use printer::Printer;
pub use safe::safe;
pub use theme::Theme;
pub use wrap::{Styled, breaks, cells, clip, graphemes, plain_rows, row_cells};
