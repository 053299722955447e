//! Cron expressions, time zones and calendars.
