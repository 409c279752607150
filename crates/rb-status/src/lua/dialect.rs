//! Makes C Lua behave like Karmada's Lua where scripts can tell them apart.
//!
//! There, `..` writes a number with all its digits and `pairs` follows the order of insertion. C Lua has no hook for
//! either, so concatenations and table constructors are routed through two helpers of the prelude.

/// Kept on the first line, so that line numbers do not move.
const HEADER: &[u8] = b"local __glue, __tracked = ...; ";

/// A number as Go prints it: whole ones without an exponent, others with the fewest digits that identify them.
pub(super) fn number_text(number: f64) -> String {
    if number.is_nan() {
        return "NaN".into();
    }
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        return (number as i64).to_string();
    }
    if (1e-4..1e6).contains(&number.abs()) {
        return number.to_string();
    }
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

/// Rewrites valid Lua: `a .. b` to `a .. __glue .. b`, and `{x = 1}` to `(__tracked({x = 1}, "x"))`.
pub(super) fn adapt(source: &str) -> Vec<u8> {
    let mut adapted = HEADER.to_vec();
    // For each open constructor, the arguments that name its fields.
    let mut constructors: Vec<Vec<u8>> = Vec::new();
    let mut previous: [&[u8]; 2] = [b"", b""];
    let (mut rest, mut previous_end) = (source.as_bytes(), adapted.len());
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(token_length(rest).clamp(1, rest.len()));
        match token {
            b".." => adapted.extend(b" .. __glue .. "),
            b"{" => {
                constructors.push(Vec::new());
                // Lua takes `f` and `{}` on the next line for a call, but refuses a parenthesis there.
                let on_new_line = adapted[previous_end..].iter().any(|byte| matches!(byte, b'\n' | b'\r'));
                adapted.insert(if on_new_line { previous_end } else { adapted.len() }, b'(');
                adapted.extend(b"__tracked({");
            }
            b"}" => adapted.extend([b"}", &constructors.pop().unwrap_or_default()[..], b"))"].concat()),
            _ => adapted.extend(token),
        }
        if let (b"=", [b"{" | b"," | b";", name], Some(fields)) = (token, previous, constructors.last_mut()) {
            fields.extend([b", \"", name, b"\""].concat());
        }
        if !token.starts_with(b"--") && !token.trim_ascii().is_empty() {
            (previous, previous_end) = ([previous[1], token], adapted.len());
        }
    }
    adapted
}

/// The length of the token, comment or blank at the start of `source`.
fn token_length(source: &[u8]) -> usize {
    let run = |is_part: fn(&u8) -> bool| source.iter().take_while(|byte| is_part(byte)).count();
    match source {
        [b'-', b'-', comment @ ..] => match long_bracket_length(comment) {
            Some(length) => 2 + length,
            None => run(|byte| !matches!(byte, b'\n' | b'\r')),
        },
        [b'[', ..] => long_bracket_length(source).unwrap_or(1),
        [quote @ (b'"' | b'\''), ..] => {
            let mut length = 1;
            while let Some(byte) = source.get(length).filter(|byte| *byte != quote) {
                length += if *byte == b'\\' { 2 } else { 1 };
            }
            length + 1
        }
        [b'.', b'.', b'.', ..] => 3,
        [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => 2,
        _ => run(|byte| byte.is_ascii_alphanumeric() || *byte == b'_'),
    }
}

/// The length of the `[==[ ... ]==]` at the start of `source`, if there is one.
fn long_bracket_length(source: &[u8]) -> Option<usize> {
    let level = source.strip_prefix(b"[")?.iter().take_while(|byte| **byte == b'=').count();
    let body = source.get(1 + level..)?.strip_prefix(b"[")?;
    let closing = [&b"]"[..], &b"=".repeat(level), b"]"].concat();
    Some(body.windows(closing.len()).position(|window| window == closing)? + 2 * closing.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(source: &str) -> String {
        String::from_utf8(adapt(source)[HEADER.len()..].to_vec()).unwrap()
    }

    #[test]
    fn strings_comments_and_varargs_stay_as_written() {
        let source = "f(\"a\\\"..{\", '}..é', [==[ ]] .. { ]==], ...) -- { ..\n--[[ {\n.. ]] return t[1] == 1.5";
        assert_eq!(adapted(source), source);
    }

    #[test]
    fn concatenations_and_constructors_are_routed() {
        assert_eq!(adapted("f --c\n{}"), "f( --c\n__tracked({}))");
        assert_eq!(adapted("a..b"), "a .. __glue .. b");
        assert_eq!(
            adapted("f{z = {}, y == 1; --c\n x=2}"),
            "f(__tracked({z = (__tracked({})), y == 1; --c\n x=2}, \"z\", \"x\"))"
        );
    }

    #[test]
    fn numbers_print_as_in_go() {
        let texts = [5.0, -0.0, 1.0 / 3.0, 1e15, 1234567.5, 0.0001, -1.5e-7, f64::INFINITY].map(number_text);
        assert_eq!(
            texts,
            ["5", "0", "0.3333333333333333", "1000000000000000", "1.2345675e+06", "0.0001", "-1.5e-07", "+Inf"]
        );
    }
}
