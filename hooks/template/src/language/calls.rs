//! Finds the calls in a template without running it.

use super::tree::{Document, Kind, Node, Operand, Pipeline, Term};

pub struct Call<'a> {
    pub line: usize,
    pub function: &'a str,
    /// How many it gets, one that is piped in too.
    pub arguments: usize,
    /// Its first argument, if that is written as a string.
    pub first: Option<String>,
}

pub fn of<'a>(document: &Document<'a>) -> Vec<Call<'a>> {
    let mut found = Vec::new();
    document.named.values().chain([&document.body]).for_each(|body| in_nodes(body, &mut found));
    found
}

fn in_nodes<'a>(nodes: &[Node<'a>], found: &mut Vec<Call<'a>>) {
    for node in nodes {
        let (arms, otherwise) = match &node.kind {
            Kind::Choice { arms, otherwise, .. } => (&arms[..], otherwise),
            Kind::Range { arm, otherwise } => (std::slice::from_ref(arm), otherwise),
            Kind::Action(pipeline) | Kind::Template { dot: Some(pipeline), .. } => {
                in_pipeline(pipeline, found);
                continue;
            }
            _ => continue,
        };
        for arm in arms {
            in_pipeline(&arm.subject, found);
            in_nodes(&arm.body, found);
        }
        in_nodes(otherwise, found);
    }
}

fn in_pipeline<'a>(pipeline: &Pipeline<'a>, found: &mut Vec<Call<'a>>) {
    for (at, command) in pipeline.commands.iter().enumerate() {
        in_operand(&command.head, command.line, &command.arguments, at > 0, found);
        command.arguments.iter().for_each(|it| in_operand(it, command.line, &[], false, found));
    }
}

fn in_operand<'a>(
    operand: &Operand<'a>,
    line: usize,
    arguments: &[Operand<'a>],
    is_piped: bool,
    found: &mut Vec<Call<'a>>,
) {
    match &operand.term {
        Term::Group(pipeline) => in_pipeline(pipeline, found),
        Term::Function(function) => {
            let first = arguments.first().and_then(|it| match &it.term {
                Term::Literal(value) => value.text().ok().map(String::from),
                _ => None,
            });
            found.push(Call {
                line,
                function,
                arguments: arguments.len() + usize::from(is_piped),
                first,
            });
        }
        _ => {}
    }
}
