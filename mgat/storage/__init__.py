"""The database, the event log, the artifact store and the version registry."""
