//! The functions that expressions can call.

mod collections;
mod format;
mod numbers;
mod text;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hcl_edit::expr::FuncCall;
use serde_json::Value;

use super::eval::Evaluator;
use super::value::{self, Object};
use crate::error::{Problem, Result, quoted, refuse, suggest};

/// A failure never repeats an argument, which may be a secret.
type Outcome<T = Value> = Result<T, String>;

/// A signature and its code. In the signature, `?` marks an optional parameter and `...` any number.
type Function = (&'static str, fn(&Args) -> Outcome);

/// These need more than their arguments' values.
const SPECIAL: [&str; 7] =
    ["try", "can", "file", "filebase64", "fileexists", "abspath", "pathexpand"];

/// Nomad has these, and Piton does not.
const UNSUPPORTED: &str = "bcrypt cidrhost cidrnetmask cidrsubnet cidrsubnets convert csvdecode \
    fileset formatdate rsadecrypt timeadd yamldecode yamlencode";

fn functions() -> impl Iterator<Item = &'static Function> {
    [text::ALL, format::ALL, numbers::ALL, collections::ALL].into_iter().flatten()
}

fn name_of(signature: &str) -> &str {
    signature.split('(').next().unwrap_or(signature)
}

fn takes(signature: &str, count: usize) -> bool {
    let parameters = signature.matches(',').count() + usize::from(!signature.ends_with("()"));
    let variadic = signature.contains("...");
    let required = parameters - signature.matches('?').count() - usize::from(variadic);
    count >= required && (variadic || count <= parameters)
}

impl Evaluator<'_> {
    pub(super) fn call(&mut self, call: &FuncCall, at: usize) -> Result<Value> {
        let name = if call.name.is_namespaced() { "" } else { call.name.name.as_str() };
        if SPECIAL.contains(&name) {
            return self.call_special(name, call, at);
        }
        let Some((signature, run)) = functions().find(|(known, _)| name_of(known) == name) else {
            if UNSUPPORTED.split(' ').any(|known| known == name) {
                let fix = "work the value out elsewhere, and pass it in a variable";
                return Err(Problem::unsupported(at, format!("the function {name}()"), fix));
            }
            let known = functions().map(|(signature, _)| name_of(signature)).chain(SPECIAL);
            let fix = suggest(name, known, "the manual lists the functions, in docs/jobs.md");
            let name = quoted(call.name.name.as_str());
            return Err(Problem::new(at, format!("there is no function {name}"), fix));
        };
        let mut args = call.args.iter().map(|arg| self.eval(arg)).collect::<Result<Vec<_>>>()?;
        if call.args.expand_final() {
            let Some(Value::Array(last)) = args.pop() else {
                refuse!(at, "only a list can be expanded with `...`", "remove the dots");
            };
            args.extend(last);
        }
        let is_sensitive = args.iter().any(|arg| self.sensitive.is_in(arg));
        let outcome = if takes(signature, args.len()) {
            run(&Args(args))
        } else {
            Err("wrong number of arguments".into())
        };
        let result = outcome.map_err(|why| {
            Problem::new(at, format!("{name}() failed: {why}"), format!("call it as {signature}"))
        })?;
        if is_sensitive {
            self.sensitive.add_derived(&result);
        }
        Ok(result)
    }

    fn call_special(&mut self, name: &str, call: &FuncCall, at: usize) -> Result<Value> {
        let args: Vec<_> = call.args.iter().collect();
        match (name, &args[..]) {
            ("try", [earlier @ .., last]) => earlier
                .iter()
                .find_map(|arg| self.eval(arg).ok())
                .map_or_else(|| self.eval(last), Ok),
            ("can", [arg]) => Ok(self.eval(arg).is_ok().into()),
            (_, [path]) => {
                let path = self.eval_as(path, value::text)?;
                let outcome = match name {
                    "fileexists" => self.files.exists(&path).map(Value::from),
                    "abspath" | "pathexpand" => self.files.whole_path(name, &path).map(Value::from),
                    "file" => self.files.read(&path).map(Value::from),
                    _ => self.files.read(&path).map(|text| BASE64_STANDARD.encode(text).into()),
                };
                self.budget.spend(at, self.files.used.get(&path).map_or(0, String::len))?;
                outcome.map_err(|why| {
                    let cause = format!("{name}({}) failed: {why}", quoted(&path));
                    Problem::new(at, cause, "name a UTF-8 file, relative to the job file")
                })
            }
            _ => refuse!(at, "{name}() failed: wrong number of arguments", "give it one"),
        }
    }
}

/// Arguments whose number has been checked against the signature.
struct Args(Vec<Value>);

impl Args {
    fn get(&self, index: usize) -> &Value {
        self.0.get(index).unwrap_or(&Value::Null)
    }

    fn from(&self, index: usize) -> &[Value] {
        self.0.get(index..).unwrap_or_default()
    }

    fn text(&self, index: usize) -> Outcome<String> {
        Ok(value::text(self.get(index))?)
    }

    fn float(&self, index: usize) -> Outcome<f64> {
        Ok(value::float(self.get(index))?)
    }

    fn integer(&self, index: usize) -> Outcome<i64> {
        Ok(value::integer(self.get(index))?)
    }

    fn count(&self, index: usize) -> Outcome<usize> {
        self.integer(index)?.try_into().map_err(|_| "the number must not be negative".into())
    }

    fn list(&self, index: usize) -> Outcome<&[Value]> {
        Ok(value::list(self.get(index))?)
    }

    fn object(&self, index: usize) -> Outcome<&Object> {
        Ok(value::object(self.get(index))?)
    }

    /// The arguments from `index` on, which must all be lists.
    fn lists(&self, index: usize) -> Outcome<Vec<&[Value]>> {
        self.from(index).iter().map(|list| Ok(value::list(list)?)).collect()
    }
}

fn texts(items: &[Value]) -> Outcome<Vec<String>> {
    items.iter().map(|item| Ok(value::text(item)?)).collect()
}
