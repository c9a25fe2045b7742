//! `mica devices`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &super::Options) -> anyhow::Result<()> {
    anyhow::bail!("`mica devices` is not built yet")
}
