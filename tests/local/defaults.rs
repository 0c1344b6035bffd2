//! Where the locks are when no address is given: `/etc/fairlock/url`, and the user's own directory.
//!
//! Each script is process 1 of a machine of its own, so the real `/etc` and `/var/tmp` are never touched.

#![cfg(feature = "cli")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use fairlock::{ClientBuilder, ErrorKind};

use crate::support::{Port, scratch_dir, spawn_bound, this_test, wait_for};

const ROLE: &str = "FAIRLOCK_TEST_ON_A_MACHINE";

/// `where` prints the address in use. `says` prints a command's exit code, and its message unless that has the text.
/// `inside` runs a command in a mount namespace that its first argument sets up. The binary is copied to where any
/// user can run it.
const PRELUDE: &str = r#"
set -e
mount -t tmpfs -o mode=1777 scratch "$PWD"; cd "$PWD"
mkdir bin etc work; cp "$FAIRLOCK" bin/fairlock; PATH=$PWD/bin:$PATH
mount -t overlay -o "lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/work" etc /etc
rm -rf /etc/fairlock
mount -t tmpfs -o mode=1777 machine /var/tmp
set +e
exec 2>&1
umask 022
url=/etc/fairlock/url
set_url() { mkdir -p /etc/fairlock; printf "$@" > $url; }
where() { "$@" fairlock status --json 2> /dev/null | grep -o '"url": *"[^"]*' | sed "s/.*\"//; s|$PWD|.|"; }
says() { local text=$1; shift; said=$("$@" 2>&1); echo $?; [[ $said = *"$text"* ]] || echo "[$said]"; }
user='setpriv --reuid=61001 --regid=61001 --clear-groups'
inside() { unshare --mount bash -ec "$1"'; "$@"' inside "${@:2}"; }
"#;

