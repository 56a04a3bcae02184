//! A parsed template.

use std::collections::BTreeMap;

use crate::value::Value;

pub struct Document<'a> {
    pub body: Vec<Node<'a>>,
    /// The templates of `define` and `block`.
    pub named: BTreeMap<String, Vec<Node<'a>>>,
}

pub struct Node<'a> {
    pub line: usize,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    Text(&'a str),
    Action(Pipeline<'a>),
    /// An `if` or a `with`, and its `else if` or `else with` arms. The first true one runs.
    Choice {
        sets_dot: bool,
        arms: Vec<Arm<'a>>,
        otherwise: Vec<Node<'a>>,
    },
    Range {
        arm: Arm<'a>,
        otherwise: Vec<Node<'a>>,
    },
    Template {
        name: String,
        dot: Option<Pipeline<'a>>,
    },
    Break,
    Continue,
}

pub struct Arm<'a> {
    pub subject: Pipeline<'a>,
    pub body: Vec<Node<'a>>,
}

pub struct Pipeline<'a> {
    /// What stands before `:=` or `=`.
    pub variables: Vec<&'a str>,
    pub declares: bool,
    /// Each one's result is the last argument of the next.
    pub commands: Vec<Command<'a>>,
}

pub struct Command<'a> {
    pub line: usize,
    pub head: Operand<'a>,
    pub arguments: Vec<Operand<'a>>,
}

pub struct Operand<'a> {
    pub term: Term<'a>,
    pub fields: Vec<&'a str>,
}

pub enum Term<'a> {
    Dot,
    Literal(Value),
    Variable(&'a str),
    Function(&'a str),
    Group(Pipeline<'a>),
}
