//! Ordinary work succeeds under confinement. Each tool is the real one, starts in a new home directory, and takes a
//! dependency from a local source into its usual cache.

use serde_json::json;

use crate::site::{Site, repository};

fn with(programs: &[&str]) -> Site {
    Site::at_home("").with_tools(programs)
}

/// Runs `line` as a final check that is confined, and requires that it prints 42 and that no write is refused.
#[track_caller]
fn passes(site: &Site, line: &str) {
    let check = json!(format!("set -e; touch ~/outside 2>/dev/null && exit 1; {line}"));
    site.write(
        "autopilot.toml",
        format!("[[phase]]\nname = 'a'\nattempts = 1\ncheck = [{{ run = {check}, expect = '(?m)^42$' }}]"),
    );
    let outcome = site.run();
    let log = site.sh("cat e2e-evidence/r1/a/attempt-1/*.log");
    assert!(outcome.code == Some(0) && !outcome.all().contains("refused"), "{}\n{log}", outcome.all());
    assert!(!site.has("../home/outside"));
}

#[test]
fn cargo() {
    let site = with(&["cargo", "rustc"]);
    site.write("../dep/Cargo.toml", "[package]\nname = 'dep'\nedition = '2021'\nversion = '1.0.0'");
    site.write("../dep/src/lib.rs", "pub const N: u8 = 42;");
    site.sh("cd ../dep; git init -q; git add -A; git commit -qm dep");
    let dependency = format!("dep.git = 'file://{}/dep'", site.root.display());
    site.write(
        "Cargo.toml",
        format!("[workspace]\n[package]\nname = 'app'\nedition = '2021'\n[dependencies]\n{dependency}"),
    );
    site.write("src/main.rs", "fn main() { println!(\"{}\", dep::N) }");
    passes(&site, "cargo run");
    assert!(site.has("../home/.cargo/git/db"));
}

fn with_package(site: &Site) {
    site.write("../package/package.json", r#"{ "name": "dep", "version": "1.0.0" }"#);
    site.write("../package/index.js", "console.log('42')");
    site.write("package.json", r#"{ "name": "app", "dependencies": { "dep": "file:../dep.tgz" } }"#);
    site.sh("cd ..; tar czf dep.tgz package");
}

#[test]
fn npm() {
    let site = with(&["node", "npm"]);
    with_package(&site);
    passes(&site, "npm install --offline --no-audit; node -e 'require(\"dep\")'");
    assert!(site.has("../home/.npm/_cacache"));
}

#[test]
fn pnpm() {
    let site = with(&["node", "pnpm"]).env("npm_config_update_notifier", "false");
    with_package(&site);
    // A home directory under /tmp gets a mount of its own. pnpm can't link across that, and would take another store.
    let is_under_tmp = ["/tmp", "/var/tmp"].iter().any(|dir| site.root.starts_with(dir));
    let store = if is_under_tmp { "--store-dir ~/.local/share/pnpm/store" } else { "" };
    passes(&site, &format!("pnpm install --offline {store}; node -e 'require(\"dep\")'"));
    assert_ne!(site.sh("find ~ -path '*pnpm/store/*' -type f"), "");
}

/// With a wheel in `../wheels`, and `../python` as a Python that has pip.
fn with_wheel() -> Site {
    let site = with(&["uv"]);
    let python = repository().join("target/tools/python/bin/python3").canonicalize().unwrap();
    std::os::unix::fs::symlink(python, site.root.join("bin/python3")).unwrap();
    site.write("../wheel/dep.py", "print(42)");
    site.write("../wheel/dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n");
    site.write(
        "../wheel/dep-1.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    site.write("../wheel/dep-1.dist-info/RECORD", "");
    site.sh("mkdir ../wheels; cd ../wheel; python3 -m zipfile -c ../wheels/dep-1-py3-none-any.whl *");
    site
}

#[test]
fn pip_in_an_active_environment_outside_the_project() {
    let site = with_wheel();
    site.sh("python3 -m venv ~/env");
    let environment = site.root.join("home/env");
    let site = site.env("VIRTUAL_ENV", environment.to_str().unwrap());
    passes(
        &site,
        "~/env/bin/pip install --no-index --find-links ../wheels dep; ~/env/bin/python -c 'import dep'",
    );
}

#[test]
fn uv() {
    let site = with_wheel();
    site.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3'\ndependencies = ['dep']",
    );
    let rest = "--offline --no-index --find-links ../wheels python -c 'import dep'";
    passes(&site, &format!("uv run {rest} && uv tool run --with dep {rest}"));
    assert!(site.has("../home/.cache/uv"));
}

#[test]
fn go() {
    let site = with_wheel();
    let site = site.with_tools(&["go"]);
    site.write("../source/example.test/dep@v1.0.0/go.mod", "module example.test/dep\n");
    site.write("../source/example.test/dep@v1.0.0/dep.go", "package dep\nconst N = 42\n");
    site.write("../proxy/example.test/dep/@v/v1.0.0.mod", "module example.test/dep\n");
    site.write("../proxy/example.test/dep/@v/v1.0.0.info", r#"{ "Version": "v1.0.0" }"#);
    let pack = "import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], 'w'); [z.write(f) for f in sys.argv[2:]]; z.close()";
    site.sh(&format!(
        "cd ../source; python3 -c \"{pack}\" ../proxy/example.test/dep/@v/v1.0.0.zip example.test/*/*"
    ));
    site.write("go.mod", "module app\ngo 1.19\nrequire example.test/dep v1.0.0\n");
    site.write("main.go", "package main\nimport \"example.test/dep\"\nfunc main() { println(dep.N) }\n");
    let proxy = format!("file://{}/proxy", site.root.display());
    let site = site.env("GOPROXY", &proxy).env("GOSUMDB", "off").env("GOFLAGS", "-mod=mod -modcacherw");
    passes(&site, "go run .");
    assert!(site.has("../home/go/pkg/mod/example.test"));
}

#[test]
fn a_headless_browser() {
    // Chromium puts a socket there, and a socket's path has to be short.
    let site = with(&["chromium"]).without_env("TMPDIR");
    site.write("page.html", "<script>document.write('answer\\n' + 6 * 7 + '\\n')</script>");
    let as_root = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let offline = "--host-resolver-rules='MAP * ~NOTFOUND'";
    passes(
        &site,
        &format!("chromium --headless {as_root} {quiet} {offline} --dump-dom file://$PWD/page.html"),
    );
}
