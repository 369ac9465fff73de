//! Guessing which values are secret, from their names and from the URLs that they hold.

/// Anything shorter is a placeholder, and to mask it would ruin every log.
pub const SHORTEST_SECRET: usize = 8;

/// A word of a name that ends in one of these makes it sound secret: `PGPASSWORD`, `authToken`.
const SECRET_ENDINGS: &[&str] = &["apikey", "passphrase", "passwd", "password", "secret", "token"];
const SECRET_WORDS: &[&str] = &[
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "pass",
    "pat",
    "pw",
    "salt",
    "secrets",
    "webhook",
];

/// What makes a `key` secret in a name such as `apiKey`. In a variable's name, any word does but those of the next list.
const SECRET_KEYS: &[&str] = &[
    "access",
    "account",
    "admin",
    "api",
    "app",
    "client",
    "deploy",
    "encryption",
    "license",
    "master",
    "private",
    "service",
    "session",
    "signing",
    "ssh",
];
const OTHER_KEYS: &[&str] = &[
    "cache",
    "config",
    "foreign",
    "gpg",
    "partition",
    "primary",
    "project",
    "public",
    "publishable",
    "sort",
];

/// A name that ends in one of these is about a secret, and does not hold it.
const ABOUT_A_SECRET: &[&str] = &[
    "algorithm",
    "arn",
    "at",
    "backend",
    "cmd",
    "command",
    "date",
    "dir",
    "domain",
    "email",
    "enabled",
    "endpoint",
    "env",
    "expiry",
    "file",
    "header",
    "helper",
    "host",
    "id",
    "issuer",
    "length",
    "lifetime",
    "limit",
    "method",
    "mode",
    "name",
    "path",
    "prefix",
    "provider",
    "scope",
    "sock",
    "source",
    "store",
    "timeout",
    "ttl",
    "type",
    "uri",
    "url",
    "user",
    "username",
    "var",
];

/// What people write where no password is needed.
const PLACEHOLDERS: &[&str] = &[
    "12345678",
    "changeit",
    "changeme",
    "development",
    "disabled",
    "localhost",
    "minioadmin",
    "pass",
    "password",
    "placeholder",
    "postgres",
    "production",
    "required",
    "root",
    "secret",
    "undefined",
];

pub fn sounds_secret(name: &str) -> bool {
    let words = pattern!(r"[A-Z]+[a-z]*|[a-z]+").find_iter(name).map(|word| word.as_str().to_lowercase());
    let words = Vec::from_iter(words);
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    if words.last().is_none_or(|last| ABOUT_A_SECRET.contains(&last.as_str())) {
        return has("webhook") && has("url");
    }
    let is_variable = !name.contains(char::is_lowercase);
    let is_secret_key = |before: Option<&str>| match before {
        _ if is_variable => !before.is_some_and(|word| OTHER_KEYS.contains(&word)),
        before => before.is_some_and(|word| SECRET_KEYS.contains(&word)),
    };
    words.iter().enumerate().any(|(place, word)| {
        let before = place.checked_sub(1).map(|before| words[before].as_str());
        SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
            || SECRET_WORDS.contains(&word.as_str())
            || (word == "pwd" && name != "PWD" && !has("old"))
            || (word == "key" && is_secret_key(before))
    })
}

/// The secrets in a value that has this name.
pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut found = Vec::from_iter(url_passwords(value).map(|range| &value[range]));
    if sounds_secret(name) {
        found.push(value);
        found.extend(
            pattern!(r"(?i)^(?:bearer|basic|token) +(\S+)$").captures(value).map(|it| it.extract::<1>().1[0]),
        );
    }
    // A connection string, a query or a list of headers has names of its own.
    let inner = pattern!(r"([A-Za-z][\w-]*)(?:=|: )(?:Bearer )?([^\s;&,]+)")
        .captures_iter(value)
        .map(|it| it.extract().1);
    found.extend(inner.filter(|[name, _]| sounds_secret(name)).map(|[_, value]| value));
    found.retain(|value| could_be_secret(value));
    found.into_iter().map(str::to_owned).collect()
}

