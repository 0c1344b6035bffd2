//! Another process that uses the library: this binary again, taking orders on its standard input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fairlock::blocking::{Client, Guard, Ticket};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use super::site::{Site, try_lock};
use crate::support::{LIMIT, rerun, signal, spawn_bound};

const ROLE: &str = "FAIRLOCK_TEST_HELPER";
const ENTRY: &str = "local::helper::another_process_holds_until_it_releases";

pub struct Helper {
    child: Child,
    line: BufReader<UnixStream>,
}

impl Helper {
    pub fn start() -> Self {
        Self::spawn(rerun(ENTRY))
    }

    /// A helper that alone sees a tmpfs with these options on `path`.
    pub fn with_tmpfs(path: &Path, options: &'static std::ffi::CStr) -> Self {
        let path = std::ffi::CString::new(path.to_str().unwrap()).unwrap();
        let mut command = rerun(ENTRY);
        // SAFETY: between fork and exec the closure makes three system calls and does not allocate.
        unsafe {
            command.pre_exec(move || {
                rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS)?;
                mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
                Ok(mount(c"tmpfs", &*path, c"tmpfs", MountFlags::empty(), options)?)
            });
        }
        Self::spawn(command)
    }

    fn spawn(mut command: Command) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(LIMIT)).unwrap();
        command.env(ROLE, "1").stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        Self { child: spawn_bound(command), line: BufReader::new(ours) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Where this process can reach what the helper sees at `path`.
    pub fn view_of(&self, path: &Path) -> std::path::PathBuf {
        format!("/proc/{}/root{}", self.pid(), path.display()).into()
    }

    pub fn send(&mut self, order: &str) {
        self.line.get_ref().write_all(format!("{order}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn reply(&mut self) -> String {
        let mut reply = String::new();
        self.line.read_line(&mut reply).expect("the helper's reply");
        reply.trim_end().into()
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str) -> String {
        self.send(order);
        self.reply()
    }

    /// The number in the next reply, which must be a success.
    #[track_caller]
    pub fn success(&mut self) -> u64 {
        let reply = self.reply();
        reply.parse().unwrap_or_else(|_| panic!("the helper said {reply:?}"))
    }

    #[track_caller]
    pub fn order(&mut self, order: &str) -> u64 {
        self.send(order);
        self.success()
    }

    #[track_caller]
    pub fn fails(&mut self, order: &str, kind: &str, text: &str) {
        let reply = self.ask(order);
        assert!(reply.starts_with(kind) && reply.contains(text), "{reply}");
    }

    /// Returns once every thread has stopped.
    pub fn stop(&self) {
        signal(&self.child, Signal::STOP);
        let options = WaitOptions::UNTRACED | WaitOptions::NOHANG;
        let status = rustix::process::waitpid(Some(Pid::from_child(&self.child)), options);
        assert!(status.unwrap().unwrap().1.stopped(), "the helper ended by itself");
    }

    pub fn resume(&self) {
        signal(&self.child, Signal::CONT);
    }

    /// Leaves any child of the helper alive, until this is dropped.
    pub fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the helper ended by itself");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Default)]
struct Servant {
    client: Option<Client>,
    guards: Vec<Guard>,
    tickets: VecDeque<Ticket>,
}

impl Servant {
    fn serve(mut self) -> ! {
        // SAFETY: this restores the default action, as many programs do, and takes no pointer.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut replies = File::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
        for order in io::stdin().lines().map_while(Result::ok) {
            let reply = match self.obey(&order.split(' ').collect::<Vec<_>>()) {
                Ok(number) => format!("{number}\n"),
                Err(error) => format!("{error:?}\n"),
            };
            replies.write_all(reply.as_bytes()).unwrap();
        }
        std::process::exit(0)
    }

    fn client(&self) -> &Client {
        self.client.as_ref().expect("connect comes first")
    }

    fn keep(&mut self, guard: Guard) -> u64 {
        self.guards.push(guard);
        self.guards.last().unwrap().fence()
    }

    fn obey(&mut self, order: &[&str]) -> fairlock::Result<u64> {
        match *order {
            ["connect", address] => self.client = Some(Client::connect(address)?),
            ["close"] => self.client().close()?,
            ["lock", name] => return Ok(self.keep(self.client().mutex(name)?.lock().wait()?)),
            ["lock", name, label] => {
                return Ok(self.keep(self.client().mutex(name)?.lock().label(label).wait()?));
            }
            ["slot", name] => return Ok(self.keep(self.client().semaphore(name, 2)?.acquire().wait()?)),
            ["try", name] => return Ok(self.keep(try_lock(self.client(), name)?)),
            ["release"] => self.guards.pop().unwrap().release()?,
            ["lost"] => return Err(self.guards[0].lost()),
            ["revoked"] => self.guards[0].revoked(),
            ["revoke", name] => return Ok(self.client().revoke(name, None)?.len() as u64),
            ["evict", name] => return Ok(self.client().force_revoke(name, None)?.len() as u64),
            ["nag", name] => loop {
                drop(try_lock(self.client(), name));
            },
            ["fork"] => self.fork(),
            ["become", user, group] => become_user(user.parse().unwrap(), group.parse().unwrap()),
            ["cd", path] => std::env::set_current_dir(path).unwrap(),
            ["descriptors", most] => {
                let limit =
                    Rlimit { current: most.parse().ok(), ..rustix::process::getrlimit(Resource::Nofile) };
                rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
            }
            ["join", name, count] => return self.join(name, count.parse().unwrap()),
            ["serve", count] => return self.serve_tickets(count.parse().unwrap()),
            _ => panic!("unknown order {order:?}"),
        }
        Ok(0)
    }

    /// Gives the length of the queue.
    fn join(&mut self, name: &str, count: usize) -> fairlock::Result<u64> {
        let mutex = self.client().mutex(name)?;
        for _ in 0..count {
            self.tickets.push_back(mutex.enqueue()?);
        }
        Ok(self.client().queue(name)?.len() as u64)
    }

    /// Hands the lock on from the latest guard to the oldest tickets. Gives the number that still wait.
    fn serve_tickets(&mut self, count: usize) -> fairlock::Result<u64> {
        for ticket in self.tickets.drain(..count) {
            let fence = self.guards.pop().unwrap().fence();
            let guard = ticket.wait()?;
            assert!(guard.fence() > fence);
            self.guards.push(guard);
        }
        Ok(self.tickets.len() as u64)
    }

    /// The child drops its guards and client, and lives until the test hangs up. It has done that on return.
    fn fork(&mut self) {
        let (mut done, writer) = io::pipe().unwrap();
        // SAFETY: the child only drops inherited handles, which the library allows, and waits.
        if unsafe { libc::fork() } == 0 {
            drop((std::mem::take(self), writer));
            let input = rustix::stdio::stdin();
            let _ = rustix::event::poll(
                &mut [rustix::event::PollFd::new(&input, rustix::event::PollFlags::RDHUP)],
                None,
            );
            // SAFETY: `_exit` takes no pointer and does not return.
            unsafe { libc::_exit(0) }
        }
        drop(writer);
        io::copy(&mut done, &mut io::sink()).unwrap();
    }
}

/// A user with a group of its own, one other group, and the strictest usual umask.
fn become_user(user: u32, group: u32) {
    // SAFETY: `setgroups` reads the one group that it is told of, and the others take no pointer.
    unsafe {
        libc::umask(0o077);
        assert_eq!((libc::setgroups(1, &group), libc::setgid(user), libc::setuid(user)), (0, 0, 0));
    }
}

/// In a helper process, this test is the way in.
#[test]
fn another_process_holds_until_it_releases() {
    if std::env::var_os(ROLE).is_some() {
        Servant::default().serve();
    }
    let site = Site::new();
    let (mut holder, client) = (site.helper(), site.client());
    let fence = holder.order("lock a");
    assert_eq!(try_lock(&client, "a").unwrap_err().kind(), fairlock::ErrorKind::Busy);
    assert_eq!(client.queue("a").unwrap()[0].pid(), Some(holder.pid()));
    holder.order("release");
    assert!(try_lock(&client, "a").unwrap().fence() > fence);
}
