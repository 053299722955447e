use duely_history::{Error, NamespaceTotals};
use duely_proto::store::event::Kind;
use duely_proto::store::{EventTaken, RestoreDropped};
use duely_proto::v1::{
    AuditEntry, Event, EventEffect, EventOutcome, EventSource, ListEventsRequest,
};

use crate::backups::{staged, write};
use crate::rig::*;

fn event(name: &str, outcomes: &[(&str, EventEffect)]) -> Event {
    let outcome = |&(job, effect): &(&str, EventEffect)| EventOutcome {
        job: job.into(),
        effect: effect.into(),
        ..EventOutcome::default()
    };
    Event {
        namespace: "default".into(),
        source: EventSource::Emit.into(),
        name: name.into(),
        outcomes: outcomes.iter().map(outcome).collect(),
        ..Event::default()
    }
}

fn taken(number: u64, event: Event) -> Kind {
    let event = Some(Event { id: format!("e-{number}"), ..event });
    Kind::EventTaken(Box::new(EventTaken { number, event }))
}

fn all() -> ListEventsRequest {
    ListEventsRequest { namespace: "default".into(), limit: 2, ..ListEventsRequest::default() }
}

/// The numbers of the events on every page.
async fn listed(rig: &Rig, mut request: ListEventsRequest) -> Vec<u64> {
    let mut numbers = Vec::new();
    loop {
        let page = rig.history.list_events(request.clone()).await.unwrap();
        assert!(page.events.len() <= 2);
        numbers.extend(page.events.iter().map(|event| event.id[2..].parse::<u64>().unwrap()));
        request.page = page.next_page;
        if request.page.is_empty() {
            return numbers;
        }
    }
}

#[tokio::test]
async fn events_are_listed_by_every_filter_and_counted_by_effect() {
    use EventEffect::{Filtered, Joined, Refused, Started};
    let mut rig = Rig::new().await;
    let (source, error) = (EventSource::Webhook.into(), "data: it is not JSON".into());
    let late =
        AuditEntry { namespace: "default".into(), action: "run.late".into(), ..<_>::default() };
    rig.commit([
        taken(1, event("paid", &[("ship", Started), ("mail", Filtered)])),
        taken(2, event("paid", &[("ship", Refused), ("mail", Started)])),
        taken(3, event("unheard", &[])),
        taken(4, Event { namespace: "other".into(), ..event("paid", &[("ship", Refused)]) }),
        taken(5, Event { source, error, ..event("deploy", &[]) }),
        taken(6, event("paid", &[("ship", Joined)])),
        taken(7, event("moved", &[("mail", EventEffect::Error)])),
        Kind::Audit(late),
    ])
    .await;

    let of = |name: &str, job: &str, failed| ListEventsRequest {
        name: name.into(),
        job: job.into(),
        failed,
        ..all()
    };
    let with_id = |id: &str| ListEventsRequest { id: id.into(), ..all() };
    for (request, expected) in [
        (all(), vec![7, 6, 5, 3, 2, 1]),
        (of("paid", "", false), vec![6, 2, 1]),
        (of("", "mail", false), vec![7, 2, 1]),
        (of("", "deploy", false), vec![5]),
        (of("paid", "mail", false), vec![2, 1]),
        (of("", "", true), vec![7, 5, 2]),
        (of("", "ship", true), vec![2]),
        (of("absent", "", false), vec![]),
        (with_id("e-3"), vec![3]),
        (with_id("e-4"), vec![]),
    ] {
        assert_eq!(listed(&rig, request.clone()).await, expected, "{request:?}");
    }
    for request in [with_id("r-3"), ListEventsRequest { page: "x".into(), ..all() }] {
        assert!(matches!(rig.history.list_events(request).await, Err(Error::Invalid(_))));
    }
    let totals = NamespaceTotals {
        started: 2,
        joined: 1,
        filtered: 1,
        errors: 1,
        refused: 1,
        unreadable: 1,
        unmatched: 1,
        late_runs: 1,
    };
    assert_eq!(rig.history.namespace_totals("default"), totals);
}

#[tokio::test]
async fn events_expire_and_go_with_their_namespace() {
    let mut rig = Rig::new().await;
    let paid = || event("paid", &[("ship", EventEffect::Started)]);
    rig.write(now() - 48 * HOUR, (1..=2_500).map(|number| taken(number, paid()))).await;
    rig.commit([taken(2_501, paid())]).await;
    let oldest = ListEventsRequest { id: "e-2500".into(), ..all() };
    eventually("the purge", async || listed(&rig, oldest.clone()).await.is_empty()).await;
    assert_eq!(listed(&rig, all()).await, [2_501]);

    rig.commit([Kind::NamespaceDeleted("default".into()), taken(2_502, paid())]).await;
    assert_eq!(listed(&rig, all()).await, [2_502]);
    let db = rusqlite::Connection::open(rig.index().join("runs.db")).unwrap();
    let rows = db.query_row("SELECT count(*) FROM event_jobs", [], |row| row.get::<_, i64>(0));
    assert_eq!(rows.unwrap(), 1);
}

#[tokio::test]
async fn a_backup_has_the_events_and_a_dropped_restore_takes_them_back() {
    let mut source = Rig::new().await;
    let paid = || event("paid", &[("ship", EventEffect::Started)]);
    source.commit([taken(2, paid())]).await;
    let export = source.history.export().await.unwrap();
    source.commit([taken(3, paid())]).await;
    let records = write(&source, export);

    let mut target = Rig::new().await;
    target.commit([taken(1, event("own", &[])), taken(2, event("own", &[]))]).await;
    let floor = target.write(now(), staged(records)).await;
    target.settle().await;
    assert_eq!(listed(&target, all()).await, [3, 2, 1]);
    assert_eq!(listed(&target, ListEventsRequest { job: "ship".into(), ..all() }).await, [3, 2]);
    assert_eq!(target.history.namespace_totals("default").started, 0);

    target.commit([Kind::RestoreDropped(RestoreDropped { floor })]).await;
    assert_eq!(listed(&target, all()).await, [1]);
}
