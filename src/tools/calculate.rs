//! Arithmetic, exact for whole numbers of up to 38 digits.

use std::f64::consts;

use anyhow::{Context, Result, bail, ensure};

use crate::limits::EXPRESSION_DEPTH;

#[derive(Clone, Copy)]
enum Number {
    Whole(i128),
    Real(f64),
}

use Number::{Real, Whole};

impl Number {
    fn real(self) -> f64 {
        match self {
            Whole(whole) => whole as f64,
            Real(real) => real,
        }
    }
}

pub(super) fn evaluate(expression: &str) -> Result<String> {
    let text = expression.to_lowercase().replace("**", "^").replace("math.", "");
    let text = text.replace('×', "*").replace('÷', "/").replace('−', "-");
    let mut parser = Parser { rest: &text, depth: 0, in_arguments: false };
    let value = parser.expression(0)?;
    ensure!(parser.rest.trim().is_empty(), "unexpected \"{}\"", parser.rest.trim());
    Ok(match value {
        Whole(whole) => whole.to_string(),
        Real(real) => {
            ensure!(real.is_finite(), "the result is too large, or not a real number");
            // Fifteen digits are all true, so 0.1 + 0.2 is 0.3.
            let rounded: f64 = format!("{real:.14e}").parse()?;
            let plain = rounded == 0.0 || (1e-6..1e15).contains(&rounded.abs());
            if plain { (rounded + 0.0).to_string() } else { format!("{rounded:e}") }
        }
    })
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    /// Here a comma separates arguments, and elsewhere thousands.
    in_arguments: bool,
}

impl<'a> Parser<'a> {
    /// Reads as far as the next operator that binds less tightly than `least`.
    fn expression(&mut self, least: u8) -> Result<Number> {
        self.depth += 1;
        ensure!(self.depth <= EXPRESSION_DEPTH, "the expression is nested too deeply");
        let mut left = self.operand()?;
        loop {
            self.rest = self.rest.trim_start();
            let (operator, binding, right_binding) = match self.rest.chars().next() {
                Some(operator @ ('+' | '-')) => (operator, 1, 2),
                Some(operator @ ('*' | '/' | '%')) => (operator, 2, 3),
                Some('^') => ('^', 4, 3),
                _ => break,
            };
            if binding < least {
                break;
            }
            self.rest = &self.rest[1..];
            left = apply(operator, left, self.expression(right_binding)?)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Number> {
        let value = if self.eat("-") {
            return apply('-', Whole(0), self.expression(3)?);
        } else if self.eat("+") {
            return self.expression(3);
        } else if self.eat("(") {
            let inner = self.expression(0)?;
            ensure!(self.eat(")"), "a bracket is not closed");
            inner
        } else if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            self.name()?
        } else {
            self.number()?
        };
        if self.eat("!") {
            return factorial(value);
        }
        // With no operand after it, % is "per cent" and not a remainder.
        let after = self.rest.strip_prefix('%').map(str::trim_start);
        if after.is_some_and(|after| {
            !after.starts_with(|c: char| c.is_alphanumeric() || "(-".contains(c))
        }) {
            self.eat("%");
            return apply('/', value, Whole(100));
        }
        Ok(value)
    }

    fn number(&mut self) -> Result<Number> {
        let digits = |c: char| c.is_ascii_digit() || c == '.';
        let mut text = self.take(digits).to_owned();
        let thousands = |rest: &str| rest.bytes().take_while(u8::is_ascii_digit).count() == 3;
        while !self.in_arguments && self.rest.strip_prefix(',').is_some_and(thousands) {
            self.eat(",");
            text += self.take(digits);
        }
        ensure!(!text.is_empty(), "a number is missing before \"{}\"", self.rest);
        if self.rest.starts_with('e') {
            let start = ["e-", "e+", "e"].into_iter().find(|start| self.eat(start));
            text = format!("{text}{}{}", start.unwrap_or_default(), self.take(digits));
        }
        let number = text.parse().map(Whole).or_else(|_| text.parse().map(Real));
        number.ok().with_context(|| format!("\"{text}\" is not a number"))
    }

    fn name(&mut self) -> Result<Number> {
        let name = self.take(|c| c.is_ascii_alphanumeric());
        let mut arguments = Vec::new();
        if self.eat("(") {
            let outer = std::mem::replace(&mut self.in_arguments, true);
            while arguments.is_empty() || self.eat(",") {
                arguments.push(self.expression(0)?);
            }
            self.in_arguments = outer;
            ensure!(self.eat(")"), "a bracket is not closed");
        }
        call(name, &arguments)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

fn apply(operator: char, left: Number, right: Number) -> Result<Number> {
    ensure!(!"/%".contains(operator) || right.real() != 0.0, "division by zero");
    if let (Whole(a), Whole(b)) = (left, right) {
        let exact = match operator {
            '+' => a.checked_add(b),
            '-' => a.checked_sub(b),
            '*' => a.checked_mul(b),
            '/' => a.checked_div(b).filter(|quotient| quotient * b == a),
            '%' => a.checked_rem_euclid(b),
            _ => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
        };
        if let Some(exact) = exact {
            return Ok(Whole(exact));
        }
    }
    let (a, b) = (left.real(), right.real());
    Ok(Real(match operator {
        '+' => a + b,
        '-' => a - b,
        '*' => a * b,
        '/' => a / b,
        '%' => a.rem_euclid(b),
        _ => a.powf(b),
    }))
}

fn factorial(number: Number) -> Result<Number> {
    let Whole(last @ 0..=170) = number else { bail!("a factorial needs a whole number up to 170") };
    (1..=last).try_fold(Whole(1), |product, factor| apply('*', product, Whole(factor)))
}

fn call(name: &str, arguments: &[Number]) -> Result<Number> {
    let reals: Vec<f64> = arguments.iter().map(|number| number.real()).collect();
    Ok(Real(match (name, &reals[..]) {
        ("factorial", [_]) => return factorial(arguments[0]),
        ("pow", [_, _]) => return apply('^', arguments[0], arguments[1]),
        ("pi", []) => consts::PI,
        ("e", []) => consts::E,
        ("sqrt", [x]) => x.sqrt(),
        ("cbrt", [x]) => x.cbrt(),
        ("abs", [x]) => x.abs(),
        ("floor", [x]) => x.floor(),
        ("ceil", [x]) => x.ceil(),
        ("round", [x]) => x.round(),
        ("round", [x, places]) => (x * 10f64.powf(*places)).round() / 10f64.powf(*places),
        ("exp", [x]) => x.exp(),
        ("ln" | "log", [x]) => x.ln(),
        ("log", [x, base]) => x.log(*base),
        ("log2", [x]) => x.log2(),
        ("log10", [x]) => x.log10(),
        ("sin", [x]) => x.sin(),
        ("cos", [x]) => x.cos(),
        ("tan", [x]) => x.tan(),
        ("asin", [x]) => x.asin(),
        ("acos", [x]) => x.acos(),
        ("atan", [x]) => x.atan(),
        ("min", [first, rest @ ..]) => rest.iter().copied().fold(*first, f64::min),
        ("max", [first, rest @ ..]) => rest.iter().copied().fold(*first, f64::max),
        _ => bail!("\"{name}\" is not a known constant, or function of {} numbers", reals.len()),
    }))
}
