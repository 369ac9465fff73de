//! Guessing which values are secret, from their names and from the URLs that they hold.

use std::ops::Range;

/// Anything shorter is a placeholder, and to mask it would ruin every log.
pub const SHORTEST_SECRET: usize = 8;
/// The same for the password of a URL, if it has both letters and digits.
const SHORTEST_PASSWORD: usize = 5;

/// The words of a name, in lower case, whether it is written as `DB_PASSWORD`, `db-password` or `dbPassword`.
fn words(name: &str) -> Vec<String> {
    pattern!(r"[A-Z]+[a-z]*|[a-z]+").find_iter(name).map(|word| word.as_str().to_lowercase()).collect()
}

fn is_secret_word(word: &str) -> bool {
    let secret = pattern!(
        r"(?x) (?:passphrase|passwd|password|secret|token)s?$
        | ^(?:api|access|private|secret)keys?$
        | ^(?:admin|db|mail|root|smtp|user)?(?:pass|pw|pwd)$
        | ^(?:auth|authorization|cookie|credentials?|pat|salt|webhook)$"
    );
    secret.is_match(word)
}

/// Whether any word of the name has to do with secrets, as in `TOKEN_ENCODING`.
pub fn mentions_a_secret(name: &str) -> bool {
    words(name).iter().any(|word| is_secret_word(word) || word == "key")
}

/// Whether the name says that its value is a secret: its last word does, apart from one such as `prod`.
pub fn names_a_secret(name: &str) -> bool {
    let mut words = words(name);
    let is_suffix = pattern!("^(?:base|dev|live|local|new|old|prod|production|staging|test|value)$");
    words.pop_if(|last| is_suffix.is_match(last));
    let is_other_key =
        pattern!("^(?:cache|config|env|foreign|gpg|partition|primary|project|public|publishable|sort)$");
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["pwd"] => name != "PWD",
        // Data is full of fields that are called `key`.
        ["key"] => name == "KEY",
        [.., before, "key" | "keys"] => !is_other_key.is_match(before),
        [.., "webhook", "url"] | [.., "secret", "id"] => true,
        [.., last] => is_secret_word(last),
        [] => false,
    }
}

/// Whether `value` looks generated, as no word, number, path or address does.
pub fn looks_random(value: &str) -> bool {
    let has = |test: fn(&char) -> bool| value.chars().any(|c| test(&c));
    let is_mixed = has(char::is_ascii_lowercase) && has(char::is_ascii_uppercase);
    value.len() >= 12
        && has(char::is_ascii_digit)
        && (is_mixed || pattern!("[A-Za-z0-9]{20}").is_match(value))
        && !pattern!(r"\s|://|^[~.]?/").is_match(value)
}

/// The secrets in a value that has this name.
pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut found = Vec::new();
    if names_a_secret(name) {
        found.push(value);
        found.extend(first_group(pattern!(r"(?i)^(?:bearer|basic|token) +(\S+)$"), value));
    }
    if mentions_a_secret(name) {
        found.extend(value.split([' ', ',', '"', '\'']).filter(|part| looks_random(part)));
    }
    // A connection string, a query or a list of headers has names of its own.
    for inner in pattern!(r"([A-Za-z][\w-]*)(?:=|: )(?:Bearer )?([^\s;&,]+)").captures_iter(value) {
        let (_, [name, value]) = inner.extract();
        found.extend(names_a_secret(name).then_some(value));
    }
    found.retain(|value| could_be_secret(value));
    let mut found = Vec::from_iter(found.into_iter().map(str::to_owned).chain(logins_in(value)));
    found.dedup();
    found
}

fn first_group<'a>(pattern: &regex::Regex, text: &'a str) -> Option<&'a str> {
    Some(pattern.captures(text)?.get(1)?.as_str())
}

/// The passwords in the addresses that a value holds, as they are written and as they are meant. Where the whole value
/// is an address, its password may have any character in it.
fn logins_in(value: &str) -> Vec<String> {
    let whole = first_group(
        pattern!(r"^(?:[\w+]+://[^\s/:]*:|[\w-]+:)([^\s/]\S*)@(?:[\w.\[-]|tcp\(|unix\()[^@\s]*$"),
        value,
    );
    let is_address = value.contains("://") || value.contains("@tcp(") || value.contains("@unix(");
    let whole = whole.filter(|password| is_address && !pattern!(r"^[0-9]+/").is_match(password));
    let token_as_user = first_group(pattern!(r"://([^\s/:@]+)[:@]"), value)
        .filter(|it| value.contains('@') && looks_random(it));
    let passwords = url_passwords(value).map(|span| &value[span]).chain(whole).chain(token_as_user);
    let is_short_and_mixed = |it: &str| {
        it.len() >= SHORTEST_PASSWORD
            && pattern!("[A-Za-z][0-9]|[0-9][A-Za-z]").is_match(it)
            && !it.contains('$')
    };
    let mut found = Vec::new();
    for password in passwords.filter(|it| could_be_secret(it) || is_short_and_mixed(it)) {
        found.push(password.to_owned());
        found.push(percent_encoding::percent_decode_str(password).decode_utf8_lossy().into_owned());
    }
    found
}

