//! Seeing a job to its death, where nothing else is to be done meanwhile.

use std::time::Duration;

use crate::os::family::Family;

const GLANCE: Duration = Duration::from_millis(5);

pub fn kill_and_wait(family: &mut Family) {
    family.kill();
    while !family.is_empty() {
        std::thread::sleep(GLANCE);
        family.kill();
    }
}
