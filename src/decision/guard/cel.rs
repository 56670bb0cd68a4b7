//! Pieces of CEL for the guard. All text goes in through [`literal`], so none of it can become code.

use serde::Serialize;

use crate::decision::{keys::Key, sources::Origin, values::Switch};

/// The API server refuses an expression of 100,000 characters.
pub const LONGEST: usize = 99_000;

/// A variable's name and expression. Each may use those before it, and is evaluated only when it is needed.
pub type Variable = (String, String);

/// `NAMESPACE/NAME` of the pod's ServiceAccount.
pub const SUBJECT: &str = "variables.subject";
pub const NAMESPACE: &str = "request.namespace";
pub const ACCOUNT_NAME: &str = "variables.accountName";

/// A string, or a list or map of strings. JSON spells these as CEL does.
pub fn literal(value: &(impl Serialize + ?Sized)) -> String {
    let json = serde_json::to_string(value).unwrap_or_default().replace("variables.", r"variables\u002e");
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        // The API server reads an applied object as YAML, which refuses some of these and folds others.
        match c {
            '\u{7f}'..='\u{ffff}' => text.push_str(&format!(r"\u{:04x}", u32::from(c))),
            _ => text.push(c),
        }
    }
    text
}

/// The form in which an expression is stored. No [`literal`] holds the text that this replaces.
///
/// The API server keeps the types of all policies' variables in one map with no lock, and crashes if it
/// evaluates one policy while it compiles another (seen on 1.30). Untyped access does not read that map.
pub fn untyped(expression: &str) -> String {
    expression.replace("variables.", "dyn(variables).")
}

/// The trimmed value of a key in one source, or `''`.
pub fn value(source: Origin, key: &Key) -> String {
    let read = |map| format!("variables.{map}[?{}].orValue('').trim()", literal(&key.name));
    match source {
        Origin::Pod => read("onPod"),
        Origin::ServiceAccount => read("onAccount"),
        Origin::Namespace => read("onNamespace"),
        // A provider gives the entries of its lists itself.
        Origin::List => "''".into(),
        Origin::Binding => {
            format!(
                "{}.replace('{{namespace}}', {NAMESPACE}).replace('{{serviceAccount}}', {ACCOUNT_NAME})",
                read("bound")
            )
        }
    }
}

/// The first of these strings that is not empty, or `''`.
pub fn first(values: impl IntoIterator<Item = String>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| format!("string({value})")).collect();
    format!("([{}].filter(v, v != '') + [''])[0]", values.join(", "))
}

/// What `Sources::find` gives, or `''`.
pub fn nearest(key: &Key) -> String {
    nearest_from(key, 0)
}

/// The same without the pod's own value.
pub fn nearest_beyond_pod(key: &Key) -> String {
    nearest_from(key, 1)
}

fn nearest_from(key: &Key, start: usize) -> String {
    let origins = [Origin::Pod, Origin::ServiceAccount, Origin::Namespace, Origin::Binding];
    let origins = origins.into_iter().skip(start).filter(|origin| key.counts_on(origin.carrier()));
    first(origins.map(|origin| value(origin, key)))
}

pub fn nearest_or(key: &Key, default: &str) -> String {
    first([nearest(key), literal(default)])
}

/// Anything but a blank or a no. An unclear answer asks too, since podvisa would refuse that pod.
pub fn asks(value: &str) -> String {
    format!("!({value}.lowerAscii() in [''] + {})", literal(&Switch::OFF))
}

/// Whether the container `c` sets one of these variables, and not to a blank.
pub fn sets_any(names: &[impl Serialize]) -> String {
    format!(
        "c.?env.orValue([]).exists(e, e.name in {} && (has(e.valueFrom) || e.?value.orValue('').trim() != ''))",
        literal(names)
    )
}

pub fn sets_all(names: &[impl Serialize]) -> String {
    all(names.iter().map(|name| sets_any(&[name])))
}

pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    format!("({})", conditions.into_iter().chain(["true".into()]).collect::<Vec<_>>().join(" && "))
}

pub fn any(conditions: impl IntoIterator<Item = String>) -> String {
    format!("({})", conditions.into_iter().chain(["false".into()]).collect::<Vec<_>>().join(" || "))
}

/// A string as it stands in the record, with its quotes.
pub fn as_json(value: &str) -> String {
    format!(r#"('"' + ({value}).replace('\\', '\\\\').replace('"', '\\"') + '"')"#)
}

/// Whether the record's field of that name, if it has one, holds `value`.
pub fn record_agrees(field: &str, value: &str) -> String {
    let start = literal(&format!(r#""{field}":"#));
    format!(
        "(!variables.record.contains({start}) || variables.record.contains({start} + {}))",
        as_json(value)
    )
}

/// Whether the record has the note of that name with exactly `value`, or lacks it where that is blank.
pub fn record_notes(name: &str, value: &str) -> String {
    let start = literal(&format!(r#""{name}":"#));
    format!(
        "(({value}) == '' ? !variables.record.contains({start}) : variables.record.contains({start} + {}))",
        as_json(value)
    )
}

/// The nearest usable value of a [mode](crate::decision::sidecar::Mode), or `''`.
pub fn mode(key: &Key) -> String {
    let values = [Origin::Pod, Origin::ServiceAccount, Origin::Binding]
        .map(|source| value(source, key) + ".lowerAscii()");
    format!("([{}].filter(v, v in ['file', 'metadata']) + [''])[0]", values.join(", "))
}

/// What `sidecar::can_run_in` says.
pub const SIDECAR_CAN_RUN: &str = "(!object.spec.?hostNetwork.orValue(false) && \
    object.spec.?os.?name.orValue('') != 'windows' && \
    ['kubernetes.io/os', 'beta.kubernetes.io/os'].all(key, object.spec.?nodeSelector[?key].orValue('') != 'windows'))";

/// Whether an argument of the pod's sidecar passes `test`, which calls it `arg`.
pub fn sidecar_has(test: &str) -> String {
    format!(
        "object.spec.?initContainers.orValue([]).exists(c, c.name == {} && c.?args.orValue([]).exists(arg, {test}))",
        literal(crate::decision::sidecar::NAME)
    )
}

/// Whether `volume` holds a token for this audience.
pub fn holds_token(audience: &str) -> String {
    format!(
        "volume.?projected.?sources.orValue([]).exists(source, source.?serviceAccountToken.?audience.orValue('') == ({audience}))"
    )
}

/// Makes `variables.NAME` the value of the first row whose condition holds, and else `otherwise`.
///
/// Conditionals nest only 250 deep, so the rows form flat lists, cut into as many variables as it takes.
pub fn first_match(
    name: &str,
    rows: impl IntoIterator<Item = (String, String)>,
    otherwise: &str,
) -> Vec<Variable> {
    let (mut chunks, mut length) = (Vec::<(Vec<String>, Vec<String>)>::new(), usize::MAX / 2);
    for (condition, value) in rows {
        let size = untyped(&condition).len() + value.len() + "dyn(), , ".len();
        if length + size > LONGEST - 1000 {
            chunks.push(Default::default());
            length = 0;
        }
        length += size;
        chunks.last_mut().into_iter().for_each(|(conditions, values)| {
            conditions.push(condition.clone());
            values.push(format!("dyn({value})"));
        });
    }
    let mut variables = Vec::new();
    let mut rest = format!("dyn({otherwise})");
    for (at, (conditions, values)) in chunks.iter().enumerate().rev() {
        let (conditions, values) = (conditions.join(", "), values.join(", "));
        variables.push((
            format!("{name}{at}"),
            format!("[[{conditions}].indexOf(true)].map(i, i < 0 ? {rest} : [{values}][i])[0]"),
        ));
        rest = format!("variables.{name}{at}");
    }
    variables.push((name.into(), rest));
    variables
}