pub(super) fn could_be_secret(value: &str) -> bool {
    // A template, a reference to another variable, or a path.
    let stands_for_another = pattern!(
        r"^(?:\$\{.*\}|\$\(.*\)|\$[A-Z_]+|%[A-Z_]+%|\{\{.*\}\}|\{[a-z_]+(?::.*)?\}|<[^0-9]*>|\[[^0-9]*\]|[~.]/.*)$"
    );
    let is_a_file = || value.starts_with('/') && std::path::Path::new(value).exists();
    value.chars().count() >= SHORTEST_SECRET
        && !is_placeholder(value)
        && !stands_for_another.is_match(value)
        && !is_a_file()
}

/// Whether `value` is what people write where no password is needed.
fn is_placeholder(value: &str) -> bool {
    let placeholder = pattern!(
        r"(?ix)^(?: 12345678 | change[-_]?(?:it|me) | development | disabled | localhost | minioadmin | pass | password
        | placeholder | postgres | production | required | root | secret | undefined | your[-_\ ].* | \*+ | x+ )$"
    );
    placeholder.is_match(value)
}

/// Whether `value` could as well be a word of the project's, such as the name of its database.
pub fn is_ordinary_word(value: &str) -> bool {
    pattern!(r"^[a-z]+(?:[-_][a-z]+){0,2}[0-9]{0,3}$").is_match(value)
}

/// Where `text` has passwords in URLs, apart from placeholders and those that repeat the user's name.
pub fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    let login = pattern!(r#"://([^\s/:"'\\]*):([^\s/"'\\`<>{}\[\],]+)@[\w\[]"#);
    login.captures_iter(text).filter_map(|found| {
        let (user, password) = (&found[1], found.get(2)?);
        let stands_for_none = is_placeholder(password.as_str())
            || password.as_str() == user
            || pattern!(r"^(?:\$\w+|%s|\.\.\.)$").is_match(password.as_str());
        (!stands_for_none).then(|| password.range())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_sound_secret_are_told_from_those_that_are_only_about_one() {
        let secret = "DB_PASSWORD db_password PGPASSWORD MYSQL_PWD SMTP_PASS DBPASS GH_TOKEN _authToken STRIPE_KEY apiKey \
                      APIKey X-Gateway-Key stripe_key SECRETKEY API_KEYS SECRET_KEY_BASE clientSecret Authorization \
                      SLACK_WEBHOOK_URL API_TOKEN_2 GITHUB_PAT DB_PASSWORD_PROD VAULT_SECRET_ID";
        let other = "PWD OLDPWD PATH SSH_AUTH_SOCK XAUTHORITY GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM TOKEN_EXPIRES_IN \
                     PASSWORD_STORE_DIR GIT_CONFIG_KEY_0 NEXT_PUBLIC_KEY apiKeyHelper key env_key KEYBOARD AUTH_URL BYPASS";
        assert_eq!(Vec::from_iter(secret.split_whitespace().filter(|it| !names_a_secret(it))), [""; 0]);
        assert_eq!(Vec::from_iter(other.split_whitespace().filter(|it| names_a_secret(it))), [""; 0]);
    }

    #[test]
    fn a_value_holds_secrets_by_its_name_its_url_or_its_own_names() {
        for (name, value, expected) in [
            ("DB_PASSWORD", " Tr0ub4dor ", vec!["Tr0ub4dor"]),
            ("DB_PASSWORD", "$uper$ecret", vec!["$uper$ecret"]),
            ("DB_PASSWORD", "{Tr0ub4dor}", vec!["{Tr0ub4dor}"]),
            ("DB_PASSWORD", "seven77", vec![]),
            ("DB_PASSWORD", "postgres", vec![]),
            ("DB_PASSWORD", "${OTHER_ONE}", vec![]),
            ("API_TOKEN", "your-token-here", vec![]),
            ("GOOGLE_CREDENTIALS", "/dev/null", vec![]),
            ("TOKEN_GITHUB", "Tr0ub4dor4ever", vec!["Tr0ub4dor4ever"]),
            ("apiKeyHelper", "echo Tr0ub4dor4ever", vec!["Tr0ub4dor4ever"]),
            ("TOKEN_ENCODING", "cl100k_base", vec![]),
            ("AUTH0_CALLBACK", "http://localhost:3000", vec![]),
            ("DATABASE_URL", "postgres://app:Tr0ub@dor@db/app", vec!["Tr0ub@dor"]),
            ("DATABASE_URL", "postgres://me@example.org:h4x0r@db/app", vec!["h4x0r"]),
            ("DATABASE_URL", "postgres://app:Tr0ub/4,dor@db/app", vec!["Tr0ub/4,dor"]),
            ("MYSQL_DSN", "app:Tr0ub%40dor@tcp(db:3306)/app", vec!["Tr0ub%40dor", "Tr0ub@dor"]),
            ("SENTRY_DSN", "https://Tr0ub4dor4ever@example.org/1", vec!["Tr0ub4dor4ever"]),
            ("CONNECTION", "Server=db;Password=Tr0ub4dor;Pooling=true", vec!["Tr0ub4dor"]),
            ("Authorization", "Bearer Tr0ub4dor", vec!["Bearer Tr0ub4dor", "Tr0ub4dor"]),
            ("HOMEPAGE", "https://example.org:8080/about/a@b", vec![]),
            ("CONTACT", "mailto:someone1@example.org", vec![]),
        ] {
            assert_eq!(secrets_in(name, value), expected, "{name}={value}");
        }
    }
}
