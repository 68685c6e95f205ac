//! A filter as it was written, before any name or type is known.

use std::cmp::Ordering;
use std::fmt::{self, Display};

/// Something that is true, false or null for each row.
#[derive(Debug, Clone)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// Turns null into false.
    IsTrue(Box<Condition>),
    IsNull(Term),
    Compare(Term, Comparison, Term),
    In(Term, Vec<Literal>),
    Like {
        text: Term,
        pattern: String,
        ignore_case: bool,
    },
}

/// Something that has a value for each row.
#[derive(Debug, Clone)]
pub enum Term {
    /// A column, then the fields within it.
    Column(Vec<String>),
    Literal(Literal),
    Arithmetic(Box<Term>, Operator, Box<Term>),
}

#[derive(Debug, Clone)]
pub enum Literal {
    Null,
    Boolean(bool),
    /// Kept as text, so that nothing is rounded.
    Number(String),
    Text(String),
    /// The text after `DATE` or `TIMESTAMP`.
    Time(String),
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Condition {
    pub fn not_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }
}

impl Comparison {
    /// The comparison that is true where this one is false.
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    /// The same comparison with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    /// Whether it holds when the left side has this order against the right.
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(path) => write!(f, "column {:?}", path.join(".")),
            Self::Literal(literal) => literal.fmt(f),
            Self::Arithmetic(..) => f.write_str("a calculation"),
        }
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => value.fmt(f),
            Self::Number(number) => write!(f, "the number {number:.80}"),
            Self::Text(text) => write!(f, "the text {:?}", format!("{text:.80}")),
            Self::Time(time) => write!(f, "the time {time:?}"),
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
        }
    }
}
