//! Expressions in CEL. Each is compiled and checked when the config is read.

mod facts;
mod functions;
mod mentions;
mod survey;

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use cel::{Context, Deadline, Program};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::facts::{Datum, Facts, Variable};
use self::functions::ENVIRONMENT;
use self::survey::Survey;
use crate::left_out::{is_left_out, left_out_of};

const MAX_SOURCE_BYTES: usize = 16 << 10;
/// The limit on iterations bounds most work. This one is for few iterations over huge values.
const LONGEST_RUN: Duration = Duration::from_secs(1);

/// Two are equal if their texts are.
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

struct Compiled {
    source: String,
    program: Program,
    survey: Survey,
}

/// Why an expression has no value. It repeats no argument and no claim.
#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error("the argument {0} is spelt in another case, or has the wrong type")]
    Misfit(String),
    #[error("the token leaves out a claim for its size")]
    LeftOut,
    #[error("a value is missing, has the wrong type or is too large")]
    Failed,
}

impl Expression {
    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn reads(&self, variable: Variable) -> bool {
        self.0.survey.variables.contains(&variable)
    }

    /// The claims that it reads, or `None` if it may read any.
    pub fn claims(&self) -> Option<&[String]> {
        self.0.survey.claims.as_deref()
    }

    pub fn holds(&self, facts: &Facts<'_>) -> Result<bool, Undecided> {
        match self.run(facts)? {
            cel::Value::Bool(holds) => Ok(holds),
            _ => Err(Undecided::Failed),
        }
    }

    pub fn value(&self, facts: &Facts<'_>) -> Result<Value, Undecided> {
        self.run(facts)?.json().map_err(|_| Undecided::Failed)
    }

    /// Guarded with `has`, such a claim would pass for one that the user does not have.
    fn reads_left_out(&self, claims: &Value) -> bool {
        match self.claims() {
            Some(names) => names.iter().any(|name| is_left_out(claims, name)),
            None => left_out_of(claims).next().is_some(),
        }
    }

    fn run(&self, facts: &Facts<'_>) -> Result<cel::Value, Undecided> {
        let Compiled {
            program, survey, ..
        } = &*self.0;
        if self.reads(Variable::Args) {
            let args = facts.args.ok_or(Undecided::Failed)?;
            mentions::check(&survey.mentions, args.json())?;
        }
        if self.reads_left_out(facts.claims.json()) {
            return Err(Undecided::LeftOut);
        }
        let deadline = survey.has_loop.then(|| Deadline::after(LONGEST_RUN));
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_variable_resolver(facts);
        if let Some(deadline) = &deadline {
            context.set_interrupt(deadline);
        }
        program.execute(&context).map_err(|_| Undecided::Failed)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

/// The place of the first name `text` in an expression, counted from 1.
fn place_of(text: &str, source: &str) -> (usize, usize) {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut places = source
        .match_indices(text)
        .filter_map(|(at, _)| Some((source.get(..at)?, source.get(at + text.len()..)?)));
    let whole = places
        .find(|(before, after)| !before.ends_with(is_in_name) && !after.starts_with(is_in_name));
    let before = whole.map_or("", |(before, _)| before);
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    (
        before.matches('\n').count() + 1,
        last_line.chars().count() + 1,
    )
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!(
                "expected an expression of at most {MAX_SOURCE_BYTES} bytes"
            ));
        }
        let invalid = |(line, column): (usize, usize), problem: &str| {
            format!("the expression is wrong in its line {line}, column {column}: {problem}")
        };
        let program = ENVIRONMENT
            .compile(source)
            .map_err(|found| match found.errors.first() {
                Some(first) => invalid(
                    (
                        first.pos.0.max(1).unsigned_abs(),
                        first.pos.1.max(1).unsigned_abs(),
                    ),
                    &first.msg,
                ),
                None => invalid((1, 1), "it is not CEL"),
            })?;
        let survey = Survey::of(program.expression())
            .map_err(|flaw| invalid(place_of(&flaw.text, source), &flaw.problem))?;
        let source = source.to_owned();
        Ok(Self(Arc::new(Compiled {
            source,
            program,
            survey,
        })))
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Expression {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"], "description": "An expression in CEL"})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome(source: &str, args: Value) -> Option<bool> {
        let (args, nothing) = (Datum::new(args), Datum::new(json!({})));
        let facts = Facts {
            args: Some(&args),
            tool: Some(&nothing),
            claims: &nothing,
            subject: "ada",
            server: "db",
        };
        source.parse::<Expression>().unwrap().holds(&facts).ok()
    }

