//! Jobs that fill a cluster.

use duely_proto::v1;

/// Requests for `count` jobs that each fire once a day, at a minute of their own, with a zone and a
/// parameter.
pub fn daily_jobs(count: u32, handler: &str) -> impl Iterator<Item = v1::ApplyRequest> {
    const A_REQUEST: u32 = 2_000;
    let job = move |number: u32| {
        let cron = format!("{} {} * * *", number % 60, number / 60 % 24);
        v1::JobSpec {
            name: format!("daily-report-{number}"),
            params: [("customer".into(), number.to_string())].into(),
            schedule: Some(v1::Schedule {
                kind: Some(v1::schedule::Kind::Cron(cron)),
                timezone: "Europe/Berlin".into(),
                ..<_>::default()
            }),
            run: Some(v1::Action {
                kind: Some(v1::action::Kind::Handler(handler.into())),
                ..<_>::default()
            }),
            ..<_>::default()
        }
    };
    (0..count).step_by(A_REQUEST as usize).map(move |first| {
        let jobs = (first..count.min(first + A_REQUEST)).map(job).collect();
        v1::ApplyRequest { jobs, ..<_>::default() }
    })
}
