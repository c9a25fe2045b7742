//! How each family of models marks reasoning, responses and tool calls.
//!
//! One table serves the splitter that reads a reply, the grammar that constrains its calls, and the
//! prompt that quotes earlier ones.

use anyhow::{Result, anyhow};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tags {
    pub open: &'static str,
    pub close: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calls {
    /// What starts a call.
    pub trigger: &'static str,
    pub shape: CallShape,
    /// The key of the arguments, beside `name`.
    pub arguments: &'static str,
}

/// What follows the trigger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallShape {
    /// A JSON list of every call, which ends the reply.
    List,
    /// One JSON call and a closing tag. More calls may follow.
    Tagged { close: &'static str },
    /// The rest of one JSON call, whose start is the trigger. It must open the response.
    Bare,
    /// The tool's name, in a section's header. The section's body is the arguments.
    Addressed { channel: &'static str, body: &'static str },
}

/// Marks a dialect whose reply is a series of sections, each with a header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sections {
    /// What starts each header but the first, which the prompt starts.
    pub next: &'static str,
    /// What ends a header.
    pub body: &'static str,
}

#[derive(Debug, PartialEq)]
pub struct Dialect {
    pub name: &'static str,
    /// Text that only the templates of this dialect, and of those before it, contain.
    sign: &'static str,
    pub reasoning: Option<Tags>,
    pub response: Option<Tags>,
    pub calls: Option<Calls>,
    pub sections: Option<Sections>,
    pub citations: &'static [Tags],
    /// Other markers, and what the user sees in their place. None may follow one that starts it.
    pub replaced: &'static [(&'static str, &'static str)],
    /// The model answers badly under its tool prompt, so that prompt only writes calls.
    pub decides_apart: bool,
}

const THINK: Option<Tags> = Some(Tags { open: "<think>", close: "</think>" });

const PLAIN: Dialect = Dialect {
    name: "plain",
    sign: "",
    reasoning: None,
    response: None,
    calls: None,
    sections: None,
    citations: &[],
    replaced: &[],
    decides_apart: false,
};

static DIALECTS: [Dialect; 7] = [
    Dialect {
        name: "granite",
        sign: "<|tool_call|>",
        reasoning: THINK,
        response: Some(Tags { open: "<response>", close: "</response>" }),
        calls: Some(Calls {
            trigger: "<|tool_call|>",
            shape: CallShape::List,
            arguments: "arguments",
        }),
        citations: &[Tags { open: "<|start_of_cite|>", close: "<|end_of_cite|>" }],
        replaced: &[
            (r#"<|start_of_plugin|>{"id": "citation"}"#, "Citations:"),
            (r#"<|start_of_plugin|>{"id": "hallucination"}"#, "Risk of hallucination:"),
            ("<|start_of_plugin|>", ""),
            ("<|end_of_plugin|>", ""),
        ],
        decides_apart: true,
        ..PLAIN
    },
    Dialect {
        name: "harmony",
        sign: "<|channel|>",
        reasoning: Some(Tags { open: "<|channel|>analysis<|message|>", close: "<|end|>" }),
        response: Some(Tags { open: "<|channel|>final<|message|>", close: "<|end|>" }),
        calls: Some(Calls {
            trigger: "to=functions.",
            shape: CallShape::Addressed {
                channel: "<|channel|>commentary ",
                body: "<|constrain|>json<|message|>",
            },
            arguments: "arguments",
        }),
        sections: Some(Sections { next: "<|start|>assistant", body: "<|message|>" }),
        replaced: &[("<|call|>", ""), ("<|return|>", "")],
        ..PLAIN
    },
    Dialect {
        name: "hermes",
        sign: "<tool_call>",
        reasoning: THINK,
        calls: Some(Calls {
            trigger: "<tool_call>",
            shape: CallShape::Tagged { close: "</tool_call>" },
            arguments: "arguments",
        }),
        ..PLAIN
    },
    Dialect {
        name: "llama3",
        sign: "ipython",
        calls: Some(Calls {
            trigger: "{\"name\"",
            shape: CallShape::Bare,
            arguments: "parameters",
        }),
        replaced: &[("<|python_tag|>", "")],
        ..PLAIN
    },
    Dialect {
        name: "mistral",
        sign: "[TOOL_CALLS][",
        calls: Some(Calls {
            trigger: "[TOOL_CALLS]",
            shape: CallShape::List,
            arguments: "arguments",
        }),
        ..PLAIN
    },
    Dialect { name: "think", sign: "think>", reasoning: THINK, ..PLAIN },
    PLAIN,
];

impl Dialect {
    pub fn all() -> &'static [Self] {
        &DIALECTS
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        DIALECTS.iter().find(|dialect| dialect.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = DIALECTS.each_ref().map(|dialect| dialect.name).join(", ");
            anyhow!("there is no dialect \"{name}\"; the dialects are {known}")
        })
    }

    pub fn of_template(source: &str) -> &'static Self {
        let found = DIALECTS.iter().find(|dialect| source.contains(dialect.sign));
        found.expect("every template contains the plain dialect's empty sign")
    }

    /// What takes a reply out of its reasoning.
    pub fn end_of_reasoning(&self) -> String {
        let close = self.reasoning.map_or("", |tags| tags.close);
        match (self.sections, self.response) {
            (Some(sections), _) => format!("{close}{}", sections.next),
            (None, Some(_)) => close.to_owned(),
            (None, None) => format!("\n{close}\n\n"),
        }
    }

    /// What starts a response. Outside sections, only one that follows reasoning is tagged.
    pub fn start_of_response(&self, after_reasoning: bool) -> &'static str {
        let tags = self.response.filter(|_| after_reasoning || self.sections.is_some());
        tags.map_or("", |tags| tags.open)
    }
}
