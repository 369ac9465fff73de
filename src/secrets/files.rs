//! Files that hold credentials: which they are, and the secrets in them.

use std::collections::BTreeMap;
use std::path::Path;

use super::Secret;
use super::assignments::assignments;
use super::names::{could_be_secret, looks_random, secrets_in};
use crate::text;

/// A file of settings that has a field more often than this is data, and the field only happens to sound secret.
const MOST_REPEATS: usize = 8;

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_sample(path: &Path) -> bool {
    pattern!(r"[._-](?:example|sample|template|dist|defaults?)\b").is_match(&file_name(path))
}

/// Whether a file of this name is there for credentials and for little else.
fn is_meant_for_credentials(path: &Path) -> bool {
    let usual = pattern!(
        r"(?x)^(?: \.env(?:[._-].*)? | .*\.env | \.envrc | \.dev\.vars | \.flaskenv | \.npmrc | \.pypirc | [._]netrc | \.pgpass
        | \.my\.cnf | \.git-credentials | \.htpasswd | .*\.key | .*\.pem | id_(?:rsa|dsa|ecdsa|ed25519) | credentials )$"
    );
    usual.is_match(&file_name(path)) && !is_sample(path)
}

/// Whether people keep credentials in a file of this name. A sample of one, such as `.env.example`, is not such a file.
pub fn is_for_credentials(path: &Path) -> bool {
    let likely = pattern!(
        r"(?x)^(?: .*\.tfvars | .*\.tfstate
        | \.?(?:.*[._-])?(?:secrets?|credentials?|passwords?|token)(?:\.(?:json|ya?ml|toml|ini|cfg|conf|properties|txt))? )$"
    );
    is_meant_for_credentials(path) || (likely.is_match(&file_name(path)) && !is_sample(path))
}

/// Whether a file of this name is worth reading for secrets, if it is no part of the project.
pub fn may_hold_secrets(path: &Path) -> bool {
    let settings = pattern!(
        r"\.(?:json|ya?ml|toml|ini|cfg|conf|properties)$|(?:config|credentials|env|secret|settings).*\.(?:js|php|py|rb|sh)$|^config$"
    );
    is_for_credentials(path) || settings.is_match(&file_name(path))
}

/// Whether the name alone shows a file to be private: a key store, or a machine's own `.env`.
pub fn is_private_by_name(path: &Path) -> bool {
    pattern!(r"\.(?:p12|pfx|jks|keystore|kdbx)$|^\.env(?:(?:\..*)?\.local)?$").is_match(&file_name(path))
}

/// The secrets in the file at `path`. One that can't be read has none.
pub fn secrets_in_file(path: &Path) -> Vec<Secret> {
    // To open a named pipe would wait for ever.
    let text = path.is_file().then(|| text::read(path).ok()).flatten().unwrap_or_default();
    let (name, text) = (file_name(path), text.trim());
    let mut by_field: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (field, value) in assignments(&name, text) {
        // Agents keep their logins in a file of this name, under names such as `access` and `key`.
        let is_login = name == "auth.json" && ["access", "key", "refresh"].contains(&field.as_str());
        let found = secrets_in(if is_login { "token" } else { &field }, &value);
        by_field.entry(field).or_default().extend(found);
    }
    let is_one_word = !text.contains(char::is_whitespace) && !text.trim_end_matches('=').contains(['=', ':']);
    if is_one_word && is_for_credentials(path) && could_be_secret(text) {
        by_field.insert(name, vec![text.to_owned()]);
    }
    let mut secrets = Vec::new();
    for (name, mut values) in by_field {
        values.sort_unstable();
        values.dedup();
        if !is_meant_for_credentials(path) {
            values.retain(|value| is_likely_in_settings(&name, value));
            values.truncate(if values.len() > MOST_REPEATS { 0 } else { MOST_REPEATS });
        }
        secrets.extend(values.into_iter().map(|value| Secret { name: name.clone(), value }));
    }
    secrets
}

/// Settings and data have such names for other things too, as a translation has for `Invalid token`.
fn is_likely_in_settings(name: &str, value: &str) -> bool {
    let has_more_than_letters = value.contains(|c: char| !c.is_alphabetic() && c != '_' && c != '-');
    let is_lower_case_password =
        name.to_lowercase().ends_with("password") && !value.contains(char::is_uppercase);
    looks_random(value)
        || (!value.contains(' ') && (has_more_than_letters || is_lower_case_password || is_a_variable(name)))
}

