//! `mica bench`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &super::Options) -> anyhow::Result<()> {
    anyhow::bail!("`mica bench` is not built yet")
}
