//! Text for a terminal: made safe, and set from markdown as styled lines.

mod safe;

pub use safe::safe;