#[track_caller]
pub fn on_a_machine(script: &str, expected: &str) {
    let scratch = scratch_dir();
    for directory in scratch.path().ancestors().take(2) {
        fs::set_permissions(directory, Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-c"]);
    // Without the `exit`, bash would become the last command.
    command.arg(format!("{PRELUDE}{script}\nexit"));
    command.current_dir(scratch.path()).stdin(Stdio::null()).stdout(Stdio::piped());
    command.env("FAIRLOCK", env!("CARGO_BIN_EXE_fairlock"));
    command.env("SUITE", std::env::current_exe().unwrap()).env("TEST", this_test());
    command.env("PYTHON", concat!(env!("CARGO_MANIFEST_DIR"), "/target/python-dev/bin/python"));
    command.env_remove("FAIRLOCK_URL").env_remove("FAIRLOCK_HELD").env_remove("SUDO_UID");
    let mut child = spawn_bound(command);
    wait_for(script, || child.try_wait().unwrap());
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(Vec::from_iter(output.split_whitespace()).join(" "), expected, "on:\n{script}");
}

#[test]
#[ignore = "needs root"]
fn the_file_gives_every_user_one_default_and_an_address_comes_first() {
    on_a_machine(
        r#"where; where $user; mkdir /etc/fairlock; where
           mkdir -m 777 team other; set_url "$PWD/team\n"; where; where $user
           fairlock run job setpriv --reuid=61001 env -u FAIRLOCK_HELD fairlock run -qn job true; echo $?
           fairlock run --url ./other job true; FAIRLOCK_URL=./other where
           : > $url; FAIRLOCK_URL=./other where; fairlock run --url ./other job echo ran"#,
        "/var/tmp/fairlock-0 /var/tmp/fairlock-61001 /var/tmp/fairlock-0 ./team ./team 75 ./other ./other ran",
    );
}

#[test]
#[ignore = "needs root"]
fn the_file_means_the_same_however_it_was_saved() {
    on_a_machine(
        r#"for form in %s '%s\r\n' '\xef\xbb\xbf%s\r\n' '\n \n\t %s \t\n\n' '\r%s\r' 'file://%s/\n'; do
               set_url "$form" "$PWD/a b"; where
           done
           mv $url real; ln -s "$PWD/real" $url; where"#,
        &["./a b"; 7].join(" "),
    );
}

#[test]
#[ignore = "needs root"]
fn a_bad_file_is_named_and_no_other_locks_are_used() {
    on_a_machine(
        r#"refused() { says "$1" "${@:2}" fairlock run job echo ran; [[ $said = *$url* ]] || echo "[$said]"; }
           set_url ''; refused empty; set_url '\xef\xbb\xbf \r\n'; refused empty
           set_url '/a\n/b\n'; refused several; set_url '/a /b'; refused several
           set_url '/a,zk://b'; refused several; set_url '\xff\xfe/\0a\0'; refused UTF-8
           set_url ./locks; refused relative; set_url locks; refused 'not an address'
           set_url mem://x; refused 'own locks'; set_url '/a\0b'; refused 'control character'
           set_url /dev/null/x; refused 'must be a directory'
           truncate -s 1G $url; refused larger
           rm $url; mkfifo $url; refused regular; rm $url; mkdir $url; refused regular; rmdir $url
           ln -s /dev/zero $url; refused regular; ln -sf gone $url; refused 'link to nothing'; rm $url
           echo /a > $url.txt; refused url.txt; rm $url.txt
           set_url /a; chmod 600 $url; refused denied $user; rm $url; chmod 700 /etc/fairlock; refused denied $user
           rmdir /etc/fairlock; ln -s gone /etc/fairlock; refused 'link to nothing'
           rm /etc/fairlock; echo /a > /etc/fairlock; refused 'Not a directory'
           ls /var/tmp"#,
        &format!("{} 77 77 64 64", ["64"; 17].join(" ")),
    );
}

#[test]
#[ignore = "needs root"]
#[cfg(all(feature = "postgres", feature = "zookeeper", feature = "etcd"))]
fn a_password_in_the_file_is_never_shown() {
    let port = Port::reserve();
    let script = r#"
        for line in postgres://ann:hunter2@$host/db "postgres://ann@$host/db?password=hunter2" zk://ann:hunter2@$host \
            etcd://ann:hunter2@$host/x?bad=1 ann:hunter2@$host ann:hunter2 hunter2 postgres://ann:hunter2/db \
            "'zk://ann:hunter2@$host'" http://ann:hunter2@$host "/a zk://ann:hunter2@$host" "/a\nhunter2" \
            "zk://ann:hunter2@$host\xff"
        do
            set_url "$line"
            fairlock run -v --connect-timeout 0.1 job true; fairlock flock --verbose f true
        done > said 2>&1
        grep hunter2 said; grep -q "postgres://ann@$host/db" said && echo tried"#;
    on_a_machine(&format!("host={}{script}", port.address()), "tried");
}

#[test]
#[ignore = "needs root"]
fn the_library_reads_the_file_and_is_refused_as_the_command_is() {
    match std::env::var(ROLE).as_deref() {
        Ok("file") => library_follows_the_file(),
        Ok(_) => assert_eq!(ClientBuilder::local().build().unwrap_err().kind(), ErrorKind::Denied),
        Err(_) => on_a_machine(
            &format!(
                r#"again=("$SUITE" --exact "$TEST" --include-ignored)
                   {ROLE}=private says '1 passed' inside 'mount -t tmpfs x /var/tmp' "${{again[@]}}"
                   mkdir /etc/fairlock; {ROLE}=file says '1 passed' "${{again[@]}}""#
            ),
            "0 0",
        ),
    }
}

fn library_follows_the_file() {
    let set_url = |text: &str| fs::write("/etc/fairlock/url", text).unwrap();
    let before = ClientBuilder::local();
    set_url("/var/tmp/team\n");
    assert_eq!(ClientBuilder::local().shared().unwrap().address(), "/var/tmp/team");
    assert_eq!(before.shared().unwrap().address(), "/var/tmp/fairlock-0");
    #[cfg(feature = "postgres")]
    {
        use fairlock::postgres::default_schema;
        assert!(default_schema().unwrap().contains(r#""fairlock".tickets"#));
        let port = Port::reserve();
        set_url(&format!("postgres://ann:hunter2@{}/shop?lock_schema=locks", port.address()));
        assert!(default_schema().unwrap().contains(r#""locks".tickets"#));
        let builder = ClientBuilder::local();
        let shown = format!("{builder:?} {:?}", builder.clone().build_closed().unwrap());
        assert!(shown.contains("ann") && !shown.contains("hunter2"), "{shown}");
    }
    set_url("");
    assert_eq!(ClientBuilder::local().build().unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
#[ignore = "needs root, and the Python package"]
fn python_follows_each_change_of_the_file() {
    let port = Port::reserve();
    let script = r#"
        mkdir /etc/fairlock
        "$PYTHON" -B - <<END
import fairlock, pathlib, pickle
url = pathlib.Path("$url")
first = fairlock.Lock("job")
for text in "/var/tmp/a", "/var/tmp/b", "":
    url.write_text(text)
    try:
        print(fairlock.Lock("job").url)
    except ValueError as error:
        print("$url" in str(error))
url.write_text("postgres://ann:hunter2@$host/db")
lock = fairlock.Lock("job")
print(b"hunter2" in pickle.dumps(lock), "hunter2" in repr(lock), pickle.loads(pickle.dumps(lock)).url == lock.url)
url.unlink()
print(first.url, fairlock.Lock("job").url)
END
        says PrivateTmp inside 'mount -t tmpfs x /var/tmp' "$PYTHON" -Bc 'import fairlock; fairlock.Lock("job")'"#;
    on_a_machine(
        &format!("host={}{script}", port.address()),
        "/var/tmp/a /var/tmp/b True False False True /var/tmp/fairlock-0 /var/tmp/fairlock-0 1",
    );
}

#[test]
#[ignore = "needs root"]
fn the_fair_flock_queues_where_the_file_says_and_is_never_refused() {
    let port = Port::reserve();
    let script = r#"
        queues_in() {
            exec 8> f; flock 8
            "${@:2}" fairlock flock f echo ran 8>&- &
            until fairlock status --url "$1" --json 2> /dev/null | grep -q fairlock.flock/; do sleep 0.005; done
            exec 8>&-; wait
        }
        set_url "$PWD/team"; queues_in ./team; queues_in ./other env FAIRLOCK_URL=./other
        for line in '' ./relative '/a /b' etcd://$host/x; do set_url "$line"; queues_in /var/tmp/fairlock-0; done
        rm $url; mkfifo $url; fairlock flock f echo ran
        fairlock flock --verbose --url ./other f true 2>&1 | grep $url; rm $url
        queues_in ./private/fairlock-0 inside 'mkdir private; mount --bind private /var/tmp'"#;
    on_a_machine(&format!("host={}{script}", port.address()), &["ran"; 8].join(" "));
}

#[test]
#[ignore = "needs root"]
fn the_default_directory_is_private_and_checked() {
    on_a_machine(
        r#"own=/var/tmp/fairlock-0
           ln -s . $own; says 'is a link' fairlock run job true; rm $own
           fairlock run job stat -c %a $own
           chmod 777 $own; says 'other users' fairlock run job true
           chmod 700 $own; chown 61001 $own; says 'belongs to user 61001' fairlock run job true"#,
        "77 700 77 77",
    );
}

/// The mounts that systemd makes for `PrivateTmp=yes` and for `PrivateTmp=disconnected`.
const PRIVATE_TMP: &str = r#"
connected='d=/var/tmp/systemd-private-1f-backup.service-Ab/tmp; mkdir -pm 1777 $d; mount --bind $d /var/tmp'
disconnected='mkdir -p t; mount -t tmpfs tmpfs t; mkdir -m 1777 t/var-tmp; mount --bind t/var-tmp /var/tmp'
"#;

#[test]
#[ignore = "needs root"]
fn a_private_var_tmp_is_refused_unless_an_address_is_given() {
    let script = r#"
        mkdir -m 1777 other
        for setup in "$connected" "$disconnected" 'mount -t tmpfs x /var/tmp' 'mount --bind other /var/tmp' \
            'mount -t tmpfs x /var' 'mount -t tmpfs x /var; mkdir -m 1777 /var/tmp'
        do
            says '--url, FAIRLOCK_URL or /etc/fairlock/url' inside "$setup" fairlock run job echo ran
            says 'private /var/tmp' inside "$setup" $user fairlock status
        done
        inside "$connected" fairlock run --url /var/tmp/fairlock-0 job echo ran
        set_url "$PWD/team"; inside "$connected" fairlock run job echo ran"#;
    on_a_machine(&format!("{PRIVATE_TMP}{script}"), &format!("{} ran ran", ["77"; 12].join(" ")));
}

#[test]
#[ignore = "needs root"]
fn systemds_mounts_are_refused_where_process_1_cannot_be_seen() {
    let script = r#"
        hide='mount -t proc -o hidepid=2 proc /proc'
        for setup in "$connected" "$disconnected"; do
            says PrivateTmp inside "$setup; $hide" $user fairlock run job echo ran
            says PrivateTmp inside "$setup" unshare --pid --fork --mount-proc fairlock run job echo ran
        done
        inside "$hide" $user fairlock run job echo ran"#;
    on_a_machine(&format!("{PRIVATE_TMP}{script}"), "77 77 77 77 ran");
}

#[test]
#[ignore = "needs root"]
fn a_namespace_that_has_the_real_directory_shares_its_locks() {
    let script = r#"
        own=/var/tmp/fairlock-0
        bound_back="mkdir -p real; mount --bind $own real; $connected; mkdir -p $own; mount --bind real $own"
        held=$(fairlock acquire job --pid $$ 2> /dev/null)
        for setup in true 'mount --bind /var/tmp /var/tmp' 'mount --rbind /var /var' "$bound_back"; do
            inside "$setup" fairlock run -qn job echo ran; echo $?
        done"#;
    on_a_machine(&format!("{PRIVATE_TMP}{script}"), "75 75 75 75");
}

#[test]
#[ignore = "needs root"]
fn a_root_of_its_own_is_a_machine_of_its_own() {
    on_a_machine(
        r#"furnish='mkdir -p root/{proc,dev,usr,var/tmp}; cp bin/fairlock root
                    for d in usr dev proc lib lib64; do
                        if [ -e /$d ]; then mkdir -p root/$d; mount --rbind /$d root/$d; fi
                    done
                    mount -t tmpfs x root/var/tmp'
           mkdir root
           inside "$furnish" chroot root /fairlock run job /usr/bin/echo chroot
           inside "mount -t tmpfs x root; $furnish" chroot root /fairlock run job /usr/bin/echo container"#,
        "chroot container",
    );
}

#[test]
#[ignore = "needs root"]
fn sudo_is_refused_where_two_users_locks_could_be_meant() {
    on_a_machine(
        r#"sudo='env SUDO_UID=61001'; $sudo fairlock run job echo ran; $user fairlock run job true
           says 'url /var/tmp/fairlock-61001' $sudo fairlock run job echo ran
           $sudo fairlock run --url /var/tmp/fairlock-0 job echo ran
           set_url "$PWD/team"; $sudo fairlock run job echo ran"#,
        "ran 64 ran ran",
    );
}

/// The page's own lines, played by two users after root has made the directory and used it.
#[test]
#[ignore = "needs root"]
fn users_share_the_gpus_as_the_manual_says() {
    let page = include_str!("../../docs/how-to/gpus.md");
    let find = |word: &str| page.lines().find(|line| line.contains(word)).unwrap();
    let setup = [find("sudo install"), find("sudo tee")].join("\n");
    let train = find("--slots 4 --take").replace("./train.sh", "./train");
    let train = train.replace('\'', r"\047");
    on_a_machine(
        &format!(
            r#"sudo() {{ "$@"; }}; mount -t tmpfs lib /var/lib; export GPUS=2
                   {{ {setup}
                   }} > /dev/null
                   fairlock run gpu true
                   printf '#!/bin/sh\necho $CUDA_VISIBLE_DEVICES; $NEXT' > train; chmod +x train
                   cat > line <<< "$(printf %b '{train}')"
                   other='setpriv --reuid=61002 --regid=61002 --clear-groups'
                   mkfifo -m 666 first
                   NEXT='cat first' $user sh line & exec 3> first
                   $other sh line; exec 3>&-; wait"#
        ),
        "0,1 2,3",
    );
}

#[test]
#[ignore = "needs root"]
fn a_step_that_has_lost_its_address_is_refused() {
    on_a_machine(
        r#"export $(fairlock acquire --url ./team job --max-hold 1m); says --url fairlock run job echo ran
           fairlock run other echo ran; fairlock release; fairlock run job echo ran"#,
        "64 ran ran",
    );
}

#[test]
#[ignore = "needs root"]
fn a_directory_from_the_file_is_refused_where_it_is_private() {
    on_a_machine(
        r#"set_url /var/tmp/team; fairlock run job echo ran
           says private inside 'mount -t tmpfs own /var/tmp' fairlock run job echo ran"#,
        "ran 77",
    );
}

#[test]
#[ignore = "needs root"]
fn naming_the_default_directory_does_not_spoil_it() {
    on_a_machine(
        "umask 0; fairlock run --url /var/tmp/fairlock-0 job true; fairlock run job echo ran",
        "ran",
    );
}
