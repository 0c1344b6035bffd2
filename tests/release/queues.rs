//! Order, modes and revocation between the two versions, on each back end that the release has.

use crate::site::Version::{Released, Today};
use crate::site::{BOTH_WAYS, Site};

macro_rules! everywhere {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::Site;

            #[test]
            #[ignore = "needs the last release"]
            fn local() {
                super::$case(&Site::new(None));
            }

            #[test]
            #[cfg(feature = "zookeeper")]
            #[ignore = "needs the last release and ZooKeeper"]
            fn zookeeper() {
                super::$case(&Site::new(Some(crate::support::Service::ZooKeeper)));
            }

            #[test]
            #[cfg(feature = "etcd")]
            #[ignore = "needs the last release and etcd"]
            fn etcd() {
                super::$case(&Site::new(Some(crate::support::Service::Etcd)));
            }
        }
    )*};
}

everywhere!(
    jobs_run_in_order_with_rising_fences,
    readers_share,
    slots_are_shared_out,
    each_revokes_the_other,
    a_pool_shares_no_member_with_the_release,
    the_release_does_not_trip_over_a_record_or_a_plea,
);

fn jobs_run_in_order_with_rising_fences(site: &Site) {
    let versions = [Released, Today, Today, Released, Released, Today];
    let jobs = versions.map(|version| site.join(version, &["--label", "naïve \"v42\""]));

    // Today's JSON may have more fields.
    let (old, new) = (site.tickets(Released), site.tickets(Today));
    assert_eq!((old.len(), new.len()), (6, 6));
    for (old, new) in old.iter().zip(&new) {
        assert_eq!(old["label"], "naïve \"v42\"");
        assert!(old.as_object().unwrap().iter().all(|(key, value)| new[key] == *value), "{old} {new}");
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
        assert_eq!(slots, [Some(0), Some(1)]);
        site.expect(other, 75, &["run", "-n", "--slots=2", "job", "true"]);
        second.finish();
        assert_eq!(third.started().1, Some(1));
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
            let id = site.tickets(revoker)[1]["id"].as_str().unwrap().to_owned();
            site.expect(revoker, 0, &[&["revoke", "job", &id], force].concat());
            waiter.exits(76);
            site.expect(revoker, 0, &[&["revoke", "job"], force].concat());
            holder.exits(76);
            next.started();
            next.finish();
        }
    }
}

fn a_pool_shares_no_member_with_the_release(site: &Site) {
    let mut old = site.join(Released, &["--slots=3"]);
    assert_eq!(old.started().1, Some(0));
    let mut new = site.join(Today, &["--pool=0,1"]);
    assert_eq!(new.started().1, Some(1));
    site.expect(Released, 75, &["run", "-n", "--slots=3", "job", "true"]);
    let (mut late, mut last) = (site.join(Released, &["--slots=3"]), site.join(Today, &["--pool=0,1"]));
    let id = site.tickets(Released)[1]["id"].as_str().unwrap().to_owned();
    site.expect(Released, 0, &["revoke", "job", &id]);
    new.exits(76);
    assert_eq!(late.started().1, Some(1));
    old.finish();
    assert_eq!(last.started().1, Some(0));
    late.finish();
    last.finish();
}

fn the_release_does_not_trip_over_a_record_or_a_plea(site: &Site) {
    let recorded = ["run", "-n", "--record", "job", "printenv", "FAIRLOCK_PREVIOUS"];
    assert_eq!(site.expect(Today, 0, &recorded), "none\n");
    assert!(site.expect(Released, 0, &["status", "--json"]).contains(r#""locks":[]"#));
    let mut holder = site.join(Today, &["--supersede", "--record"]);
    holder.started();
    let (mut old, mut newer) = (site.join(Released, &["--exclusive"]), site.join(Today, &["--supersede"]));
    let states = Vec::from_iter(site.tickets(Released).iter().map(|ticket| ticket["state"].clone()));
    assert_eq!(states, ["holding", "waiting", "waiting"]);
    site.expect(Released, 75, &["run", "-n", "job", "true"]);
    holder.finish();
    old.started();
    site.expect(Today, 0, &["release", "job", site.tickets(Today)[0]["id"].as_str().unwrap()]);
    old.exits(76);
    newer.started();
    newer.finish();
    assert_eq!(site.expect(Today, 0, &recorded), "ok\n");
}
