//! What LaTeX's commands and alphabets are in Unicode.

use std::collections::HashMap;
use std::sync::LazyLock;

use unicode_segmentation::UnicodeSegmentation;

/// Pairs of a command and its text.
const ORDINARY: &str = "alpha α beta β gamma γ delta δ epsilon ε varepsilon ε zeta ζ eta η theta θ \
    vartheta ϑ iota ι kappa κ lambda λ mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ upsilon υ phi φ \
    varphi φ chi χ psi ψ omega ω Gamma Γ Delta Δ Theta Θ Lambda Λ Xi Ξ Pi Π Sigma Σ Phi Φ Psi Ψ \
    Omega Ω sum ∑ prod ∏ int ∫ iint ∬ iiint ∭ oint ∮ bigcup ⋃ bigcap ⋂ infty ∞ partial ∂ nabla ∇ \
    forall ∀ exists ∃ neg ¬ lnot ¬ emptyset ∅ varnothing ∅ angle ∠ triangle △ square □ degree ° \
    circ ∘ prime ′ hbar ℏ ell ℓ aleph ℵ Re ℜ Im ℑ top ⊤ bot ⊥ dagger † star ⋆ ast ∗ bullet • \
    ldots … dots … cdots ⋯ vdots ⋮ ddots ⋱ langle ⟨ rangle ⟩ lfloor ⌊ rfloor ⌋ lceil ⌈ rceil ⌉ \
    lbrace { rbrace } vert | lvert | rvert | Vert ‖ lVert ‖ rVert ‖ | ‖ backslash ∖ checkmark ✓ \
    uparrow ↑ downarrow ↓ therefore ∴ because ∵ colon : euro € pounds £";

/// The same, for those that take a space on each side.
const SPACED: &str = "times × cdot · div ÷ pm ± mp ∓ le ≤ leq ≤ leqslant ≤ ge ≥ geq ≥ geqslant ≥ \
    ne ≠ neq ≠ lt < gt > ll ≪ gg ≫ approx ≈ sim ∼ simeq ≃ cong ≅ equiv ≡ propto ∝ in ∈ notin ∉ \
    ni ∋ subset ⊂ subseteq ⊆ supset ⊃ supseteq ⊇ cup ∪ cap ∩ setminus ∖ land ∧ wedge ∧ lor ∨ \
    vee ∨ oplus ⊕ otimes ⊗ odot ⊙ perp ⊥ parallel ∥ mid | nmid ∤ to → rightarrow → \
    longrightarrow ⟶ leftarrow ← gets ← leftrightarrow ↔ Rightarrow ⇒ Longrightarrow ⟹ implies ⇒ \
    Leftarrow ⇐ Leftrightarrow ⇔ iff ⇔ mapsto ↦ rightleftharpoons ⇌ mod mod bmod mod";

pub(super) struct Symbol {
    pub text: &'static str,
    pub spaced: bool,
}

pub(super) fn symbol(name: &str) -> Option<&'static Symbol> {
    static SYMBOLS: LazyLock<HashMap<&str, Symbol>> = LazyLock::new(|| {
        let mut symbols = HashMap::new();
        for (list, spaced) in [(ORDINARY, false), (SPACED, true)] {
            let mut words = list.split_whitespace();
            while let (Some(name), Some(text)) = (words.next(), words.next()) {
                symbols.insert(name, Symbol { text, spaced });
            }
        }
        symbols
    });
    SYMBOLS.get(name)
}

/// The combining mark of an accent command.
pub(super) fn accent(name: &str) -> Option<char> {
    Some(match name {
        "hat" | "widehat" => '\u{302}',
        "tilde" | "widetilde" => '\u{303}',
        "bar" => '\u{304}',
        "overline" => '\u{305}',
        "dot" => '\u{307}',
        "ddot" => '\u{308}',
        "vec" | "overrightarrow" => '\u{20d7}',
        _ => return None,
    })
}

/// `text` with `mark` on each character, but not on its marks: nested accents would double them.
pub(super) fn accented(text: &str, mark: char) -> String {
    text.graphemes(true).flat_map(|character| character.chars().chain([mark])).collect()
}

/// Characters, and the same in another form.
pub(super) struct Alphabet(&'static str, &'static str);

pub(super) const RAISED: Alphabet = Alphabet(
    "0123456789+-=()abcdefghijklmnoprstuvwxyzT∘′*",
    "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀ°′*",
);
pub(super) const LOWERED: Alphabet =
    Alphabet("0123456789+-=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ");
pub(super) const BLACKBOARD: Alphabet = Alphabet("CHNPQRZ", "ℂℍℕℙℚℝℤ");

impl Alphabet {
    /// `text` in this form, if every character of it has one.
    pub fn write(&self, text: &str) -> Option<String> {
        let convert =
            |c| self.0.chars().zip(self.1.chars()).find(|pair| pair.0 == c).map(|pair| pair.1);
        text.chars().filter(|c| *c != ' ').map(convert).collect()
    }
}
