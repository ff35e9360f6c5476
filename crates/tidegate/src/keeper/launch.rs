//! Starting the command itself.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd::{Gid, Pid, Uid, User, geteuid};

use super::Orders;

struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

/// Gives the process that leads the command's group, or the reason that there is none.
/// `announce` runs in that process, before its program.
#[expect(unsafe_code, reason = "std has no safe way to run code in a child")]
pub(super) fn launch(
    orders: Orders,
    announce: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> Result<Pid, String> {
    let Orders { arguments, dir, user, env, input, .. } = orders;
    if !dir.is_dir() {
        return Err(format!("the folder {} does not exist", dir.display()));
    }
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]).current_dir(&dir).env_clear().stdin(Stdio::piped()).process_group(0);
    let account = user.map(|name| account(&name, &mut command)).transpose()?.flatten();
    command.envs(env);
    // SAFETY: the keeper has one thread here, so the child inherits no lock that is held.
    unsafe { command.pre_exec(announce) };
    before_exec(&mut command, account);
    let mut child = command
        .spawn()
        .map_err(|error| format!("can't start {} in {}: {error}", arguments[0], dir.display()))?;
    let mut stdin = child.stdin.take().expect("it was piped");
    // A command need not read its input, so this may block for good or fail.
    let _ = std::thread::Builder::new().spawn(move || stdin.write_all(format!("{input}\n").as_bytes()));
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// `None` if it is the keeper's own.
fn account(name: &str, command: &mut Command) -> Result<Option<Account>, String> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)));
    let user = found.ok().flatten().ok_or_else(|| format!("there is no user {name}"))?;
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    if user.uid == geteuid() {
        return Ok(None);
    } else if !geteuid().is_root() {
        return Err(format!("only a node that runs as root can run a command as {name}"));
    }
    let groups = groups(&user).map_err(|error| format!("can't list the groups of {name}: {error}"))?;
    Ok(Some(Account { uid: user.uid, gid: user.gid, groups }))
}

#[cfg(target_os = "linux")]
fn groups(user: &User) -> io::Result<Vec<Gid>> {
    Ok(nix::unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?)
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "std has no safe way to set a child's groups or death signal")]
fn before_exec(command: &mut Command, account: Option<Account>) {
    let prepare = move || {
        if let Some(Account { uid, gid, groups }) = &account {
            nix::unistd::setgroups(groups)?;
            nix::unistd::setgid(*gid)?;
            nix::unistd::setuid(*uid)?;
        }
        // Last, since a change of user clears it. It covers a keeper that is killed with its node.
        Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?)
    };
    // SAFETY: the keeper has one thread here, and the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

#[cfg(not(target_os = "linux"))]
fn groups(_: &User) -> io::Result<Vec<Gid>> {
    Ok(Vec::new())
}

#[cfg(not(target_os = "linux"))]
fn before_exec(command: &mut Command, account: Option<Account>) {
    if let Some(Account { uid, gid, .. }) = account {
        command.uid(uid.as_raw()).gid(gid.as_raw());
    }
}
