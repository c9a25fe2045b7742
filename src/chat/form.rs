//! What a template can do, and what it tells the model, found by trying it.

use anyhow::Result;
use chrono::NaiveDate;
use serde_json::{Value, json};

use super::message::paragraphs;
use super::template::Template;

/// Text that no template contains.
pub(super) const PROBE: &str = "q7probe7q";

#[derive(Debug)]
pub(super) struct Form {
    pub template: Template,
    pub takes_system: bool,
    pub takes_tools: bool,
    pub takes_documents: bool,
    /// Whether it writes their titles too.
    pub names_documents: bool,
    /// Whether it writes an earlier message's `tool_calls`.
    pub writes_calls: bool,
    /// Whether thinking can be turned on and off.
    pub has_switch: bool,
    /// The variables of the simplest conversation.
    plain: Value,
}

impl Form {
    /// `plain` holds the variables that every rendering has.
    pub fn new(source: &str, plain: &Value) -> Result<Self> {
        let template = Template::new(source)?;
        let user = json!({"role": "user", "content": "Hi"});
        let plain = with(plain, json!({"messages": [user]}));
        let render = |changes| template.render(&with(&plain, changes), NaiveDate::default()).ok();
        let shows = |changes| render(changes).is_some_and(|text| text.contains(PROBE));

        let tools = |name: &str| {
            let parameters = json!({"type": "object", "properties": {}});
            let function = json!({"name": name, "description": "", "parameters": parameters});
            json!([{"type": "function", "function": function}])
        };
        let call = json!({"id": "123456789", "type": "function", "function": {"name": PROBE, "arguments": {}}});
        let caller = json!({"role": "assistant", "content": "", "tool_calls": [call]});
        let system = json!({"role": "system", "content": PROBE});
        let takes_tools = shows(json!({"tools": tools(PROBE)}));
        let document =
            |title, text| json!({"documents": [{"doc_id": 1, "title": title, "text": text}]});
        let takes_documents = shows(document("", PROBE));
        Ok(Self {
            takes_system: shows(json!({"messages": [system, user]}))
                || shows(json!({"messages": [system, user], "tools": tools("t")})),
            takes_tools,
            takes_documents,
            names_documents: takes_documents && shows(document(PROBE, "")),
            writes_calls: takes_tools
                && shows(json!({"messages": [user, caller], "tools": tools("t")})),
            has_switch: render(thinking(true)) != render(thinking(false)),
            template,
            plain,
        })
    }

    /// The system message to pass, if the template's own will not do.
    ///
    /// A template may drop its instructions when it is given a system message, and drop the one for
    /// thinking when it is given documents. Both are put back. `features` holds the variables that
    /// choose among the instructions.
    pub fn system(&self, custom: &str, features: &Value, date: NaiveDate) -> Option<String> {
        let own = self.own_system(features, date).unwrap_or_default();
        let mut system = match custom {
            "" => own.clone(),
            _ => paragraphs([self.instructions(&own, date), custom]),
        };
        if features["thinking"] == true && features["tools"].is_null() {
            let alone = self.own_system(&thinking(true), date).unwrap_or_default();
            let to_think = self.instructions(&alone, date);
            if !system.contains(to_think) {
                system = paragraphs([&system, to_think]);
            }
        }
        (system != own).then_some(system)
    }

    /// What the template writes in the place of a system message, when it has none.
    fn own_system(&self, features: &Value, date: NaiveDate) -> Option<String> {
        let variables = with(&self.plain, features.clone());
        let messages = json!([{"role": "system", "content": PROBE}, self.plain["messages"][0]]);
        let probed =
            self.template.render(&with(&variables, json!({"messages": messages})), date).ok()?;
        let (before, after) = probed.split_once(PROBE)?;
        let own = self.template.render(&variables, date).ok()?;
        Some(own.strip_prefix(before)?.strip_suffix(after)?.to_owned())
    }

    /// The sentences of `own` from the first one that a plain chat's system message lacks.
    fn instructions<'a>(&self, own: &'a str, date: NaiveDate) -> &'a str {
        let plain = self.own_system(&thinking(false), date).unwrap_or_default();
        let shared = own.split_inclusive('.').zip(plain.split_inclusive('.'));
        let shared: usize = shared.take_while(|(a, b)| a == b).map(|(a, _)| a.len()).sum();
        own[shared..].trim()
    }
}

/// Templates know the switch by either name.
pub(super) fn thinking(on: bool) -> Value {
    json!({"thinking": on, "enable_thinking": on})
}

/// The variables of both objects.
pub(super) fn with(variables: &Value, changes: Value) -> Value {
    let both = [variables.clone(), changes].into_iter();
    both.filter_map(|object| if let Value::Object(map) = object { Some(map) } else { None })
        .flatten()
        .collect()
}