pub(super) fn could_be_secret(value: &str) -> bool {
    // A template, a reference to another variable, or a path.
    let stands_for_another =
        pattern!(r"^(?:\$\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|\{.*\}|<.*>|%.*%|\[.*\]|[~.]/.*)$");
    let is_a_file = || value.starts_with('/') && std::path::Path::new(value).exists();
    value.chars().count() >= SHORTEST_SECRET
        && !PLACEHOLDERS.contains(&value.to_lowercase().as_str())
        && !stands_for_another.is_match(value)
        && !is_a_file()
}

/// Whether `value` could as well be a word of the project's, such as the name of its database.
pub fn is_ordinary_word(value: &str) -> bool {
    pattern!(r"^[a-z]+(?:[-_][a-z]+){0,2}[0-9]{0,3}$").is_match(value)
}

/// Where `text` has passwords in URLs, apart from placeholders and those that repeat the user's name.
pub fn url_passwords(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let login = pattern!(r#"://([^\s/:@"'\\]*):([^\s/"'\\`<>{}\[\],]+)@[\w\[]"#);
    login.captures_iter(text).filter_map(|found| {
        let (user, password) = (&found[1], found.get(2)?);
        let is_placeholder = PLACEHOLDERS.contains(&password.as_str())
            || password.as_str() == user
            || pattern!(r"^(?:\$\w+|%s|\*+|x+|\.\.\.)$").is_match(password.as_str());
        (!is_placeholder).then(|| password.range())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_sound_secret_are_told_from_those_that_are_only_about_one() {
        let secret = "DB_PASSWORD db_password PGPASSWORD MYSQL_PWD SMTP_PASS GH_TOKEN _authToken STRIPE_KEY apiKey APIKey \
                      X-Api-Key SECRET_KEY_BASE clientSecret Authorization SLACK_WEBHOOK_URL API_TOKEN_2 GITHUB_PAT";
        let other = "PWD OLDPWD PATH SSH_AUTH_SOCK XAUTHORITY GIT_AUTHOR_NAME MAX_THINKING_TOKENS TOKENIZERS_PARALLELISM \
                     PASSWORD_STORE_DIR GIT_CONFIG_KEY_0 NEXT_PUBLIC_KEY apiKeyHelper key env_key KEYBOARD AUTH_URL BYPASS";
        assert_eq!(Vec::from_iter(secret.split_whitespace().filter(|it| !sounds_secret(it))), [""; 0]);
        assert_eq!(Vec::from_iter(other.split_whitespace().filter(|it| sounds_secret(it))), [""; 0]);
    }

    #[test]
    fn a_value_holds_secrets_by_its_name_its_url_or_its_own_names() {
        for (name, value, expected) in [
            ("DB_PASSWORD", " Tr0ub4dor ", vec!["Tr0ub4dor"]),
            ("DB_PASSWORD", "$uper$ecret", vec!["$uper$ecret"]),
            ("DB_PASSWORD", "seven77", vec![]),
            ("DB_PASSWORD", "postgres", vec![]),
            ("DB_PASSWORD", "${OTHER_ONE}", vec![]),
            ("GOOGLE_CREDENTIALS", "/dev/null", vec![]),
            ("DATABASE_URL", "postgres://app:Tr0ub@dor@db/app", vec!["Tr0ub@dor"]),
            ("CONNECTION", "Server=db;Password=Tr0ub4dor;Pooling=true", vec!["Tr0ub4dor"]),
            ("Authorization", "Bearer Tr0ub4dor", vec!["Bearer Tr0ub4dor", "Tr0ub4dor"]),
            ("HOMEPAGE", "https://example.org:8080/a@b", vec![]),
        ] {
            assert_eq!(secrets_in(name, value), expected, "{name}={value}");
        }
    }
}
