//! Job files: parsing, validation, export and crontab import.
