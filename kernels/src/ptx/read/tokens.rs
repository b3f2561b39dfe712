//! Names, directives, numbers, strings and single punctuation marks, without the comments.

use crate::{Error, Result};

/// How much of a statement an error quotes.
const QUOTED_CHARACTERS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(u64),
    /// These two are given by their bits, or the second in decimal.
    Single(u32),
    Double(u64),
}

/// A place in a text. At the end, each token is empty.
#[derive(Clone)]
pub(super) struct Tokens<'a> {
    text: &'a str,
    /// Where the next token begins and ends.
    start: usize,
    end: usize,
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

pub(super) fn is_name(token: &str) -> bool {
    token.bytes().next().is_some_and(|first| in_name(first) && !first.is_ascii_digit())
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str, at: usize) -> Self {
        let mut tokens = Self { text, start: at, end: at };
        tokens.next();
        tokens
    }

    pub(super) fn position(&self) -> u32 {
        self.start as u32
    }

    pub(super) fn peek(&self) -> &'a str {
        &self.text[self.start..self.end]
    }

    pub(super) fn next(&mut self) -> &'a str {
        let token = self.peek();
        let mut rest = self.text[self.end..].trim_ascii_start();
        while let Some((comment, close)) = [("//", "\n"), ("/*", "*/")]
            .into_iter()
            .find_map(|(open, close)| Some((rest.strip_prefix(open)?, close)))
        {
            rest = comment.split_once(close).unwrap_or_default().1.trim_ascii_start();
        }
        self.start = self.text.len() - rest.len();
        self.end = self.start + token_length(rest);
        token
    }

    pub(super) fn take(&mut self, token: &str) -> bool {
        self.peek() == token && !self.next().is_empty()
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        match self.peek() {
            "" => bail!("the text ends where {wanted} should come"),
            found => bail!("{wanted} should come, not `{}`", shortened(found)),
        }
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        if is_name(self.peek()) { Ok(self.next()) } else { self.unexpected("a name") }
    }

    pub(super) fn number(&mut self) -> Result<Number> {
        let negative = self.take("-");
        let Some(number) = number(self.peek()) else { return self.unexpected("a number") };
        self.next();
        Ok(match number {
            _ if !negative => number,
            Number::Integer(value) => Number::Integer(value.wrapping_neg()),
            Number::Single(bits) => Number::Single(bits ^ 1 << 31),
            Number::Double(bits) => Number::Double(bits ^ 1 << 63),
        })
    }

    pub(super) fn integer(&mut self) -> Result<u64> {
        let Number::Integer(value) = self.number()? else { bail!("a number must be whole there") };
        Ok(value)
    }

    /// Reads items that commas part, and then `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() && !self.take(",") {
                return self.unexpected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Passes the rest of a directive that has no semicolon.
    pub(super) fn skip_line(&mut self) {
        let rest = &self.text[self.start..];
        *self = Self::new(self.text, self.start + rest.find('\n').unwrap_or(rest.len()));
    }
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let run = |goes_on: &dyn Fn(usize) -> bool| (1..bytes.len()).find(|&at| !goes_on(at));
    let length = match bytes.first() {
        None => Some(0),
        Some(b'"') => text[1..].find('"').map(|at| at + 2),
        // Such as `.L1::evict_last`.
        Some(b'.') => run(&|at| {
            in_name(bytes[at])
                || bytes[at..].starts_with(b"::")
                || bytes[at - 1..].starts_with(b"::")
        }),
        Some(b'0'..=b'9') => {
            let is_decimal = !bytes.get(1).is_some_and(|b| b"xXfFdDbB".contains(b));
            let in_exponent =
                |at: usize| is_decimal && matches!(bytes[at - 1..=at], [b'e' | b'E', b'+' | b'-']);
            run(&|at| in_name(bytes[at]) || bytes[at] == b'.' || in_exponent(at))
        }
        Some(&first) if in_name(first) => run(&|at| in_name(bytes[at])),
        Some(_) => text.chars().next().map(char::len_utf8),
    };
    length.unwrap_or(text.len())
}

fn number(token: &str) -> Option<Number> {
    let digits = token.trim_end_matches('U');
    let integer = |digits, radix| u64::from_str_radix(digits, radix).ok();
    Some(match digits.as_bytes() {
        [b'0', b'f' | b'F', ..] if digits.len() == 10 => {
            Number::Single(integer(&digits[2..], 16)? as u32)
        }
        [b'0', b'd' | b'D', ..] if digits.len() == 18 => Number::Double(integer(&digits[2..], 16)?),
        [b'0', b'x' | b'X', ..] => Number::Integer(integer(&digits[2..], 16)?),
        [b'0', b'b' | b'B', ..] => Number::Integer(integer(&digits[2..], 2)?),
        [b'0'..=b'9', ..] if digits.contains(['.', 'e', 'E']) => {
            Number::Double(digits.parse::<f64>().ok()?.to_bits())
        }
        [b'0', ..] => Number::Integer(integer(digits, 8)?),
        [b'1'..=b'9', ..] => Number::Integer(integer(digits, 10)?),
        _ => return None,
    })
}

pub(super) fn shortened(text: &str) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let start: String = text.chars().take(QUOTED_CHARACTERS).map(printable).collect();
    start.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Names the line of the statement that begins at `at`, and quotes it.
pub(in crate::ptx) fn describe_place(text: &str, at: u32) -> String {
    let (before, statement) = text.split_at_checked(at as usize).unwrap_or_default();
    let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
    let statement = statement.split([';', '\n']).next().unwrap_or_default();
    format!("line {line} of the PTX, `{}`", shortened(statement))
}

pub(in crate::ptx) fn locate(error: Error, text: &str, at: u32) -> Error {
    error.after(format_args!("{}:", describe_place(text, at)))
}
