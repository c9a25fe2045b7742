//! What each command's help says beyond its arguments: examples, and which shared options apply.
//!
//! Every command accepts all the shared options, so that `alias mica='mica -m qwen3'` breaks none.

use clap::{Arg, Command};

struct Page {
    /// The words after `mica`. A command with no page has the options of the one above it.
    command: &'static str,
    /// The shared options that apply, by their long names or their headings.
    options: &'static str,
    examples: &'static [Example],
}

/// A command line, and what it does.
pub type Example = (&'static str, &'static str);

const fn page(command: &'static str, options: &'static str, examples: &'static [Example]) -> Page {
    Page { command, options, examples }
}

#[rustfmt::skip]
const PAGES: &[Page] = &[
    page("", "", &[
        ("mica", "Chat in the terminal"),
        ("mica \"Why is the sky blue?\"", "Print one answer"),
        ("git diff | mica \"Write a commit message\"", "Ask about piped text"),
        ("mica --tools \"What does src/main.rs do?\"", "Let the model read files here"),
        ("mica --each-line \"In French:\" < words", "Answer every line on its own"),
        ("mica serve", "Serve an OpenAI-compatible API"),
    ]),
    page("devices", "device threads output Settings", &[
        ("mica devices", "Show what mica would run on, and why"),
    ]),
    page("models", "output Settings", &[
        ("mica models", "List what is on disk"),
        ("mica models pull smollm", "Download and convert a model now"),
        ("mica models rm smollm", "Free its disk"),
    ]),
    page("models pull", "model quant Settings", &[
        ("mica models pull granite-moe", "By alias"),
        ("mica models pull Qwen/Qwen3-4B --quant q8", "By its Hugging Face id, in eight bits"),
        ("mica models pull Qwen/Qwen3-4B-GGUF:Q4_K_M", "One file of a GGUF repository"),
    ]),
    page("models rm", "Settings", &[]),
    page("config", "Settings", &[
        ("mica config edit", "Change the settings, starting from a list of them all"),
        ("mica config show -m qwen3", "See what is in force for one model"),
    ]),
    page("config path", "config", &[]),
    page("config show", "model output Settings", &[]),
    page("chats", "output", &[
        ("mica chats", "List them"),
        ("mica chats search harbour ferry", "Find those with both words"),
        ("mica chats export 3fa9 > ferries.md", "Write one out, by the start of its id"),
        ("mica --resume 3fa9", "Go on with it"),
    ]),
    page("chats show", "output Settings", &[]),
    page("chats export", "", &[
        ("mica chats export > last.md", "The last chat, as Markdown"),
        ("mica chats export Ferries --format json", "With every branch"),
    ]),
    page("chats rename", "", &[]),
    page("chats rm", "", &[]),
    page("serve", "Model Reply Settings", &[
        ("mica serve", "Serve the usual model at http://127.0.0.1:6422/v1"),
        ("mica serve -m smollm --port 0", "Another model, on any free port"),
    ]),
    page("bench", "model quant device threads cpu-tensors output Settings", &[
        ("mica bench", "Time prefill and decode"),
        ("mica bench -p 0 --depth 4096 --steps", "Time each step of decode in a long chat"),
    ]),
    page("inspect", "model Settings", &[
        ("echo Hello | mica inspect tokens", "See the ids of some text"),
        ("mica inspect prompt --tools \"What is 2+2?\"", "See what the model is given"),
    ]),
    page("inspect prompt", "model system think no-think tools no-tools tool Settings", &[]),
    page("inspect logits", "model quant device threads cpu-tensors Settings", &[
        ("echo Hello | mica inspect tokens | mica inspect logits", "Score some text"),
    ]),
    page("inspect reply", "", &[]),
    page("inspect quality", "model quant device threads cpu-tensors Settings", &[]),
    page("inspect kernels", "model quant device Settings", &[]),
    page("completions", "", &[
        ("source <(mica completions bash)", "In ~/.bashrc"),
        ("source <(mica completions zsh)", "In ~/.zshrc, after compinit"),
        ("mica completions fish | source", "In ~/.config/fish/config.fish"),
    ]),
    page("man", "", &[("mica man ~/.local/share/man/man1", "Then `man mica` works")]),
];

pub const EXIT_STATUS: &str =
    "0 answered, 1 failed, 2 wrong usage or settings, 3 cut off by a limit, 130 interrupted.";

/// `path` is the words after `mica`.
pub fn examples(path: &str) -> &'static [Example] {
    PAGES.iter().find(|page| page.command == path).map_or(&[], |page| page.examples)
}

/// `mica` with its help complete. The shared options are hidden where they do not apply.
pub fn with_pages(mica: Command) -> Command {
    let shared: Vec<_> = mica.get_arguments().filter(|arg| arg.is_global_set()).cloned().collect();
    let ending = format!("{}\n\nExit status: {EXIT_STATUS}", examples_section(""));
    mica.after_help(ending).mut_subcommands(|command| tailor(command, "", "", &shared))
}

/// As [`with_pages`], but without the hidden options, which a completion script would offer.
pub fn without_hidden(mica: Command) -> Command {
    let shared = mica.get_arguments().filter(|arg| arg.is_global_set());
    let shared: Vec<_> = shared.map(|arg| arg.clone().global(false)).collect();
    let mica = mica.mut_args(|arg| arg.global(false));
    mica.mut_subcommands(|command| tailor(command, "", "", &shared))
}

/// A command's own copy of a shared option takes the place of the one that clap would hand down.
fn tailor(mut command: Command, above: &str, inherited: &str, shared: &[Arg]) -> Command {
    let path = format!("{above} {}", command.get_name()).trim_start().to_owned();
    let options = PAGES.iter().find(|page| page.command == path).map_or(inherited, |p| p.options);
    for arg in shared {
        let names = [arg.get_long(), arg.get_help_heading()];
        let applies = options.split(' ').any(|name| names.contains(&Some(name)));
        if applies || arg.is_global_set() {
            command = command.arg(reworded(arg.clone()).hide(!applies));
        }
    }
    if !examples(&path).is_empty() {
        command = command.after_help(examples_section(&path));
    }
    command.mut_subcommands(|inner| tailor(inner, &path, options, shared))
}

/// Only an answer has turns and events.
fn reworded(arg: Arg) -> Arg {
    if arg.get_long() != Some("output") {
        return arg;
    }
    arg.help("text, or json for a program to read").hide_possible_values(true)
}

fn examples_section(path: &str) -> String {
    let width = examples(path).iter().map(|(line, _)| line.len()).max().unwrap_or(0);
    let lines = examples(path).iter().map(|(line, does)| format!("\n  {line:width$}  {does}"));
    format!("Examples:{}", lines.collect::<String>())
}
