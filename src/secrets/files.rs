//! Files that hold credentials: which they are, and the values in them.

use std::path::Path;

use serde_json::Value;

use super::Secret;
use super::names::{could_be_secret, secrets_in, sounds_secret};
use crate::text;

/// A file with more than this is data, and its fields only happen to sound secret.
const MOST_SECRETS_IN_A_FILE: usize = 500;

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether people keep credentials in a file of this name. A sample of one, such as `.env.example`, is not such a file.
pub fn is_for_credentials(path: &Path) -> bool {
    let name = file_name(path);
    let usual = pattern!(
        r"(?x)^(?: \.env(?:[._-].*)? | .*\.env | \.envrc | \.dev\.vars | \.flaskenv | \.npmrc | \.pypirc | [._]netrc | \.pgpass
        | \.my\.cnf | \.git-credentials | \.htpasswd | .*\.tfvars | .*\.tfstate | .*\.key | .*\.pem | id_(?:rsa|dsa|ecdsa|ed25519)
        | \.?(?:.*[._-])?(?:secrets?|credentials?|passwords?|token)(?:\.(?:json|ya?ml|toml|ini|cfg|conf|properties|txt))? )$"
    );
    usual.is_match(&name) && !pattern!(r"[._-](?:example|sample|template|dist|defaults?)\b").is_match(&name)
}

/// Whether a file of this name that git ignores is worth reading for secrets.
pub fn may_hold_secrets(path: &Path) -> bool {
    let settings = pattern!(r"\.(?:json|ya?ml|toml|ini|cfg|conf|properties)$|settings.*\.py$");
    is_for_credentials(path) || settings.is_match(&file_name(path))
}

/// Whether the name alone shows a file to be private: a key store, or a machine's own `.env`.
pub fn is_private_by_name(path: &Path) -> bool {
    pattern!(r"\.(?:p12|pfx|jks|keystore|kdbx)$|^\.env(?:(?:\..*)?\.local)?$").is_match(&file_name(path))
}

/// The secrets in the file at `path`. One that can't be read has none.
pub fn secrets_in_file(path: &Path) -> Vec<Secret> {
    // To open a named pipe would wait for ever.
    let text = path.is_file().then(|| text::read(path).ok()).flatten();
    secrets_in_text(path, &text.unwrap_or_default())
}

fn secrets_in_text(path: &Path, text: &str) -> Vec<Secret> {
    let (name, text) = (file_name(path), text.trim());
    let mut pairs = Vec::new();
    match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => pairs_in_json("", &json, &mut pairs),
        _ => pairs.extend(text.lines().flat_map(|line| pairs_in_line(&name, line))),
    }
    // Agents keep their logins in a file of this name, under names such as `access` and `key`.
    let is_login = |field: &str| name == "auth.json" && ["access", "key", "refresh"].contains(&field);
    let mut found = Vec::new();
    for (field, value) in pairs {
        let values = secrets_in(if is_login(&field) { "token" } else { &field }, &value);
        found.extend(values.into_iter().map(|value| Secret { name: field.clone(), value }));
    }
    // Other files have such names for other things, as a translation has for `Forgot your password?`.
    found.retain(|secret| is_for_credentials(path) || !secret.value.contains(' '));
    let is_one_word = !text.contains(char::is_whitespace) && !text.trim_end_matches('=').contains(['=', ':']);
    if is_one_word && is_for_credentials(path) && could_be_secret(text) {
        found.push(Secret { name, value: text.to_owned() });
    }
    found.truncate(MOST_SECRETS_IN_A_FILE);
    found
}

