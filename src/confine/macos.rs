//! Confinement by `sandbox-exec`.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use super::{Confinement, Rule};

/// Of the rules of a profile that match, the last one decides. Paths are passed as parameters, so none needs quoting.
pub fn command(confinement: &Confinement, program: &OsStr) -> Command {
    let mut profile = concat!(
        "(version 1)(allow default)(deny file-write*)",
        r#"(allow file-write* (subpath "/dev") (subpath "/private/var/folders"))"#,
        r#"(deny file-write* (regex "^/dev/r?disk"))"#
    )
    .to_owned();
    let mut command = Command::new("/usr/bin/sandbox-exec");
    for (number, (place, rule)) in confinement.rules.iter().enumerate() {
        let verb = if *rule == Rule::Writable { "allow" } else { "deny" };
        profile += &format!(r#"({verb} file-write* (subpath (param "PLACE_{number}")))"#);
        let mut parameter = OsString::from(format!("-DPLACE_{number}="));
        parameter.push(place);
        command.arg(parameter);
    }
    command.arg("-p").arg(profile).arg("--").arg(program);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_for_a_longer_path_comes_later() {
        let confinement =
            Confinement::default().allow(["/w/h/c".into(), "/w".into()]).protect(["/w/h".into()]);
        let command = command(&confinement, "true".as_ref());
        let words: Vec<&str> = command.get_args().map(|word| word.to_str().unwrap()).collect();
        assert_eq!(words[..4], ["-DPLACE_0=/w", "-DPLACE_1=/w/h", "-DPLACE_2=/w/h/c", "-p"]);
        let rules = pattern!(r#"\((\w+) file-write\* \(subpath \(param "PLACE_(\d)"#).captures_iter(words[4]);
        assert_eq!(
            Vec::from_iter(rules.map(|it| format!("{} {}", &it[1], &it[2]))),
            ["allow 0", "deny 1", "allow 2"]
        );
    }
}
