//! Order, modes, superseding and revocation between the two versions.

use super::site::Version::{Released, Today};
use super::site::{BOTH_WAYS, Site, assert_extends};
use crate::support::eventually;

everywhere!(
    jobs_run_in_order_with_rising_fences,
    readers_share,
    slots_are_shared_out,
    each_revokes_the_other,
    a_pool_and_slots_share_no_member,
    a_job_that_takes_many_is_not_overtaken,
    each_supersedes_the_other,
);

fn jobs_run_in_order_with_rising_fences(site: &Site) {
    let versions = [Released, Today, Today, Released, Released, Today];
    let jobs = versions.map(|version| site.join(version, &["--label", "naïve \"v42\""]));

    // That is the last change to a ticket, so both versions read the same ones.
    eventually("the hold's start to be noted", || !site.tickets(Today)[0]["held_since"].is_null());
    let (old, new) = (site.tickets(Released), site.tickets(Today));
    assert_eq!((old.len(), new.len()), (6, 6));
    for (old, new) in old.iter().zip(&new) {
        assert_eq!(old["label"], "naïve \"v42\"");
        assert_extends(old, new);
    }

    let mut last = 0;
    for mut job in jobs {
        let (fence, _) = job.started();
        assert!(fence > last);
        for version in [Released, Today] {
            site.expect(version, 0, &["check", "job", &fence.to_string()]);
            site.expect(version, 76, &["check", "job", &last.to_string()]);
            site.expect(version, 75, &["run", "-n", "job", "true"]);
        }
        job.finish();
        last = fence;
    }
    assert!(site.tickets(Released).is_empty() && site.tickets(Today).is_empty());
}

fn readers_share(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let mut readers = [one, other].map(|version| site.join(version, &["--shared"]));
        assert_ne!(readers[0].started(), readers[1].started());
        let mut writer = site.join(one, &[]);
        site.expect(other, 75, &["run", "-n", "--shared", "job", "true"]);
        for reader in readers {
            assert_eq!(site.tickets(other).last().unwrap()["state"], "waiting");
            reader.finish();
        }
        writer.started();
        writer.finish();
    }
}

fn slots_are_shared_out(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let [mut first, mut second, mut third] =
            [one, other, one].map(|version| site.join(version, &["--slots=2"]));
        let slots = [first.started().1, second.started().1];
        assert_eq!(slots, ["0", "1"]);
        site.expect(other, 75, &["run", "-n", "--slots=2", "job", "true"]);
        second.finish();
        assert_eq!(third.started().1, "1");
        site.expect(other, 78, &["run", "-n", "--slots=3", "job", "true"]);
        first.finish();
        third.finish();
    }
}

fn each_revokes_the_other(site: &Site) {
    for (owner, revoker) in BOTH_WAYS {
        for force in [&[][..], &["--force"]] {
            let mut holder = site.join(owner, &["--exclusive"]);
            let (waiter, mut next) = (site.join(owner, &[]), site.join(revoker, &[]));
            holder.started();
            let id = site.ticket_id(revoker, 1);
            site.expect(revoker, 0, &[&["revoke", "job", &id], force].concat());
            waiter.exits(76);
            site.expect(revoker, 0, &[&["revoke", "job"], force].concat());
            holder.exits(76);
            next.started();
            next.finish();
        }
    }
}

fn a_pool_and_slots_share_no_member(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let mut slot = site.join(one, &["--slots=3"]);
        assert_eq!(slot.started().1, "0");
        let mut member = site.join(other, &["--pool=0,1"]);
        assert_eq!(member.started().1, "1");
        site.expect(one, 75, &["run", "-n", "--pool=0,1", "job", "true"]);
        let spare = site.expect(one, 0, &["run", "-n", "--slots=3", "job", "printenv", "FAIRLOCK_SLOT"]);
        assert_eq!(spare, "2\n");

        let mut late = site.join(one, &["--pool=0,1"]);
        let mut last = site.join(other, &["--pool=0,1"]);
        site.expect(one, 0, &["revoke", "job", &site.ticket_id(one, 1)]);
        member.exits(76);
        assert_eq!(late.started().1, "1");
        slot.finish();
        assert_eq!(last.started().1, "0");
        late.finish();
        last.finish();
    }
}

fn a_job_that_takes_many_is_not_overtaken(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let mut first = site.join(one, &["--pool=a,b,c", "--take=2"]);
        assert_eq!(first.started().1, "a,b");
        assert_eq!(site.tickets(other)[0]["members"], serde_json::json!(["a", "b"]));
        let mut wide = site.join(other, &["--pool=b,c", "--take=2"]);
        site.expect(one, 75, &["run", "-n", "--pool=c", "job", "true"]);
        site.expect(one, 0, &["run", "-n", "--pool=d", "job", "true"]);
        first.finish();
        assert_eq!(wide.started().1, "b,c");
        wide.finish();
    }
}

fn each_supersedes_the_other(site: &Site) {
    for (one, other) in BOTH_WAYS {
        let mut holder = site.join(one, &["--supersede"]);
        holder.started();
        let mut plain = site.join(one, &["--exclusive"]);
        let older = site.join(one, &["--supersede"]);
        let mut newer = site.join(other, &["--supersede"]);
        older.exits(79);
        let states = Vec::from_iter(site.tickets(one).iter().map(|ticket| ticket["state"].clone()));
        assert_eq!(states, ["holding", "waiting", "waiting"]);
        site.expect(one, 75, &["run", "-n", "job", "true"]);

        holder.finish();
        plain.started();
        site.expect(other, 0, &["release", "job", &site.ticket_id(other, 0)]);
        plain.exits(76);
        newer.started();
        newer.finish();
    }
}
