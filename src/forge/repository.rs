//! Which repository on GitHub a git remote stands for.

use super::Error;
use crate::workspace::RemoteSettings;

const GITHUB: &str = "github.com";

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub host: String,
    pub owner: String,
    pub name: String,
    /// Whether the user has said that it is on GitHub.
    is_named: bool,
}

pub struct Choice {
    pub repository: Repository,
    pub head_owner: String,
    pub base_remote: String,
}

fn default_host() -> String {
    std::env::var("GH_HOST").ok().filter(|host| !host.is_empty()).unwrap_or_else(|| GITHUB.to_owned())
}

impl Repository {
    fn of_url(url: &str) -> Option<Self> {
        let form = pattern!(
            r"^(?:\w[\w+]*://(?:[^/@]*@)?([^/:]+)(?::\d+)?/|(?:[^/@]*@)?([^/:]+):/?)([\w.-]+)/([\w.-]+?)(?:\.git)?/?$"
        );
        let found = form.captures(url)?;
        let host = found.get(1).or(found.get(2))?.as_str().to_lowercase();
        // People with several accounts give the host other names in their settings of SSH, such as `github.com-work`.
        let is_alias =
            pattern!(r"^(?:(?:ssh|www)\.github\.com|github(?:\.com)?[-_][\w-]+|github)$").is_match(&host);
        let host = if is_alias { GITHUB.to_owned() } else { host };
        Some(Self { host, owner: found[3].to_owned(), name: found[4].to_owned(), is_named: false })
    }

    /// `[HOST/]OWNER/NAME` or an address, as `gh` takes it.
    fn named(text: &str) -> Option<Self> {
        let url = match text.matches('/').count() {
            _ if text.contains(':') => text.to_owned(),
            1 => format!("https://{}/{text}", default_host()),
            _ => format!("https://{text}"),
        };
        Some(Self { is_named: true, ..Self::of_url(&url)? })
    }

    fn of_remote(remote: &RemoteSettings) -> Option<Self> {
        let found = Vec::from_iter(remote.urls.iter().filter_map(|url| Self::of_url(url)));
        found.iter().find(|it| it.is_surely_github()).or(found.last()).cloned()
    }

    pub fn is_surely_github(&self) -> bool {
        self.is_named || [GITHUB, &default_host()].contains(&self.host.as_str())
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.owner.eq_ignore_ascii_case(&other.owner) && self.name.eq_ignore_ascii_case(&other.name)
    }
}

/// As `gh` chooses: the `named` repository, else its default one, else `upstream`, else the one that is pushed to.
pub fn choose(remotes: &[RemoteSettings], pushed_to: &str, named: Option<&str>) -> Result<Choice, Error> {
    let own = remotes
        .iter()
        .find(|it| it.name == pushed_to)
        .ok_or_else(|| Error::NoRemote(pushed_to.to_owned()))?;
    let head = Repository::of_remote(own);
    let on_same_host = |remote| {
        Repository::of_remote(remote).filter(|it| head.as_ref().is_some_and(|head| head.host == it.host))
    };
    let chosen = remotes
        .iter()
        .filter(|it| it.is_default_of_gh)
        .chain(remotes.iter().filter(|it| it.name == "upstream"));
    let repository =
        named.and_then(Repository::named).or(chosen.filter_map(on_same_host).next()).or(head.clone());
    let repository = repository.ok_or_else(|| Error::NotOnGithub(pushed_to.to_owned()))?;
    let has_it =
        |remote: &&RemoteSettings| Repository::of_remote(remote).is_some_and(|it| it.is_same_as(&repository));
    Ok(Choice {
        head_owner: head.map_or_else(|| repository.owner.clone(), |head| head.owner),
        base_remote: [own].into_iter().chain(remotes).find(has_it).unwrap_or(own).name.clone(),
        repository,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(name: &str, url: &str) -> RemoteSettings {
        RemoteSettings { name: name.to_owned(), urls: [url, url].map(String::from), is_default_of_gh: false }
    }

    #[test]
    fn each_form_of_address_gives_the_repository() {
        for url in [
            "https://github.com/acme/my.app",
            "https://x-access-token:secret@github.com/acme/my.app.git/",
            "git@github.com:acme/my.app.git",
            "ssh://git@ssh.github.com:443/acme/my.app.git",
            "github.com-work:acme/my.app",
        ] {
            let found = Repository::of_url(url).unwrap();
            assert_eq!([found.host, found.owner, found.name], ["github.com", "acme", "my.app"], "{url}");
        }
        for url in ["../origin", "/srv/git/app.git", "file:///srv/app.git"] {
            assert_eq!(Repository::of_url(url), None, "{url}");
        }
    }

    #[test]
    fn the_pull_requests_of_a_fork_go_upstream() {
        let remotes =
            [remote("origin", "git@github.com:me/app"), remote("upstream", "https://github.com/acme/app")];
        let Choice { repository, head_owner, base_remote } = choose(&remotes, "origin", None).unwrap();
        assert_eq!([repository.owner, head_owner, base_remote], ["acme", "me", "upstream"]);
        assert_eq!(choose(&remotes, "origin", Some("me/app")).unwrap().base_remote, "origin");
    }
}
