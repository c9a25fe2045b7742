//! `mica models`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &super::Options) -> anyhow::Result<()> {
    anyhow::bail!("`mica models` is not built yet")
}
