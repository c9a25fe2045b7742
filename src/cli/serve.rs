//! `mica serve`.

use anyhow::Result;

use super::{Options, print};
use crate::agent::Cancel;
use crate::config::{Config, Override};
use crate::exit::Status;
use crate::script::{self, Ending, Usage, status};
use crate::serve::{Listener, NeedsKey};

#[derive(clap::Args)]
pub struct Args {
    /// The port to listen on; 0 takes any that is free
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The IP address to listen on. Any but loopback needs an API key in MICA_SERVE_KEY
    #[arg(long, visible_alias = "host", value_name = "IP")]
    address: Option<String>,
}

pub fn run(args: Args, options: &Options) -> Result<Status> {
    let mut sources = options.sources();
    // Clients' system prompts do not belong on the server's disk.
    sources.overrides.push(Override::flag("mica serve", "engine.disk_cache", 0));
    let port = args.port.map(|port| Override::flag("--port", "serve.port", i64::from(port)));
    let address = args.address.map(|ip| Override::flag("--address", "serve.address", ip));
    sources.overrides.extend(port.into_iter().chain(address));
    let config = Config::load(sources)?;

    let listener = Listener::bind(&config).map_err(|error| match error.is::<NeedsKey>() {
        true => Usage(error).into(),
        false => error,
    })?;
    let model = config.source().open(&Cancel::default(), &mut |event| status::progress(&event));
    status::clear();
    let model = model?;
    let info = model.info();
    info.notices.iter().for_each(|notice| status::notice(&notice.to_string()));
    status::notice(&format!("serving {} on {}", info.name, info.device));

    // One thread is plenty for HTTP, and leaves the cores to the model.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let interrupted = script::interruption()?;
        print(listener.url()?)?;
        tokio::select! {
            served = listener.serve(model, &config, status::notice) => served.map(|()| 0),
            () = interrupted => Ok(Ending::Interrupted as u8),
        }
    })
}
