//! Confinement by Landlock.
//!
//! Landlock only allows, and what it allows in a directory holds for everything below. So a protected place inside a
//! writable one, such as a checkout under /tmp, is mounted read-only in a namespace of the command's own.

use std::fs;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{getegid, geteuid};

use super::{Confinement, Rule};

pub fn restrict_this_process(confinement: &Confinement) -> io::Result<()> {
    if let Some((inner, outer)) = confinement.protected_within_writable().next() {
        mount_read_only(confinement).map_err(|error| {
            io::Error::other(format!(
                "{} lies inside {}, where commands may write, and no mount namespace can be made to protect it ({error})",
                inner.display(),
                outer.display()
            ))
        })?;
    }
    apply_landlock(confinement).map_err(|error| {
        io::Error::other(format!("Landlock is not available; it needs Linux 5.19 or later ({error})"))
    })
}

fn apply_landlock(confinement: &Confinement) -> Result<(), RulesetError> {
    // Before version 2, Landlock refuses every rename between directories. Version 3 also covers truncation.
    let all_writes = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(all_writes)?
        .create()?
        .add_rules(path_beneath_rules(confinement.places(Rule::Writable), all_writes))?
        .add_rules(path_beneath_rules(kernel_files(), AccessFs::WriteFile | AccessFs::Truncate))?
        .restrict_self()
        .map(drop)
}

/// Devices other than disks, and /proc, where a browser sets up its own sandbox.
fn kernel_files() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let devices = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_char_device()));
    devices.map(|entry| entry.path()).chain(["/dev/dri", "/dev/pts", "/proc"].map(PathBuf::from))
}

fn mount_read_only(confinement: &Confinement) -> io::Result<()> {
    let (user, group, working_dir) = (geteuid(), getegid(), std::env::current_dir()?);
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    change_mount(Path::new("/"), MsFlags::MS_SLAVE | MsFlags::MS_REC)?;

    let protected: Vec<&Path> = confinement.protected_within_writable().map(|(inner, _)| inner).collect();
    // A writable place inside a protected one gets a mount too, which stays writable.
    let needs_mount = |place: &Path, rule: Rule| match rule {
        Rule::Protected => protected.contains(&place),
        Rule::Writable => protected.iter().any(|outer| place.starts_with(outer)) && place.exists(),
    };
    for (place, _) in confinement.rules.iter().filter(|(place, rule)| needs_mount(place, **rule)) {
        mount(Some(place), place, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
    }
    for place in protected {
        change_mount(
            place,
            MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | locked_flags(place)?,
        )?;
    }
    // The old working directory lies under the new mounts, and would lead around them.
    std::env::set_current_dir(working_dir)
}

fn change_mount(place: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(None::<&str>, place, None::<&str>, flags, None::<&str>)
}

/// The flags that a user namespace may not take off a mount.
fn locked_flags(place: &Path) -> nix::Result<MsFlags> {
    let present = statvfs(place)?.flags();
    let pairs = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    Ok(pairs.into_iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| flag).collect())
}
