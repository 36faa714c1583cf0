//! `${VAR}` and `${VAR:-default}` within values. `$${` is a literal `${`.
//!
//! Values are expanded after the YAML is parsed, so a variable's text stays text.

use std::collections::BTreeMap;

pub fn expand(text: &str, environment: &BTreeMap<String, String>) -> Result<String, String> {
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
        format!("the variable {name} is not set; set it, or write `${{{name}:-default}}`")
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
