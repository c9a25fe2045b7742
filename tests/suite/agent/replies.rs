//! How the local model steers a reply.

use mica::agent::{BadRequest, Cancel, Event, Finish, Model, Options, Request};
use mica::chat::{Document, Message};
use serde_json::json;

use super::puppet::{Puppet, START, tokenizer};
use super::session::{Session, Told, options};

/// Where the first reply of a turn starts.
const FIRST: &str = "Go<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>";
const THINKS: (&str, &str) = (START, "<think>easy</think><response>Lima.</response> And so on");
const CONCLUDES: (&str, &str) = ("The tool returned", " it.</think><response>Lima.");
const NO_TOOLS: &str = "tools.enabled=false";
const CALL: &str = r#"{"name": "calculate", "arguments": {"expression": "6*7"}}"#;

fn ask(puppet: &Puppet, options: Options) -> (Told, Message) {
    let mut session = Session::new(puppet.model.clone(), options);
    (session.say("Go"), session.last().clone())
}

fn parts(reply: &Message) -> (&str, &str) {
    (&reply.reasoning, &reply.content)
}

#[test]
fn without_a_call_granite_thinks_and_answers_under_its_other_prompt() {
    for plan in ["none", "Hello!", ""] {
        let puppet = Puppet::planning(plan, &[THINKS]);
        assert_eq!(parts(&ask(&puppet, options(&[])).1), ("easy", "Lima."));
        let transcript = puppet.transcript();
        assert!(transcript.contains("Write your thoughts") && !transcript.contains("read_file"));
    }
}

