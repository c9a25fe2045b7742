//! Setting a piece of markdown as rows.

use std::mem;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::code::Highlights;
use super::math::{self, Formula, MARKS};
use super::table::Table;
use super::wrap::{Styled, cells};
use super::{Theme, listing};

pub(super) fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(
        text,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

pub(super) fn language(kind: &CodeBlockKind) -> String {
    let CodeBlockKind::Fenced(info) = kind else { return String::new() };
    info.split([' ', ',']).next().unwrap_or_default().to_lowercase()
}

/// What a list item or a quote puts before its first row, and before the others.
struct Margin {
    first: Option<Span<'static>>,
    rest: Span<'static>,
}

struct List {
    /// The next item's number, if they have any.
    number: Option<u64>,
    /// How many lists with bullets are open, this one included.
    bulleted: usize,
    /// Its items are paragraphs, with blank rows between them.
    is_loose: bool,
}

struct Setter<'a> {
    theme: &'a Theme,
    width: usize,
    highlights: &'a mut Highlights,
    formulas: Vec<Formula>,
    rows: Vec<Line<'static>>,
    margins: Vec<Margin>,
    lists: Vec<List>,
    /// Each includes those before it.
    styles: Vec<Style>,
    /// The address of each open link, and where its text starts.
    links: Vec<(String, usize)>,
    inline: Styled,
    table: Option<Table>,
    /// The language and text of the open code block.
    code: Option<(String, String)>,
    /// A blank row is due before whatever comes next.
    gap: bool,
}

/// `source` must be safe text.
pub(super) fn set(
    source: &str,
    width: usize,
    theme: &Theme,
    highlights: &mut Highlights,
) -> Vec<Line<'static>> {
    let is_code = |event: &Event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let code: Vec<_> = parser(source)
        .into_offset_iter()
        .filter(|(event, _)| is_code(event))
        .map(|(_, range)| range)
        .collect();
    let (source, formulas) = math::lift(source, &code);
    let mut setter = Setter {
        theme,
        width,
        highlights,
        formulas,
        rows: Vec::new(),
        margins: Vec::new(),
        lists: Vec::new(),
        styles: Vec::new(),
        links: Vec::new(),
        inline: Styled::default(),
        table: None,
        code: None,
        gap: false,
    };
    parser(&source).for_each(|event| setter.event(event));
    setter.rows
}