    #[test]
    fn the_standard_functions_and_macros_are_there() {
        let args = json!({"sql": " Drop x", "n": 3, "r": 0.5, "all": ["a", "b"]});
        for source in [
            r#"args.sql.matches("(?i)drop") && matches(args.sql, "x$")"#,
            r#"args.sql.trim().lowerAscii().startsWith("drop") && args.sql.contains("x")"#,
            r#"args.n == 3 && args.n == 3.0 && args.r < 1 && string(args.n) == "3""#,
            r#"size(args.all) == 2 && args.all.all(item, item in ["a", "b"]) && args.all.exists_one(item, item == "a")"#,
            r#"!has(args.other) && type(args.sql) == string && subject + server == "adadb""#,
            r#"args.?other.orValue("x") == "x""#,
        ] {
            assert_eq!(outcome(source, args.clone()), Some(true), "{source}");
        }
    }

    #[test]
    fn an_argument_that_a_server_might_read_as_the_named_one_decides_nothing() {
        let forced = "has(args.force) && args.force == true";
        assert_eq!(
            outcome(forced, json!({"force": null, "other": {"Force": 1}})),
            Some(false)
        );
        for args in [
            json!({"force": "true"}),
            json!({"force": 1}),
            json!({"FORCE": true}),
        ] {
            assert_eq!(outcome(forced, args.clone()), None, "{args}");
        }
        assert_eq!(
            outcome(r#"args["env"] in ["prod"]"#, json!({"env": ["prod"]})),
            None
        );
        assert_eq!(outcome(r#""sudo" in args"#, json!({"ſudo": 1})), None);
        for (source, args) in [
            (
                "args.?force.orValue(false) == true",
                json!({"force": "true"}),
            ),
            (
                r#""force" in args.options"#,
                json!({"options": {"Force": true}}),
            ),
            ("1 in args.ids", json!({"ids": ["1"]})),
            ("args.ids.exists(id, id == 1)", json!({"ids": [2, "1"]})),
        ] {
            assert_eq!(outcome(source, args), None, "{source}");
        }
        let nested = r#"args.edits.exists(edit, has(edit.path))"#;
        assert_eq!(outcome(nested, json!({"edits": [{"Path": "/"}]})), None);
    }

    #[test]
    fn a_path_is_under_a_folder_only_if_it_cannot_leave_it() {
        let is_under = |path| outcome(r#"args.path.isUnder("/srv/out/")"#, json!({"path": path}));
        for path in ["/srv/out", "/srv/out/a", "/srv//out/./a..b"] {
            assert_eq!(is_under(path), Some(true), "{path}");
        }
        for path in [
            "srv/out/a",
            "/srv/out/../a",
            "/srv/out/a\\..\\b",
            "/srv/out/\0",
        ] {
            assert_eq!(is_under(path), None, "{path}");
        }
        assert_eq!(is_under("/srv/outer"), Some(false));
    }

    #[test]
    fn a_loop_over_too_much_is_stopped() {
        let args = json!({"all": vec![1; 1_000]});
        assert_eq!(
            outcome("args.all.all(a, args.all.all(b, a == b))", args),
            None
        );
    }

    #[test]
    fn a_mistake_is_refused_with_its_place() {
        for (source, place) in [
            ("args.y &&\n  arg.x", "line 2, column 3"),
            ("args.x.startswith('a')", "line 1, column 8"),
            ("args.x.matches('(')", "line 1, column 8"),
            ("args.x.matches(args.y)", "line 1, column 8"),
            ("1 + + ", "line 1, column 5"),
        ] {
            let error = source.parse::<Expression>().err().unwrap();
            assert!(error.contains(place), "{error}");
        }
    }
}