#[test]
fn granite_is_held_to_its_plan_until_a_step_fails() {
    for (path, expected) in [(".", &["[no output]", "42"][..]), ("gone", &["Error"])] {
        let cues = [(r#""path": ""#, path), (r#""expression": ""#, "6*7"), CONCLUDES];
        let (told, reply) =
            ask(&Puppet::planning("list_dir, ponder, calculate", &cues), options(&[]));
        let results: Vec<_> =
            told.results().into_iter().flat_map(|text| text.split(':').next()).collect();
        assert_eq!((&results[..], parts(&reply)), (expected, ("The tool returned it.", "Lima.")));
    }
}

#[test]
fn a_file_is_read_before_it_is_edited() {
    let puppet = Puppet::planning("edit_file", &[(r#""path": ""#, "a")]);
    let (told, _) = ask(&puppet, options(&[r#"tools.offer=["edit_file", "read_file"]"#]));
    let first = told.0.iter().find(|event| matches!(event, Event::ToolCall(_)));
    assert!(matches!(first, Some(Event::ToolCall(call)) if call.name == "read_file"), "{first:?}");
}

#[test]
fn a_custom_system_prompt_leaves_calls_and_thinking_working() {
    let call = format!("<|tool_call|>[{CALL}]");
    let puppet = Puppet::planning("calculate", &[(FIRST, &call), CONCLUDES]);
    let (told, reply) = ask(&puppet, options(&["chat.system=Be brief."]));
    assert_eq!((told.results(), parts(&reply)), (vec!["42"], ("The tool returned it.", "Lima.")));
    let transcript = puppet.transcript();
    assert!(transcript.contains("Be brief.") && transcript.contains("Write your thoughts"));
    assert!(
        transcript.contains("calculate with {\"expression\": \"6*7\"}. It returned:\n42\n\nAnswer")
    );
}

#[test]
fn the_grammar_keeps_a_call_valid() {
    let wish = r#"<|tool_call|>[{"name": "calculate", "args": "#;
    let puppet =
        Puppet::planning("calculate", &[(FIRST, wish), (r#""expression": ""#, "6*7"), THINKS]);
    assert_eq!(ask(&puppet, options(&[])).0.results(), ["42"]);
}

#[test]
fn tool_choice_forces_a_call_or_forbids_one() {
    let count = |plan, choice: &str| {
        let puppet = Puppet::planning(plan, &[(START, "<|tool_call|>[]"), THINKS]);
        let changes = [&format!("chat.tool_choice={choice}"), r#"tools.offer=["calculate"]"#];
        ask(&puppet, options(&changes)).0.results().len()
    };
    assert_eq!(["auto", "required", "calculate"].map(|choice| count("none", choice)), [0, 1, 1]);
    assert_eq!(["auto", "none"].map(|choice| count("calculate", choice)), [1, 0]);

    let (told, _) = ask(&Puppet::granite(&[]), options(&["chat.tool_choice=shell"]));
    assert!(told.error().contains("\"shell\", but no such tool is on offer"));
}

#[test]
fn a_call_cut_off_by_the_token_limit_is_not_run() {
    let call = format!("<|tool_call|>[{CALL}]");
    let (told, _) = ask(
        &Puppet::planning("calculate", &[(FIRST, &call)]),
        options(&["sampling.max_tokens=45"]),
    );
    assert_eq!((told.finish(), told.results().len()), (Finish::Length, 0));
}

#[test]
fn the_thinking_budget_closes_the_reasoning_and_leaves_room_to_answer() {
    let cues = [(START, "<think>abcdefgxyz"), ("</think><response>", "Yes")];
    for limit in ["chat.think_budget=5", "sampling.max_tokens=10"] {
        let (told, reply) = ask(&Puppet::granite(&cues), options(&[NO_TOOLS, limit]));
        assert_eq!(
            (told.finish(), parts(&reply)),
            (Finish::Stop, ("abcde...\n\nI can answer now.", "Yes"))
        );
    }
}

#[test]
fn no_reply_is_blank() {
    let stops_early = Puppet::granite(&[(START, "<think>hm"), ("</think><response>", "Yes")]);
    assert_eq!(parts(&ask(&stops_early, options(&[])).1), ("hm", "Yes"));
    for think in ["chat.think=true", "chat.think=false"] {
        let (told, reply) = ask(&Puppet::granite(&[]), options(&[think]));
        assert_eq!((told.finish(), &reply.content[..]), (Finish::Stop, "\""));
    }
}

#[test]
fn stop_strings_end_the_response_and_not_the_reasoning() {
    for (response, expected) in [("ok HALT more", "ok "), ("ok HA", "ok HA")] {
        let wish = format!("<think>HALT</think><response>{response}");
        let changes = [NO_TOOLS, r#"sampling.stop=["HALT"]"#];
        let (_, reply) = ask(&Puppet::granite(&[(START, &wish)]), options(&changes));
        assert_eq!(parts(&reply), ("HALT", expected));
    }
}

#[test]
fn a_schema_binds_the_response_and_leaves_the_reasoning_free() {
    let properties = json!({"tag": {"type": "string"}, "n": {"type": "integer", "maximum": 9}});
    let schema = json!({"type": "object", "properties": properties, "required": ["tag", "n"]});
    let puppet = Puppet::granite(&[(r#""tag": ""#, "</response>"), (r#""n": "#, "7"), THINKS]);
    let (_, reply) = ask(&puppet, Options { schema: Some(schema), ..options(&[]) });
    assert_eq!(parts(&reply), ("easy", r#"{"tag": "</response>", "n": 7}"#));

    let schema = Some(json!({"type": "array", "uniqueItems": true}));
    assert!(ask(&puppet, Options { schema, ..options(&[]) }).0.error().contains("uniqueItems"));
}

#[test]
fn a_long_chain_of_references_is_compiled_or_refused_and_so_is_a_circle() {
    let chain = |links: usize| {
        let link = |at: usize| json!({"$ref": format!("#/$defs/{at}")});
        let mut schema = link(0);
        schema["$defs"] = (0..links).map(|at| (at.to_string(), link(at + 1))).collect();
        schema["$defs"][links.to_string()] = json!({"const": 7});
        schema
    };
    let puppet = Puppet::granite(&[]);
    // With no question for the schema to be quoted in, the prompt stays short.
    let answer = |schema| {
        let Options { chat, sampling, .. } = options(&["chat.think=false"]);
        let request = Request::new(vec![Message::system("Go")], chat, sampling);
        let (request, mut reply) =
            (Request { schema: Some(schema), ..request }, Message::default());
        let mut add = |event: Event| event.piece().iter().for_each(|piece| reply.add(piece));
        let outcome = puppet.model.reply(&request, &Cancel::default(), &mut add);
        outcome.map_or_else(|error| error.downcast::<BadRequest>().unwrap().0, |_| reply.content)
    };
    assert_eq!(answer(chain(9_990)), "7");
    assert!(answer(chain(10_000)).ends_with("at most 10000 objects"));
    assert!(answer(json!({"$ref": "#"})).ends_with("no JSON can be written for it"));
}

#[test]
fn a_reply_is_continued_where_it_was_cut() {
    for (reasoning, content) in [("ea", ""), ("easy", "Li")] {
        let mut session = Session::new(Puppet::granite(&[THINKS]).model, options(&[]));
        let cut = Message { reasoning: reasoning.into(), ..Message::assistant(content) };
        session.chat.messages = vec![Message::user("Go"), cut];
        session.run(|_| {});
        assert_eq!(parts(session.last()), ("easy", "Lima."));
    }
}

#[test]
fn cited_documents_are_listed_by_name() {
    let words = "At 07:40<|start_of_cite|>2<|end_of_cite|>.";
    let changes = [NO_TOOLS, "chat.think=false"];
    let mut session = Session::new(Puppet::granite(&[(START, words)]).model, options(&changes));
    let documents = ["a.txt", "b.txt"].map(|name| Document { name: name.into(), text: "x".into() });
    session.chat.messages = vec![Message { documents: documents.into(), ..Message::user("When?") }];
    session.run(|_| {});
    assert_eq!(session.last().content, "At 07:40 [2].\n\n[2] b.txt");
}

#[test]
fn a_full_context_is_an_error_for_a_script_and_a_notice_for_a_user() {
    let history = [Message::user("My cat is Tom."), Message::assistant("filler ".repeat(2000))];
    let changes = ["chat.system=Be brief.", "chat.think=false", r#"tools.offer=["calculate"]"#];
    for drop_old_turns in [false, true] {
        let call = format!("<|tool_call|>[{CALL}]");
        let puppet = Puppet::new(tokenizer(), 2048, "calculate", &[(FIRST, &call), (START, "Hm.")]);
        let mut session =
            Session::new(puppet.model.clone(), Options { drop_old_turns, ..options(&changes) });
        session.chat.messages = history.to_vec();
        let told = session.say("Go");
        if drop_old_turns {
            assert_eq!(
                told.notices(),
                ["The context is full: the first turn, \"My cat is Tom.\", is left out."]
            );
            assert_eq!(told.results(), ["42"]);
            assert!(
                puppet.transcript().contains("Be brief.") && !puppet.transcript().contains("Tom")
            );
        } else {
            let counts: Vec<usize> = told.error().split([' ', ';']).flat_map(str::parse).collect();
            assert!(matches!(counts[..], [2049..20_000, 2048]), "{}", told.error());
        }
    }
}

#[test]
fn the_prompts_stay_cached_from_warming_and_from_turn_to_turn_on_any_day() {
    let puppet = Puppet::granite(&[THINKS]);
    let mut session = Session::new(puppet.model.clone(), options(&[]));
    // The chat began on another day, as one does that has crossed midnight.
    session.chat.date = "2001-02-03".parse().unwrap();
    let toolbox = mica::tools::Toolbox::new(options(&[]).tools, ".".as_ref()).unwrap();
    let request = options(&[]).request(session.chat.clone(), toolbox.offered());
    puppet.model.warm(&request, &Cancel::default()).unwrap();
    for _ in 0..3 {
        let Some(Event::Done(outcome)) = session.say("Go").0.pop() else { panic!("it failed") };
        let usage = outcome.usage;
        assert!(
            usage.prompt_tokens > 1500 && usage.prompt_tokens - usage.cached_tokens < 100,
            "{usage:?}"
        );
    }
    assert!(puppet.transcript().contains("February 03, 2001"));
}

/// A template with tools, that ends its prompt with `start`. `sign` gives its dialect away.
fn speaking(sign: &str, start: &str, cues: &[(&str, &str)]) -> Puppet {
    let mut tokenizer = tokenizer();
    let body =
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}";
    tokenizer.defaults.template = Some(format!("{{# {sign} #}}{body}{start}"));
    Puppet::new(tokenizer, 8192, "", cues)
}

#[test]
fn other_dialects_think_call_and_answer_under_one_prompt() {
    let llama_call = CALL.replace("arguments", "parameters");
    let analysis = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>";
    let addressed = "commentary to=functions.calculate <|constrain|>json<|message|>";
    let dialects = [
        (
            "<tool_call>",
            format!("<think>hm</think><tool_call>\n{CALL}\n</tool_call>"),
            "Done.".into(),
        ),
        ("ipython", llama_call, "Done.".into()),
        ("[TOOL_CALLS][", format!("[TOOL_CALLS][{CALL}]"), "Done.".into()),
        (
            "<|channel|>",
            format!(r#"{analysis}{addressed}{{"expression": "6*7"}}"#),
            format!("{analysis}final<|message|>Done."),
        ),
    ];
    for (sign, call, answer) in dialects {
        let puppet = speaking(sign, "AI:", &[("Go AI:", &call), ("AI:", &answer)]);
        let (told, reply) = ask(&puppet, options(&[]));
        assert_eq!((told.results(), &reply.content[..]), (vec!["42"], "Done."), "{sign}");
        assert!(puppet.transcript().contains("read_file"));

        let unwilling = speaking(sign, "AI:", &[(r#""expression": ""#, "6*7"), ("AI:", &answer)]);
        let (told, _) = ask(&unwilling, options(&["chat.tool_choice=calculate"]));
        assert_eq!(told.results(), ["42"], "{sign}");
    }
}

#[test]
fn a_prompt_may_end_inside_the_reasoning_and_a_model_without_tools_just_chats() {
    let cues = [("</think>\n\n", "Lima."), ("<think>", "easy\n</think>\n\n")];
    for (think, reasoning) in [("chat.think=true", "easy"), ("chat.think=false", "")] {
        let (told, reply) = ask(&speaking("", "<think>", &cues), options(&[think]));
        assert_eq!(parts(&reply), (reasoning, "Lima."));
        assert_eq!(told.notices(), ["puppet cannot call tools, so it only chats."]);
    }
}
