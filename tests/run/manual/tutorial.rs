//! The tutorial, line by line, in a shell for each machine.

use super::pages::{blocks, read};
use crate::run::rig::{Rig, Run, is_alive, pid};
use crate::support::eventually;

/// It types the tutorial's lines in their order.
struct Reader {
    lines: std::vec::IntoIter<String>,
}

impl Reader {
    fn new() -> Self {
        let text = String::from_iter(blocks(&read("docs/tutorial.md")).map(|block| block.text));
        Self { lines: Vec::from_iter(text.lines().map(String::from)).into_iter() }
    }

    fn enter(&mut self, shells: &[&Run]) {
        let line = self.lines.next().unwrap();
        shells.iter().for_each(|shell| shell.type_line(&line));
    }
}

/// The second half has its locks at the address of `server`.
fn play(server: &Rig) {
    let rig = Rig::local();
    rig.script("sleep", "#!/bin/sh\necho $$ > job; echo asleep $FAIRLOCK_FENCE; exec /bin/sleep $1");
    let shell = || rig.shell(&format!("PATH=$PWD:$PATH DATABASE_URL='{}' exec bash", server.url));
    let (one, two) = (&mut shell(), &shell());
    let queue_reaches = |rig: &Rig, length| eventually("its length", || rig.tickets("demo").len() == length);
    let mut reader = Reader::new();

    reader.enter(&[one]);
    one.await_output("I hold the lock\n");
    queue_reaches(&rig, 0);
    for length in 1..=3 {
        reader.enter(&[one]);
        queue_reaches(&rig, length);
    }
    reader.enter(&[one]);
    one.await_output("1 holding, 2 waiting");
    reader.enter(&[one]);
    one.await_message("(first)");
    reader.enter(&[one]);
    eventually("the second job", || one.stdout().matches("asleep").count() == 2);
    reader.enter(&[one]);
    one.await_output("my turn\n");

    reader.enter(&[one, two]);
    reader.enter(&[one]);
    eventually("the long job", || one.stdout().matches("asleep").count() == 3);
    reader.enter(&[two]);
    two.await_output("machine one");
    reader.enter(&[two]);
    queue_reaches(server, 2);
    reader.enter(&[one]);
    two.await_output("machine two is in\n");
    assert!(!is_alive(pid(&rig.read("job"))));

    reader.enter(&[one]);
    reader.enter(&[one]);
    let output = one.end_input().exits(0).stdout();
    let fences = Vec::from_iter(output.lines().filter_map(|line| line.parse::<u64>().ok()));
    assert!(matches!(fences[..], [first, second] if first < second), "{output}");
    assert!(!output.contains("never printed"));
    assert_eq!(reader.lines.next(), None);
}

#[test]
fn it_works_with_no_database() {
    play(&Rig::local());
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn it_works_on_postgres() {
    play(&Rig::on(crate::support::Service::Postgres));
}