fn pairs_in_json(name: &str, json: &Value, pairs: &mut Vec<(String, String)>) {
    match json {
        Value::String(value) => pairs.push((name.to_owned(), value.clone())),
        Value::Object(fields) => fields.iter().for_each(|(name, value)| pairs_in_json(name, value, pairs)),
        Value::Array(items) => {
            // The arguments of a command: `--api-key`, and then its value.
            let flags = [None].into_iter().chain(items.iter().map(|it| it.as_str()?.strip_prefix("--")));
            items
                .iter()
                .zip(flags)
                .for_each(|(item, flag)| pairs_in_json(flag.unwrap_or_default(), item, pairs));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Each `name = value` or `name: value` in a line of a `.env`, YAML, TOML, INI or similar file. A line that is commented
/// out counts too, since it may hold a password that still works.
fn pairs_in_line(file_name: &str, line: &str) -> Vec<(String, String)> {
    let assignment = pattern!(
        r#"([A-Za-z_][\w.-]*)["']?\s*[=:]\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s{\[/](?:.*?\S)??|/[^/].*?)(?:\s+#.*|\s*)$)"#
    );
    let mut pairs =
        vec![(String::new(), line.to_owned()); usize::from(line.contains("://") && !line.contains('='))];
    for found in assignment.captures_iter(line) {
        let value = found.iter().skip(2).flatten().next().map_or("", |value| value.as_str());
        pairs.push((found[1].to_owned(), value.to_owned()));
        let unescaped =
            found.get(2).and_then(|_| serde_json::from_str::<String>(&format!("\"{value}\"")).ok());
        pairs.extend(unescaped.filter(|it| it != value).map(|it| (found[1].to_owned(), it)));
    }
    let password = match file_name {
        ".netrc" | "_netrc" => {
            pattern!(r"\bpassword\s+(\S+)").captures(line).map(|it| it.extract::<1>().1[0])
        }
        ".pgpass" => line.splitn(5, ':').nth(4),
        _ => None,
    };
    pairs.extend(password.map(|value| ("password".to_owned(), value.to_owned())));
    pairs.retain(|(name, value)| sounds_secret(name) || value.contains([':', '=']));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_its_file_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let utf16 =
            Vec::from_iter("\u{feff}DB_PASSWORD=Tr0ub4dor\r\n".encode_utf16().flat_map(u16::to_le_bytes));
        let files: [(&str, &[u8]); 15] = [
            (".env", b"PORT=12345678\nDB_PASSWORD=Tr0ub4dor"),
            (".env", "\u{feff}export DB_PASSWORD = \"Tr0ub4dor\" # prod\r\n\r\n".as_bytes()),
            (".env", b"db_password='Tr0ub4dor'"),
            (".env", b"DB_PASSWORD=Tr0ub4dor   # prod"),
            (".env", b"# OLD_PASSWORD=Tr0ub4dor"),
            (".env", b"DATABASE_URL=postgres://app:Tr0ub4dor@db/app"),
            (".env", &utf16),
            ("database.yml", b"production:\n  user: application\n  password: Tr0ub4dor\n"),
            ("config.toml", b"env = { MODE = \"production\", API_KEY = \"Tr0ub4dor\" }"),
            ("settings.json", br#"{"env":{"MODE":"production","API_KEY":"Tr0ub4dor"}}"#),
            (".mcp.json", br#"{"args":["--verbose","--api-key","Tr0ub4dor"]}"#),
            (".npmrc", b"//registry.example.org/:_authToken=Tr0ub4dor"),
            (".netrc", b"machine example.org login application password Tr0ub4dor"),
            (".git-credentials", b"https://application:Tr0ub4dor@example.org"),
            ("master.key", b"Tr0ub4dor\n"),
        ];
        for (name, bytes) in files {
            let path = dir.path().join(name);
            std::fs::write(&path, bytes).unwrap();
            let mut values = Vec::from_iter(secrets_in_file(&path).into_iter().map(|secret| secret.value));
            values.dedup();
            assert_eq!(values, ["Tr0ub4dor"], "{}", String::from_utf8_lossy(bytes));
            assert!(may_hold_secrets(&path), "{name}");
        }
    }

    #[test]
    fn samples_and_source_files_are_not_for_credentials() {
        for name in
            [".env.local", "prod.env", "config/Secrets.yml", "client_secret.json", "id_rsa", "db_password"]
        {
            assert!(is_for_credentials(Path::new(name)), "{name}");
        }
        for name in
            [".env.example", "secrets.sample.yml", "secrets.py", "token.rs", "id_rsa.pub", "environment.yml"]
        {
            assert!(!is_for_credentials(Path::new(name)), "{name}");
        }
    }
}
