//! `${VAR}` and `${VAR:-default}` within values. `$${` is a literal `${`.
//!
//! Values are expanded after the YAML is parsed, so a variable's text stays text.

use std::collections::BTreeMap;

pub fn expand(text: &str, environment: &BTreeMap<String, String>) -> Result<String, String> {
    if is_variable_of_another_syntax(text) {
        return Err("a variable is written `${NAME}`, with braces".into());
    }
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) =
            after.split_once('}').ok_or("`${` is not closed; write `$${` to mean it as text")?;
        expanded.extend([before, look_up(reference, environment)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

/// `$NAME`, `$(NAME)` or `%NAME%`. Taken as it stands, it would be a secret that anyone can guess.
fn is_variable_of_another_syntax(text: &str) -> bool {
    let name = text.trim_matches(['$', '(', ')', '%']);
    text.starts_with(['$', '%'])
        && name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

fn look_up<'a>(
    reference: &'a str,
    environment: &'a BTreeMap<String, String>,
) -> Result<&'a str, String> {
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    if name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        || reference.contains("${")
    {
        return Err(
            "expected `${NAME}` or `${NAME:-default}`; write `$${` to mean it as text".into()
        );
    }
    let value = environment.get(name).map(String::as_str);
    let value = value.filter(|value| !value.is_empty()).or(default).or(value);
    value.ok_or_else(|| {
        let other = if name.contains(char::is_uppercase) {
            format!("write `${{{name}:-default}}`")
        } else {
            format!("write `{{{name}}}` for a route's own variable")
        };
        format!("the variable {name} is not set; set it, or {other}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_as_a_shell_would() {
        let set = [("A", "${B} # x"), ("EMPTY", "")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into();
        let expanded = |text| expand(text, &set);
        assert_eq!(
            expanded("<${A}|${EMPTY}|${EMPTY:-d}|${B:-a:-b}|$${A}|$A>").unwrap(),
            "<${B} # x||d|a:-b|${A}|$A>"
        );
        for broken in ["${B}", "${A", "${}", "${A B}", "${B:-${A}}"] {
            assert!(expanded(broken).is_err(), "{broken}");
        }
    }
}