impl Setter<'_> {
    fn event(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) => match &mut self.code {
                Some((_, code)) => *code += &text,
                None => self.text(&text, Style::new()),
            },
            Event::Code(text) => self.text(&text, self.theme.code),
            Event::InlineHtml(tag) if matches!(&*tag, "<br>" | "<br/>" | "<br />") => {
                self.text("\n", Style::new())
            }
            Event::Html(text) | Event::InlineHtml(text) => self.text(&text, Style::new()),
            // Models break lines where they mean to, as in verse.
            Event::SoftBreak | Event::HardBreak => self.text("\n", Style::new()),
            Event::TaskListMarker(done) => {
                self.text(if done { "☑ " } else { "☐ " }, self.theme.bullet)
            }
            Event::Rule => {
                self.flush();
                self.add(vec![Span::styled("─".repeat(self.room()), self.theme.border).into()]);
                self.gap = true;
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, tag: Tag) {
        let theme = self.theme;
        if matches!(
            tag,
            Tag::Paragraph
                | Tag::Heading { .. }
                | Tag::BlockQuote(_)
                | Tag::CodeBlock(_)
                | Tag::HtmlBlock
                | Tag::List(_)
                | Tag::Table(_)
        ) {
            self.flush();
        }
        match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => {
                self.open_style(theme.heading.underlined())
            }
            Tag::Heading { .. } => self.open_style(theme.heading),
            Tag::Emphasis => self.open_style(Style::new().italic()),
            Tag::Strong => self.open_style(Style::new().bold()),
            Tag::Strikethrough => self.open_style(Style::new().crossed_out()),
            Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
                let address =
                    if link_type == LinkType::Email { String::new() } else { dest_url.to_string() };
                self.links.push((address, self.inline.text().len()));
                self.open_style(theme.link);
            }
            Tag::BlockQuote(_) => {
                self.add(Vec::new());
                self.margins.push(Margin { first: None, rest: Span::styled("│ ", theme.border) });
                self.open_style(theme.quote);
            }
            Tag::List(first) => {
                // A list stays close to the item that it belongs to.
                self.gap &= self.lists.is_empty();
                let around = self.lists.last().map_or(0, |list| list.bulleted);
                let bulleted = around + usize::from(first.is_none());
                self.lists.push(List { number: first, bulleted, is_loose: false });
            }
            Tag::Paragraph => {
                self.lists.last_mut().into_iter().for_each(|list| list.is_loose = true)
            }
            Tag::Item => self.start_item(),
            Tag::CodeBlock(kind) => self.code = Some((language(&kind), String::new())),
            Tag::Table(alignments) => self.table = Some(Table { alignments, rows: Vec::new() }),
            Tag::TableHead | Tag::TableRow => {
                let plain = Style::new();
                self.open_style(if tag == Tag::TableHead { plain.bold() } else { plain });
                self.table.iter_mut().for_each(|table| table.rows.push(Vec::new()));
            }
            _ => {}
        }
    }

    fn start_item(&mut self) {
        self.add(Vec::new());
        let list = self.lists.last_mut().expect("an item is in a list");
        let marker = match &mut list.number {
            Some(next) => format!("{}. ", mem::replace(next, *next + 1)),
            None => ["• ", "◦ ", "▪ "][(list.bulleted - 1) % 3].to_owned(),
        };
        let rest = " ".repeat(cells(&marker)).into();
        self.margins.push(Margin { first: Some(Span::styled(marker, self.theme.bullet)), rest });
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn open_style(&mut self, style: Style) {
        self.styles.push(self.style().patch(style));
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis
            | TagEnd::Strong
            | TagEnd::Strikethrough
            | TagEnd::TableHead
            | TagEnd::TableRow => drop(self.styles.pop()),
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                let (address, start) = self.links.pop().unwrap_or_default();
                if !address.is_empty() && self.inline.text().get(start..) != Some(&address) {
                    self.text(&format!(" ({address})"), self.theme.muted);
                }
            }
            TagEnd::TableCell => {
                let row = self.table.as_mut().and_then(|table| table.rows.last_mut());
                row.into_iter().for_each(|row| row.push(mem::take(&mut self.inline)));
            }
            TagEnd::Item => {
                self.flush();
                if self.margins.last().is_some_and(|margin| margin.first.is_some()) {
                    self.add(vec![Line::default()]);
                }
                self.margins.pop();
                self.gap |= self.lists.last().is_some_and(|list| list.is_loose);
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.gap |= self.lists.is_empty();
            }
            _ => self.end_block(tag),
        }
    }

    fn end_block(&mut self, tag: TagEnd) {
        self.flush();
        if let Some(table) = self.table.take() {
            self.add(table.draw(self.room(), self.theme.border));
        }
        if let Some((language, code)) = self.code.take() {
            let code = super::safe(code.strip_suffix('\n').unwrap_or(&code));
            let styled = self.highlights.paint(&language, &code, self.theme);
            self.add(listing::draw(&styled, &language, self.room(), self.theme));
        }
        if matches!(tag, TagEnd::Heading(_) | TagEnd::BlockQuote(_)) {
            self.styles.pop();
        }
        if matches!(tag, TagEnd::BlockQuote(_)) {
            self.margins.pop();
        }
        self.gap = true;
    }

    fn text(&mut self, text: &str, style: Style) {
        let style = self.style().patch(style);
        let mut rest = text;
        while let Some((before, (number, after))) =
            rest.split_once(MARKS[0]).and_then(|(a, b)| Some((a, b.split_once(MARKS[1])?)))
        {
            self.inline.push(&super::safe(before), style);
            if let Some(formula) =
                number.parse().ok().and_then(|index: usize| self.formulas.get(index))
            {
                let text = if formula.display {
                    format!("  {}", formula.text.replace('\n', "\n  "))
                } else {
                    formula.text.clone()
                };
                self.inline.push(&text, style.patch(self.theme.math));
            }
            rest = after;
        }
        // The parser has just decoded entities, and `&#27;` is an escape.
        self.inline.push(&super::safe(rest), style);
    }

    /// The innermost margins that leave the text at least half the width.
    fn shown_margins(&self) -> (usize, usize) {
        let (mut count, mut used) = (0, 0);
        for width in self.margins.iter().rev().map(|margin| cells(&margin.rest.content)) {
            if used + width > self.width / 2 {
                break;
            }
            (count, used) = (count + 1, used + width);
        }
        (count, used)
    }

    fn room(&self) -> usize {
        self.width - self.shown_margins().1
    }

    fn flush(&mut self) {
        let inline = mem::take(&mut self.inline);
        if !inline.text().is_empty() {
            let mut rows = inline.wrap(self.room());
            rows.pop_if(|_| inline.text().ends_with('\n'));
            self.add(rows);
        }
    }

    fn add(&mut self, rows: Vec<Line<'static>>) {
        let hidden = self.margins.len() - self.shown_margins().0;
        let margins = &mut self.margins[hidden..];
        if mem::take(&mut self.gap) {
            self.rows.push(margins.iter().map(|margin| margin.rest.clone()).collect());
        }
        for mut row in rows {
            let prefix = margins
                .iter_mut()
                .map(|margin| margin.first.take().unwrap_or_else(|| margin.rest.clone()));
            row.spans.splice(..0, prefix);
            self.rows.push(row);
        }
    }
}
