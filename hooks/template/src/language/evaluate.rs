//! Walks the tree and writes the result.

use std::mem;

use super::tree::{Arm, Command, Document, Kind, Node, Operand, Pipeline, Term};
use super::{Error, Options};
use crate::functions::{self, Function, format};
use crate::value::{self, Value};

const MAX_OUTPUT_BYTES: usize = 8 << 20;
/// Of blocks and template calls together. It keeps a recursive template within the stack.
const MAX_DEPTH: usize = 200;

type Result<T = Value> = std::result::Result<T, Error>;

pub fn run(document: &Document, options: &Options) -> Result<Vec<u8>> {
    let variables = vec![("$", Value::Nil)];
    let mut evaluator =
        Evaluator { document, options, variables, output: Vec::new(), line: 1, depth: 0 };
    evaluator.nodes(&document.body, &Value::Nil)?;
    Ok(evaluator.output)
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Evaluator<'a> {
    document: &'a Document<'a>,
    options: &'a Options<'a>,
    /// The innermost is last.
    variables: Vec<(&'a str, Value)>,
    output: Vec<u8>,
    line: usize,
    depth: usize,
}

impl<'a> Evaluator<'a> {
    fn nodes(&mut self, nodes: &'a [Node], dot: &Value) -> Result<Flow> {
        self.scoped(|this| {
            for node in nodes {
                this.line = node.line;
                let flow = this.node(&node.kind, dot)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    /// Variables that `run` declares end with it.
    fn scoped<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.variables.len();
        let result = self.deeper(run);
        self.variables.truncate(outer);
        result
    }

    fn deeper<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(format!("blocks and templates nest more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    fn node(&mut self, kind: &'a Kind, dot: &Value) -> Result<Flow> {
        match kind {
            Kind::Text(text) => self.write(text.as_bytes())?,
            Kind::Action(pipeline) => match self.pipeline(pipeline, dot)? {
                _ if !pipeline.variables.is_empty() => {}
                value => self.write(&format::shown(&[value]))?,
            },
            Kind::Choice { sets_dot, arms, otherwise } => {
                return self.scoped(|this| {
                    for arm in arms {
                        let subject = this.pipeline(&arm.subject, dot)?;
                        if subject.is_true() {
                            return this.nodes(&arm.body, if *sets_dot { &subject } else { dot });
                        }
                    }
                    this.nodes(otherwise, dot)
                });
            }
            Kind::Range { arm, otherwise } => {
                return self.scoped(|this| this.range(arm, otherwise, dot));
            }
            Kind::Template { name, dot: argument } => {
                let argument = argument.as_ref().map(|pipeline| self.pipeline(pipeline, dot));
                self.template(name, argument.transpose()?.unwrap_or(Value::Nil))?;
            }
            Kind::Break => return Ok(Flow::Break),
            Kind::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn range(&mut self, arm: &'a Arm, otherwise: &'a [Node], dot: &Value) -> Result<Flow> {
        let subject = self.pipeline(&arm.subject, dot)?;
        let rounds: Box<dyn Iterator<Item = (Value, Value)>> = match &subject {
            Value::Nil => Box::new(std::iter::empty()),
            Value::Int(count) => Box::new((0..*count).map(|n| (Value::Int(n), Value::Int(n)))),
            Value::List(items) => Box::new((0..).map(Value::Int).zip(items.iter().cloned())),
            Value::Map(map) => {
                Box::new(map.entries.iter().map(|(k, v)| (Value::string(k), v.clone())))
            }
            other => return Err(self.error(format!("cannot range over a {}", other.kind()))),
        };
        let mut rounds = rounds.peekable();
        if rounds.peek().is_none() {
            return self.nodes(otherwise, dot);
        }
        for (key, item) in rounds {
            for (name, value) in arm.subject.variables.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = value;
            }
            if self.nodes(&arm.body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(Flow::Next)
    }

    /// A named template sees its argument, and none of its caller's variables.
    fn template(&mut self, name: &str, dot: Value) -> Result<()> {
        let body = self.document.named.get(name);
        let body =
            body.ok_or_else(|| self.error(format!("the template {name:?} is not defined")))?;
        let outer = mem::replace(&mut self.variables, vec![("$", dot.clone())]);
        self.nodes(body, &dot)?;
        self.variables = outer;
        Ok(())
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Value) -> Result {
        let mut piped = None;
        for Command { line, head, arguments } in &pipeline.commands {
            self.line = *line;
            piped = Some(self.operand(head, arguments, piped, dot)?);
        }
        let value = piped.unwrap_or(Value::Nil);
        for name in &pipeline.variables {
            if pipeline.declares {
                self.variables.push((name, value.clone()));
            } else {
                *self.variable(name)? = value.clone();
            }
        }
        Ok(value)
    }

    fn operand(
        &mut self,
        operand: &'a Operand,
        arguments: &'a [Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result {
        let mut value = match &operand.term {
            Term::Dot => dot.clone(),
            Term::Literal(value) => value.clone(),
            Term::Variable(name) => self.variable(name)?.clone(),
            Term::Function(name) => self.call(name, arguments, piped, dot)?,
            Term::Group(pipeline) => self.deeper(|this| this.pipeline(pipeline, dot))?,
        };
        // As in Go, having no data at all is forgiven, and a gap part way along a chain is not.
        if value == Value::Nil && !self.options.strict {
            return Ok(value);
        }
        for name in &operand.fields {
            value = field(&value, name, self.options.strict).map_err(|cause| self.error(cause))?;
        }
        Ok(value)
    }

    fn call(
        &mut self,
        name: &str,
        operands: &'a [Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result {
        let line = self.line;
        let error = |cause: String| Error::at(line, format!("{name}: {cause}"));
        let (arity, function) =
            functions::find(name).ok_or_else(|| error("no such function".into()))?;
        arity.check(operands.len() + usize::from(piped.is_some())).map_err(error)?;

        let mut arguments = Vec::new();
        for operand in operands {
            let value = self.operand(operand, &[], None, dot)?;
            if matches!(function, Function::StopsAt(truth) if truth == value.is_true()) {
                return Ok(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);

        match function {
            // A cause may quote an argument, in a form that redaction would not know.
            Function::Pure(function) => {
                function(&arguments).map_err(|cause| match self.options.world.has_given_secret() {
                    true => error("it cannot use its arguments, which may be secret".into()),
                    false => error(cause),
                })
            }
            Function::Source => self.options.world.read(name, &arguments).map_err(error),
            Function::Env(function) => {
                let name = arguments[0].text().map_err(error)?;
                function(self.options.world.env(name).map_err(error)?, &arguments).map_err(error)
            }
            Function::StopsAt(_) => Ok(arguments.pop().unwrap_or(Value::Nil)),
            Function::ExecuteTemplate => {
                let start = self.output.len();
                let dot = arguments.get(1).cloned().unwrap_or(Value::Nil);
                self.template(arguments[0].text().map_err(error)?, dot)?;
                Ok(Value::string(self.output.split_off(start)))
            }
            Function::NotSupported => Err(error("this function is not supported".into())),
        }
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value> {
        let line = self.line;
        let found = self.variables.iter_mut().rev().find(|(other, _)| *other == name);
        found
            .map(|(_, value)| value)
            .ok_or_else(|| Error::at(line, format!("{name} is not declared")))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.output.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(self.error(format!("the result is longer than {MAX_OUTPUT_BYTES} bytes")));
        }
        self.output.extend(bytes);
        Ok(())
    }

    fn error(&self, cause: String) -> Error {
        Error::at(self.line, cause)
    }
}

fn field(value: &Value, name: &str, strict: bool) -> value::Result {
    // An item of a variable is its text here, and in Nomad has that as a field.
    if let (Value::String(_), "Value") = (value, name) {
        return Ok(value.clone());
    }
    let Value::Map(map) = value else {
        return value.unexpected(&format!("a map with the key {name:?}"));
    };
    match map.methods.get(name).or(map.entries.get(name)) {
        Some(value) => Ok(value.clone()),
        None if strict => Err(format!("the map has no key {name:?}")),
        None => Ok(map.zero.clone()),
    }
}
