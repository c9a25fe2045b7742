//! `mica man`: a manual page for each command, made from the same definitions as its help.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{help, print};
use crate::render::safe;

const FILES: [(&str, &str); 5] = [
    ("~/.config/mica/config.toml", "The settings; see mica-config(1)."),
    ("~/.local/share/mica/chats.db", "Saved chats; see mica-chats(1)."),
    ("~/.local/state/mica/mica.log", "The log for bug reports. It holds no chat text."),
    ("~/.cache/mica", "Converted weights, built kernels and cached prompts."),
    ("~/.cache/huggingface", "Downloaded models; see mica-models(1)."),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where the pages go; it is made if need be
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn run(args: Args, mut mica: Command) -> Result<()> {
    mica.build();
    let folder = args.folder.display().to_string();
    let count = write_pages(&mica, "", &args.folder)
        .with_context(|| format!("cannot write the pages to {folder}"))?;
    print(format_args!("Wrote {count} pages to {}", safe(&folder)))
}

/// Writes the page of `command` and of each one under it, and counts them.
fn write_pages(command: &Command, path: &str, folder: &Path) -> Result<usize> {
    // The library would run the examples together as one paragraph.
    let man = Man::new(command.clone().after_help(None::<&str>));
    let man = man.source(concat!("mica ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    closing_sections(path).to_writer(&mut page)?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join(man.get_filename()), page)?;

    let mut count = 1;
    for inner in command.get_subcommands() {
        count += write_pages(inner, format!("{path} {}", inner.get_name()).trim_start(), folder)?;
    }
    Ok(count)
}

fn closing_sections(path: &str) -> Roff {
    let mut roff = Roff::new();
    list(&mut roff, "EXAMPLES", help::examples(path));
    if path.is_empty() {
        roff.control("SH", ["EXIT STATUS"]).text([roman(help::EXIT_STATUS)]);
        list(&mut roff, "FILES ON LINUX", &FILES);
    } else {
        roff.control("SH", ["SEE ALSO"]).text([bold("mica"), roman("(1)")]);
    }
    roff
}

fn list(roff: &mut Roff, heading: &str, items: &[(&str, &str)]) {
    if !items.is_empty() {
        roff.control("SH", [heading]);
    }
    for (term, meaning) in items {
        roff.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
    }
}