fn is_a_variable(name: &str) -> bool {
    pattern!("^[A-Z][A-Z0-9_]*$").is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values_in(name: &str, bytes: &[u8]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        assert!(may_hold_secrets(&path), "{name}");
        secrets_in_file(&path).into_iter().map(|secret| secret.value).collect()
    }

    #[test]
    fn a_secret_is_found_however_its_file_is_written() {
        let utf16 = "\u{feff}DB_PASSWORD=Tr0ub4dor\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        assert_eq!(values_in(".env", &Vec::from_iter(utf16)), ["Tr0ub4dor"]);
        for (name, text) in [
            (".env", "PORT=12345679\nDB_PASSWORD=Tr0ub4dor"),
            (".env", "\u{feff}export DB_PASSWORD = \"Tr0ub4dor\" # prod\r\n\r\n"),
            (".env", "db_password='Tr0ub4dor'"),
            (".env", "DB_PASSWORD=`Tr0ub4dor`"),
            (".env", "DB_PASSWORD=Tr0ub4dor   # prod"),
            (".env", "DB_PASSWORD=Tr0ub4dor#prod"),
            (".env", "# OLD_PASSWORD=Tr0ub4dor"),
            (".env", "DATABASE_URL=postgres://app:Tr0ub4dor@db/app"),
            ("env.sh", "export A_TOKEN=Tr0ub4dor PORT=12345679;"),
            ("env.sh", "DB_PASSWORD=${DB_PASSWORD:-Tr0ub4dor}"),
            ("secrets.py", "API_KEY = 'Tr0ub4dor'"),
            ("database.yml", "production:\n  user: application\n  password: Tr0ub4dor\n"),
            ("database.yml", "password: >\n  Tr0ub4dor\n"),
            ("app.yml", "secrets:\n  db: Tr0ub4dor\n"),
            ("config.toml", "env = { MODE = \"production\", API_KEY = \"Tr0ub4dor\" }"),
            ("settings.json", r#"{"env":{"MODE":"production","api_key":["Tr0ub4dor"]}}"#),
            (".mcp.json", r#"{"args":["--verbose","--api-key","Tr0ub4dor"]}"#),
            (".npmrc", "//registry.example.org/:_authToken=Tr0ub4dor"),
            (".netrc", "machine example.org login application password Tr0ub4dor"),
            (".git-credentials", "https://application:Tr0ub4dor@example.org"),
            ("config", "[remote \"origin\"]\n\turl = https://application:Tr0ub4dor@example.org/a"),
            ("master.key", "Tr0ub4dor\n"),
        ] {
            let values = values_in(name, text.as_bytes());
            assert!(values.contains(&"Tr0ub4dor".to_owned()), "{text}: {values:?}");
            assert!(values.iter().all(|value| value.contains("Tr0ub4dor")), "{text}: {values:?}");
        }
        let escaped =
            values_in(".env", b"A_PASSWORD=\"Tr0ub\\$4dor\"\nB_PASSWORD=\"the first line\nthe second\"");
        for value in ["Tr0ub$4dor", "the first line\nthe second"] {
            assert!(escaped.contains(&value.to_owned()), "{escaped:?}");
        }
    }

    #[test]
    fn translations_references_and_data_hold_none() {
        let pages =
            Vec::from_iter((0..20).map(|n| format!(r#"{{"nextPageToken": "Tr0ub4dor4ever{n}"}}"#))).join(",");
        for (name, text) in [
            (
                "reset-password.json",
                r#"{"token": "Invalid token", "password": "Password", "secret": "JavaScript"}"#,
            ),
            (
                "external-secret.yaml",
                "spec:\n  secretKey: database_url\n  secretStoreRef:\n    name: vault-backend",
            ),
            ("prod.tfvars", "auth_mechanism = \"ldap_basic\""),
            ("pages.json", &format!("[{pages}]")),
        ] {
            assert_eq!(values_in(name, text.as_bytes()), [""; 0], "{name}");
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
