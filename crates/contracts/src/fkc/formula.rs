//! Arithmetic over the sizes of a call.

use std::fmt;
use std::str::FromStr;

use super::vocabulary::as_text;

const MAX_LEN: usize = 1024;
const MAX_DEPTH: usize = 32;

/// Numbers, names, `+ - * / %`, parentheses, `name[index]` and calls, evaluated in `f64`.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    text: String,
    /// In postfix order, so that evaluating needs no recursion.
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Number(f64),
    Name(String),
    Index(String),
    Call(String, usize),
    Negate,
    Operator(char),
}

impl Formula {
    /// The value, given that of each name, and of each name with an index.
    pub fn evaluate(&self, lookup: &dyn Fn(&str, Option<isize>) -> Option<f64>) -> Result<f64, String> {
        let mut stack = Vec::new();
        for step in &self.steps {
            let count = match step {
                Step::Number(_) | Step::Name(_) => 0,
                Step::Index(_) | Step::Negate => 1,
                Step::Operator(_) => 2,
                Step::Call(_, count) => *count,
            };
            let rest = stack.len() - count;
            let value = match (step, &stack[rest..]) {
                (Step::Number(number), _) => *number,
                (Step::Name(name), _) => {
                    lookup(name, None).ok_or_else(|| format!("`{name}` is not defined"))?
                }
                (Step::Index(name), &[index]) => lookup(name, Some(index as isize))
                    .filter(|_| f64::fract(index) == 0.0)
                    .ok_or_else(|| format!("`{name}[{index}]` is not defined"))?,
                (Step::Negate, &[a]) => -a,
                (Step::Operator('+'), &[a, b]) => a + b,
                (Step::Operator('-'), &[a, b]) => a - b,
                (Step::Operator('*'), &[a, b]) => a * b,
                (Step::Operator(_), &[_, 0.0]) => return Err("it divides by zero".into()),
                (Step::Operator('/'), &[a, b]) => a / b,
                (Step::Operator(_), &[a, b]) => a % b,
                (Step::Call(name, _), arguments) => call(name, arguments)?,
                _ => unreachable!("each step gets as many values as it takes"),
            };
            if !value.is_finite() {
                return Err("its value is not finite".into());
            }
            stack.truncate(rest);
            stack.push(value);
        }
        Ok(stack[0])
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match step {
            Step::Name(name) | Step::Index(name) => Some(&name[..]),
            _ => None,
        })
    }

    /// Reads a formula from the start of `text`, and returns what follows it.
    pub(super) fn prefix(text: &str) -> Result<(Self, &str), String> {
        if text.len() > MAX_LEN {
            return Err(format!("a formula may have {MAX_LEN} bytes, not {}", text.len()));
        }
        let mut parser = Parser { rest: text, steps: Vec::new() };
        parser.sum(0)?;
        let Parser { rest, steps } = parser;
        Ok((Self { text: text[..text.len() - rest.len()].trim().into(), steps }, rest))
    }
}

fn call(name: &str, arguments: &[f64]) -> Result<f64, String> {
    Ok(match (name, arguments) {
        ("min", &[a, b]) => a.min(b),
        ("max", &[a, b]) => a.max(b),
        ("ceil", &[a]) => a.ceil(),
        ("floor", &[a]) => a.floor(),
        ("sqrt", &[a]) => a.sqrt(),
        ("log2", &[a]) => a.log2(),
        _ => return Err(format!("there is no function `{name}` of {} values", arguments.len())),
    })
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    fn take(&mut self, symbols: &str) -> Option<char> {
        self.rest = self.rest.trim_start();
        let symbol = self.rest.chars().next().filter(|&next| symbols.contains(next))?;
        self.rest = &self.rest[1..];
        Some(symbol)
    }

    fn expect(&mut self, symbol: &str) -> Result<(), String> {
        self.take(symbol).map(drop).ok_or_else(|| format!("expected `{symbol}` at {:?}", self.rest))
    }

    fn sum(&mut self, depth: usize) -> Result<(), String> {
        self.chain("+-", |parser| parser.chain("*/%", |parser| parser.term(depth)))
    }

    fn chain(&mut self, symbols: &str, part: impl Fn(&mut Self) -> Result<(), String>) -> Result<(), String> {
        part(self)?;
        while let Some(symbol) = self.take(symbols) {
            part(self)?;
            self.steps.push(Step::Operator(symbol));
        }
        Ok(())
    }

    fn term(&mut self, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("a formula may nest {MAX_DEPTH} deep"));
        }
        let step = match self.take("-(") {
            Some('-') => self.term(depth + 1).map(|()| Step::Negate)?,
            Some(_) => return self.sum(depth + 1).and_then(|()| self.expect(")")),
            None => self.operand(depth)?,
        };
        self.steps.push(step);
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<Step, String> {
        let word = self.word();
        if !word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
            let unexpected = |_| format!("expected a number or a name at \"{word}{}\"", self.rest);
            return word.parse().map(Step::Number).map_err(unexpected);
        }
        match self.take("[(") {
            Some('[') => {
                self.sum(depth + 1).and_then(|()| self.expect("]")).map(|()| Step::Index(word.into()))
            }
            Some(_) => {
                let mut count = 0;
                while count == 0 || self.take(",").is_some() {
                    self.sum(depth + 1)?;
                    count += 1;
                }
                self.expect(")").map(|()| Step::Call(word.into(), count))
            }
            None => Ok(Step::Name(word.into())),
        }
    }

    fn word(&mut self) -> &'a str {
        let word;
        (word, self.rest) = split_name(self.rest);
        word
    }
}

/// The letters, digits, dots and underscores that `text` starts with, and the rest.
pub(super) fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|next: char| !next.is_ascii_alphanumeric() && !"_.".contains(next)).unwrap_or(text.len()),
    )
}

impl FromStr for Formula {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Self::prefix(text)? {
            (formula, "") => Ok(formula),
            (_, rest) => Err(format!("expected an operator at {rest:?}")),
        }
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

as_text!(Formula);
