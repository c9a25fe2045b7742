//! Markdown, LaTeX and code as rows.

use mica::config::Config;
use mica::render::{Markdown, Printer, Theme, code_blocks, row_cells, safe};
use proptest::prelude::*;
use ratatui::text::Line;

use super::transcripts;

fn config() -> Config {
    Config::defaults().with("colors=true".parse().unwrap()).unwrap()
}

fn theme() -> &'static Theme {
    static THEME: std::sync::LazyLock<Theme> =
        std::sync::LazyLock::new(|| Theme::load(&config()).unwrap());
    &THEME
}

fn rows(text: &str, width: usize) -> Vec<Line<'static>> {
    let mut markdown = Markdown::patient();
    markdown.update(text, width, theme());
    markdown.rows().to_vec()
}

fn shown(text: &str, width: usize) -> String {
    rows(text, width)
        .iter()
        .map(|row| row.to_string().trim_end().to_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

fn streamed(text: &str, step: usize, width: usize) -> Vec<Line<'static>> {
    let mut markdown = Markdown::patient();
    for end in text.char_indices().map(|(at, _)| at).step_by(step).chain([text.len()]) {
        markdown.update(&text[..end], width, theme());
    }
    markdown.rows().to_vec()
}

const SAMPLER: &str = "# Title\n\nSome *light*, **heavy** and `coded` words, a [link](https://example.org) and ~~a slip~~.\n\
    A second line.\n\n1. First\n   - nested, and long enough that it must wrap under its own text\n     - deeper\n2. Second\n\n   \
    ```python\n   def f(x):\n       return x  # a comment that is too long for one row\n   ```\n\n> Quoted\n>\n> - [x] done\n\n---\n\n\
    | Name | 名前 | Size |\n|:--|:-:|--:|\n| Fuji 🗻 | 富士山 | 3,776 |\n| Etna | エトナ | 3 |\n\n[1]: a source\n";

#[test]
fn markdown_is_set_to_the_width() {
    insta::assert_snapshot!(shown(SAMPLER, 44));
}

#[test]
fn a_table_wraps_its_cells_and_then_becomes_records() {
    let table =
        "| Protocol | Use |\n|---|---|\n| TCP | ordered and reliable streams |\n| UDP | games |";
    insta::assert_snapshot!(format!("{}\n\n{}", shown(table, 30), shown(table, 16)));
}

#[test]
fn a_change_of_style_does_not_split_a_joined_emoji() {
    let rows = rows("\\frac{}👩\u{200d}🚀| a | b |\n", 6);
    assert!(rows[0].spans.iter().any(|span| span.content.contains("👩\u{200d}🚀")), "{rows:?}");
    assert!(rows.iter().all(|row| row_cells(row) <= 6), "{rows:?}");
}

#[test]
fn formulas_become_unicode() {
    for (source, wanted) in [
        (r"\(17 \times 23\)", "17 × 23"),
        (r"\(\sqrt{x} + \sqrt[3]{a+b}\)", "√x + ³√(a+b)"),
        (r"\(\frac{a}{b}\), $\frac{1}{2}x$, \(2\frac13\)", "a/b, (1/2)x, 2 1/3"),
        (r"\(x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}\)", "x = (-b ± √(b² - 4ac))/(2a)"),
        (r"\(\frac{\sum_{i=1}^{n} x_i}{n}\)", "(∑ᵢ₌₁ⁿ xᵢ)/n"),
        (r"\(e^{i\pi} = -1\), \(90^\circ\), \(a_{b+c}\)", "e^(iπ) = -1, 90°, a_(b+c)"),
        (r"\( \boxed{4 \text{ hours and } 25\%} \)", "4 hours and 25%"),
        (r"\(\left( \sin\theta \right) \in \mathbb{R}\)", "( sin θ ) ∈ ℝ"),
        (r"$\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}$", "[1  2; 3  4]"),
        ("$$\n\\begin{aligned} a &= b \\\\\n- c &= d \\end{aligned}\n$$", "  a = b\n  - c = d"),
        (r"**\(a_1 * b_2 * c\)** and a bare \boxed{7} \times 2", "a₁ * b₂ * c and a bare 7 × 2"),
        (r"| \(a|b\) |", "| a|b |"),
        (r"still arriving: \(x \le \frac{1}{", "still arriving: x ≤ 1/"),
    ] {
        assert_eq!(shown(source, 80), wanted);
    }
}

#[test]
fn what_only_looks_like_a_formula_is_left_alone() {
    for text in [
        "It costs $5 or $10, not $5-$10.",
        "Use $HOME/$USER or ${A}${B}.",
        r"Open C:\to\pi now.",
        "x[1]: y",
    ] {
        assert_eq!(shown(text, 80), text);
    }
    assert_eq!(shown(r"`\(a\)` and \[1\]", 80), r"\(a\) and [1]");
    assert_eq!(shown("```\n\\frac{a}{b} $x$\n```", 80), "  \\frac{a}{b} $x$");
}

#[test]
fn granite_shows_no_latex_and_streams_to_the_same_rows() {
    for (name, reply) in transcripts() {
        for text in [reply.reasoning, reply.content] {
            let prose = code_blocks(&text).iter().all(|block| !block.source.contains('\\'))
                && !text.contains("`\\");
            assert!(!prose || !shown(&text, 60).contains('\\'), "{name}: {}", shown(&text, 60));
            assert_eq!(streamed(&text, 23, 60), rows(&text, 60), "{name}");
        }
    }
}

#[test]
fn a_settled_prefix_is_not_set_again() {
    let mut markdown = Markdown::patient();
    markdown.update(&"A paragraph.\n\n".repeat(100), 40, theme());
    assert_eq!((markdown.settled_rows(), markdown.rows().len()), (197, 199));
}

#[test]
fn code_is_coloured_now_or_soon_after() {
    let text = "```rust\nfn main() { \"hi\" } // end\n```";
    let colour = |word: &str| {
        rows(text, 40)[1].spans.iter().find(|span| span.content.contains(word)).unwrap().style.fg
    };
    assert_eq!(
        [colour("fn"), colour("main"), colour("hi")],
        [theme().keyword.fg, theme().function.fg, theme().string.fg]
    );

    let mut markdown = Markdown::default();
    markdown.update(text, 40, theme());
    while markdown.is_pending() {
        std::thread::sleep(std::time::Duration::from_millis(5));
        markdown.update(text, 40, theme());
    }
    assert_eq!(markdown.rows(), rows(text, 40));
}

#[test]
fn controls_are_shown_however_they_are_written() {
    assert_eq!(safe("a\x1b[2J\u{9b}\u{202e}\r\n\tb"), "a␛[2J<U+009B><U+202E>␍\n\tb");
    assert_eq!(shown("&#27;[2J &#x202e; &#1;0&#2;", 80), "␛[2J <U+202E> ␁0␂");
}

#[test]
fn the_printer_leaves_the_final_rows_on_the_screen() {
    let mut bytes = Vec::new();
    let mut printer = Printer::new(&mut bytes, &config(), || (44, 24)).unwrap();
    SAMPLER.chars().for_each(|c| printer.push(&c.to_string()).unwrap());
    printer.finish().unwrap();
    let mut terminal = vt100::Parser::new(60.try_into().unwrap(), 44.try_into().unwrap(), 0);
    terminal.process(&bytes);
    let screen: Vec<_> =
        terminal.screen().rows(0, 44).map(|row| row.trim_end().to_owned()).collect();
    assert_eq!(screen.join("\n").trim_end(), shown(SAMPLER, 44));
}

fn awkward_markdown() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        "\n",
        "\n\n",
        "\n\n",
        "\r\n",
        " ",
        "    ",
        "\t",
        "word ",
        "水火",
        "👩‍🚀",
        "é",
        "# ",
        "- ",
        "1. ",
        "2",
        "> ",
        "```",
        "~~~",
        "`",
        "**",
        "_",
        "|",
        "| a | b |\n",
        "|---|---|\n",
        "---",
        "===",
        "\\(",
        "\\)",
        "\\[",
        "\\]",
        "$",
        "$$",
        "\\frac{",
        "}",
        "^",
        "\\",
        "[a]",
        ": x",
        "(u)",
        "<div>",
        "<!--",
        "-->",
        "&#27;",
        "\x1b",
        "\u{202e}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..40)
        .prop_map(|pieces| pieces.concat())
}

