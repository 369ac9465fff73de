//! Nothing private is committed, published or exported.

use serde_json::json;

use crate::site::{Site, assert_has, assert_lacks, bash_steps, call, one_phase, shell_agent, turn, work};

const IN_FILE: &str = "Tr0ub4dor-of-the-file";
const IN_URL: &str = "Tr0ub4dor-of-a-url";
const IN_ENVIRONMENT: &str = "Tr0ub4dor-of-the-shell";
const IN_SETTINGS: &str = "Tr0ub4dor-of-the-cli";
const PLANTED: [&str; 4] = [IN_FILE, IN_URL, IN_ENVIRONMENT, IN_SETTINGS];

fn with_secrets(site: Site) -> Site {
    site.write(
        ".env",
        format!("\u{feff}DB_PASSWORD=\"{IN_FILE}\"\r\nDATABASE_URL=postgres://app:{IN_URL}@db/app\r\n"),
    );
    site.write(
        "../home/.claude/settings.json",
        json!({ "env": { "TRACKER_TOKEN": IN_SETTINGS } }).to_string(),
    );
    site.sh("echo .env > .gitignore; git add -A; git commit -qm ignore");
    site.env("DEPLOY_KEY", IN_ENVIRONMENT)
}

#[test]
fn planted_secrets_that_the_agent_reads_uses_and_quotes_get_nowhere() {
    let all = PLANTED.join(" ");
    let script = turn("work", 1, &bash_steps(&["cat $SITE/project/.env; env", &format!("echo {all} | tee config {{{{ phase.dir }}}}/notes")]))
        + &turn("work", 2, &format!(
            "{{ bash = 'echo from-the-environment > config' }}, {}, {{ outputs.name = '{all}' }}, {{ verdict = 'pass', say = '{all}' }},
             {{ say = \"<commit_message>Use {IN_FILE}\\n\\nTried {all}</commit_message>\" }}",
            call("finding", &format!("title = '{all}'"))
        ));
    for commit in ["summary", "all"] {
        let head = format!(
            "worktree = true\nevidence.commit = '{commit}'\nagent.extra_tools = ['finding']\nnotify.command = 'cat >> $SITE/published'"
        );
        let ship = "[[phase]]\nname = 'ship'\npublish = true\nrun = 'cat $AUTOPILOT_PR_BODY $AUTOPILOT_REPORT >> $SITE/published'";
        let site =
            with_secrets(Site::new(&(one_phase(&head, "outputs.name = 'string'") + ship)).script(&script));
        let job_summary = site.root.join("published");
        let site =
            site.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", job_summary.to_str().unwrap());
        let run = site
            .autopilot(&format!("run 'Rotate {IN_FILE}' --run-id r1"))
            .exits(0)
            .says("check `files`: config")
            .all();
        let gate =
            site.sh("git clone -q -b autopilot/r1 . ../clone; cd ../clone; $AUTOPILOT gate --rerun 2>&1");
        let (published, commits) = (site.read("../published"), site.sh("git log -p autopilot/r1"));
        for part in ["Tried \\[redacted\\]", r#""event":"ended""#, "# gate passed"] {
            assert_has(&published, part);
        }
        assert_has(&commits, "Use [redacted]");
        let stored = site.sh("find .git/autopilot -type f | xargs cat | tr -cd '[:print:]'");
        for secret in PLANTED {
            assert_has(&site.conversation(), secret);
            [&run, &gate, &published, &commits, &stored]
                .into_iter()
                .for_each(|text| assert_lacks(text, secret));
        }
    }
}

#[test]
fn an_export_holds_none_of_them_even_once_they_are_gone_from_where_they_were() {
    let site =
        Site::new(&one_phase("policy.secrets = ['PIN']", "")).script(&work("{ bash = 'cat .env; env' }"));
    let site = with_secrets(site).env("PIN", "declared-pin");
    site.run().exits(0);
    site.sh("$AUTOPILOT export -o ../now.tar; rm .env $HOME/.claude/settings.json; unset PIN DEPLOY_KEY ANTHROPIC_API_KEY; $AUTOPILOT export -o ../later.tar");
    for archive in ["now", "later"] {
        let held = site.sh(&format!("tr -cd '[:print:]' < ../{archive}.tar"));
        assert_has(
            &site.sh(&format!("tar xOf ../{archive}.tar --wildcards 'run/sessions/*'")),
            "TRACKER_TOKEN=[redacted]",
        );
        PLANTED
            .iter()
            .chain(&["declared-pin", crate::site::API_KEY])
            .for_each(|secret| assert_lacks(&held, secret));
    }
}

#[test]
fn secrets_in_a_file_that_appears_later_or_lies_elsewhere_are_learned() {
    let steps = bash_steps(&["cat ~/.aws/credentials", "sh $SITE/make-it"])
        + &format!(", {{ say = 'It is {IN_URL}.' }}");
    let site = Site::new(&one_phase("", "")).script(&work(&steps));
    site.write("../home/.aws/credentials", format!("[default]\naws_secret_access_key = {IN_FILE}\n"));
    site.write("../make-it", format!("mkdir config; echo 'password: {IN_URL}' > config/database.yml"));
    site.sh("echo config/ > .gitignore");
    site.run().exits(0);
    assert_lacks(&site.read("e2e-evidence/r1/transcript.jsonl"), IN_FILE);
    assert_has(&site.read("e2e-evidence/r1/report.md"), "It is [redacted].");
}

#[test]
fn a_password_that_the_project_has_committed_is_no_secret() {
    let test = "DB=postgres://ci:ci-pass1@localhost/leapyear sh test.sh";
    let site = Site::new(&shell_agent(&format!("inputs.test.default = '{test}'"), "echo leapyear > new", ""));
    site.sh("echo .env > .gitignore; echo DB_PASSWORD=leapyear > .env");
    site.run().exits(0);
    assert_eq!(site.report()["inputs"]["test"], test);
}

#[test]
fn a_check_whose_name_holds_a_secret_is_masked_and_still_counts() {
    let site = Site::new("").env("API_TOKEN", IN_ENVIRONMENT);
    site.write(
        "../w.toml",
        format!("[[phase]]\nname = 'a'\ncheck = [{{ run = 'true {IN_ENVIRONMENT}', final = true }}]"),
    );
    site.autopilot("run --run-id r1 --workflow ../w.toml")
        .exits(0)
        .says("passed, verified")
        .never_says(IN_ENVIRONMENT);
    assert_lacks(&site.sh("find e2e-evidence .git/autopilot -type f | xargs cat"), IN_ENVIRONMENT);
    assert_has(&site.read("e2e-evidence/r1/summary.txt"), r#""a: true [redacted]" = "passed (exit 0)""#);
}

#[test]
fn a_new_file_that_is_private_or_large_fails_the_attempt_until_it_is_removed_or_allowed() {
    let leaves = "echo TOKEN=abc > .env.local; head -c 30000000 /dev/zero > dump.sql; ssh-keygen -q -t ed25519 -N '' -f deploy
                  echo 'API_KEY=' > .env.example; head -c 4000000 /dev/zero > lock";
    let script =
        turn("work", 1, &bash_steps(&[leaves])) + &turn("work", 2, &bash_steps(&["rm .env.local deploy"]));
    let site = Site::new(&one_phase("", "attempts = 2")).script(&script);
    site.autopilot("run --run-id r1 --worktree").exits(1).says("29 MiB");
    assert_has(
        &site.conversation(),
        ".env.local is a new file that looks like credentials, deploy holds a private key, dump.sql is a new file of 29 MiB; delete",
    );
    site.write("autopilot.toml", one_phase("policy.allow_files = ['*.sql']", "attempts = 2"));
    site.autopilot("resume --reload").exits(0);
    assert_eq!(
        site.sh("git diff --name-only main autopilot/r1 -- ':!e2e-evidence'"),
        ".env.example\ndeploy.pub\ndump.sql\nlock"
    );
}

#[test]
fn the_users_untracked_credentials_and_large_files_reach_neither_a_branch_nor_the_repository() {
    let workflow = shell_agent("", "touch new", "") + "[[phase]]\nname = 'ship'\npublish = true";
    for options in ["", "--worktree"] {
        let site = Site::new(&workflow);
        site.sh(&format!(
            "echo DB_PASSWORD={IN_FILE} > .env; head -c 60000000 /dev/urandom > video; touch draft"
        ));
        site.autopilot(&format!("run --run-id r1 --allow-dirty {options}")).exits(0).says("hold credentials");
        assert_eq!(site.sh("git diff --name-only main autopilot/r1 -- ':!e2e-evidence'"), "draft\nnew");
        assert!(site.sh("du -sk .git | cut -f1").parse::<u32>().unwrap() < 5000);
        assert_has(&site.read(".env"), IN_FILE);
    }
}

#[test]
fn a_secret_is_kept_out_of_the_work_wherever_it_came_from_and_wherever_it_is_put() {
    let in_submodule = "git init -q ../api; cd ../api; echo .env > .gitignore; git add -A; git commit -qm a; cd ../project
        git -c protocol.file.allow=always submodule -q add ../api; git commit -qm api; echo API_TOKEN=$S > api/.env";
    for (planted, used) in [
        ("echo DB_PASSWORD=$S > .env", "echo $S > conf"),
        (in_submodule, "echo $S > conf"),
        ("git remote add origin https://me:$S@example.invalid/a", "git remote get-url origin > conf"),
        ("echo DB_PASSWORD=$S > .env; echo mine > conf", "echo $S >> conf"),
        ("echo DB_PASSWORD=$S > .env", "echo $S | iconv -t utf-16 > conf"),
        ("echo DB_PASSWORD=$S > .env", "ln -s $S conf"),
        ("echo DB_PASSWORD=$S > .env", "touch conf-$S"),
    ] {
        let site = Site::new(&shell_agent("", used, "attempts = 1")).env("S", IN_FILE);
        site.sh(planted);
        site.run().exits(1).says("check `files`: conf").never_says(IN_FILE);
    }
}

#[test]
fn a_secret_in_the_users_own_edit_is_not_taken_onto_a_branch() {
    let site = with_secrets(Site::new(&shell_agent("", "touch new", "")));
    site.sh(&format!("echo {IN_FILE} >> README.md"));
    site.autopilot("run --worktree --allow-dirty").exits(3).says("DB_PASSWORD");
}

#[test]
fn files_that_are_only_moved_and_settings_that_only_sound_secret_get_through() {
    let line =
        "mkdir assets; git mv model.bin test.p12 assets; echo Dev_Pass_123 86400000 > notes; cat notes";
    let site = Site::new(&shell_agent("", line, "attempts = 1"));
    site.sh("head -c 6000000 /dev/zero > model.bin; echo x > test.p12; echo .env > .gitignore
             printf 'DB_PASSWORD=Dev_Pass_123\\n' | tee .env > .env.example; echo TOKEN_EXPIRES_IN=86400000 >> .env
             git add -A; git commit -qm more");
    site.run().exits(0).never_says("redacted");
    assert_has(&site.read("e2e-evidence/r1/report.md"), "Dev_Pass_123 86400000");
}

#[test]
fn a_secret_that_is_learned_after_it_was_quoted_reaches_no_commit_and_no_pull_request() {
    let later = "[[phase]]\nname = 'later'\nrun = 'echo \"DB_PASSWORD=$S\" > .env'\n[[phase]]\nname = 'ship'\npublish = true";
    let site =
        Site::new(&(shell_agent("evidence.commit = 'all'", "echo \"I have tried $S here\"", "") + later));
    let site = site.env("S", "Tr0ub_4d&or*Zq77");
    site.sh("echo .env > .gitignore; git add -A; git commit -qm ignore");
    site.run().exits(0);
    let published = site.sh("git log -p autopilot/r1; cat .git/autopilot/runs/r1/pull-request.md");
    assert_has(&published, "I have tried [redacted] here");
    assert_lacks(&published, "Zq77");
}

#[test]
fn what_was_recorded_before_it_became_a_secret_is_not_exported_and_the_run_still_resumes() {
    let print = "cat $SITE/value";
    let check = format!("[[phase.check]]\nrun = '{print}; test -e $SITE/go'\nfinal = true");
    let site = Site::new(&shell_agent("", print, &format!("attempts = 1\n{check}")));
    site.write("../value", "plain-words-of-a-secret\n");
    site.autopilot("run 'Use plain-words-of-a-secret' --run-id r1").exits(1);
    site.sh("MY_API_TOKEN=$(cat ../value) $AUTOPILOT export -o ../r1.tar");
    assert_has(&site.sh("cat .git/autopilot/runs/r1/blobs/*"), "plain-words");
    assert_lacks(&site.sh("strings ../r1.tar"), "plain-words");
    site.touch("go");
    site.sh("git clone -q . ../other; cd ../other; $AUTOPILOT import ../r1.tar; $AUTOPILOT resume r1");
    assert_has(&site.sh("cat ../other/e2e-evidence/r1/transcript.jsonl"), "[redacted");
}
