//! The PostgreSQL schema of one version serves the other.

#![cfg(feature = "postgres")]

use super::records::previous;
use super::site::{BOTH_WAYS, Site, Version};
use crate::support::{Cluster, Service};

fn sql(statements: &str) -> Result<String, String> {
    Cluster::shared(Service::Postgres).member(0).try_sql("app", statements)
}

fn check_grant(site: &Site, fence: u64) -> Result<String, String> {
    sql(&format!("SELECT {}.check_grant('job', {fence})", &site.root[1..]))
}

/// `heir` first connects while a job of `maker` holds and another waits.
fn the_heir_joins_a_store_in_use(site: &Site, maker: Version, heir: Version) {
    assert_eq!(previous(site, maker), "none\n");
    let mut holder = site.join(maker, &[]);
    let (first_fence, _) = holder.started();
    let waiter = site.join(maker, &[]);
    let newcomer = site.join(heir, &[]);
    check_grant(site, first_fence).unwrap();
    holder.finish();

    let mut last_fence = first_fence;
    for mut job in [waiter, newcomer] {
        let (fence, _) = job.started();
        assert!(fence > last_fence);
        check_grant(site, fence).unwrap();
        assert!(check_grant(site, last_fence).unwrap_err().contains("no longer holds"));
        job.finish();
        last_fence = fence;
    }
    assert_eq!(previous(site, heir), "ok\n");
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_schema_that_a_first_lock_made_is_shared() {
    for (maker, heir) in BOTH_WAYS {
        the_heir_joins_a_store_in_use(&Site::on(Service::Postgres), maker, heir);
    }
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn a_schema_that_an_administrator_made_is_shared() {
    for (maker, heir) in BOTH_WAYS {
        let site = Site::on(Service::Postgres);
        sql(&site.expect(maker, 0, &["schema"])).unwrap();
        the_heir_joins_a_store_in_use(&site, maker, heir);
    }
}