/// LaTeX's words in any order.
fn awkward_latex() -> impl Strategy<Value = String> {
    let words = r"7 x x 水 { { } } ^ _ & ~ [ ] ( ) + \ \\ \frac \sqrt \sqrt[ \text{ \hat \vec \not
        \binom \boxed \pmod \mathbb \left \right \sin \times \alpha \quad \begin{pmatrix}
        \begin{cases} \end{cases} \begin \end \color \unknown";
    let words: Vec<_> = words.split_whitespace().chain([" "]).collect();
    prop::collection::vec(prop::sample::select(words), 0..60).prop_map(|words| words.concat())
}

/// A formula whose every group is closed, around digits that must all be shown, in their order.
fn nested_latex() -> impl Strategy<Value = String> {
    "[1-9]".prop_recursive(6, 48, 2, |inner| {
        let forms = r"\frac{A}{B} \sqrt{A}+B \hat{A}B \text{A}B \binom{A}{B} \left(A\right)B
            \boxed{A}\times{B} \sin{A}{B} \begin{pmatrix}A&B\end{pmatrix}";
        let forms = prop::sample::select(forms.split_whitespace().collect::<Vec<_>>());
        (forms, inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

#[test]
fn text_made_to_multiply_gives_rows_in_step_with_its_size() {
    let heading = format!("|{}|b|c|d|e|f|\n{}|\n", "a".repeat(20_000), "|-".repeat(6));
    for text in [
        format!(r"\({}x\)", r"\hat".repeat(5_000)),
        format!(r"\({}\)", r"\frac{\sqrt{".repeat(5_000)),
        "> - ".repeat(5_000) + "deep",
        "*a _b ".repeat(5_000) + &"b_ a* ".repeat(5_000),
        heading + &"|1|\n".repeat(2_000),
    ] {
        let size: usize = rows(&text, 40).iter().map(|row| row.to_string().len()).sum();
        assert!(0 < size && size < 20 * text.len(), "{size} from {}", &text[..40]);
    }
}

#[test]
fn a_huge_block_that_is_followed_token_by_token_ends_up_whole() {
    let text = format!("```\n{}```", "a line of code\n".repeat(2_000));
    let mut markdown = Markdown::default();
    (0..=text.len()).step_by(7).for_each(|end| markdown.follow(&text[..end], 40, theme()));
    markdown.follow(&text, 40, theme());
    while markdown.is_pending() {
        std::thread::sleep(std::time::Duration::from_millis(5));
        markdown.follow(&text, 40, theme());
    }
    assert!(markdown.rows() == rows(&text, 40));

    let mut bytes = Vec::new();
    let mut printer = Printer::new(&mut bytes, &config(), || (40, 24)).unwrap();
    text.split_inclusive(' ').chain(["\nThe end."]).for_each(|word| printer.push(word).unwrap());
    printer.finish().unwrap();
    assert!(bytes.ends_with(b"The end.\r\n"));
}

proptest! {
    #![proptest_config(crate::support::seeded(512))]

    #[test]
    fn any_text_streams_to_the_same_safe_rows_within_the_width(text in awkward_markdown(), step in 1..6usize, width in 1..50usize) {
        crate::support::properties::streams_to_the_same_safe_rows_within_the_width(&text, step, width);
    }

    #[test]
    fn any_formula_streams_to_the_same_rows_within_the_width(latex in awkward_latex(), step in 1..6usize) {
        for text in [format!(r"\({latex}\)"), format!("$$\n{latex}\n$$"), latex] {
            let whole = rows(&text, 30);
            prop_assert_eq!(&streamed(&text, step, 30), &whole);
            prop_assert!(whole.iter().all(|row| row_cells(row) <= 30));
        }
    }

    #[test]
    fn a_sound_formula_keeps_every_digit_and_shows_no_markup(latex in nested_latex()) {
        let text = shown(&format!(r"\({latex}\)"), 2000);
        let digits = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
        prop_assert_eq!(digits(&text), digits(&latex));
        prop_assert!(!text.contains(['\\', '{', '}']), "{text}");
    }
}
