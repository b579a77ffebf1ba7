"""JSON Lines logging to standard error."""

import logging

import orjson


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"logger": record.name, **getattr(record, "fields", {})}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        message = record.getMessage().encode(errors="replace").decode()
        entry = {"time": record.created, "level": record.levelname.lower(), "message": message}
        return orjson.dumps(entry | fields, default=str).decode()


def configure_json_logging() -> None:
    """Pass `extra={"fields": {...}}` to a logger to add keys to its line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("mgat_service", "mgat_trainer", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
