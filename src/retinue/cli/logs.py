"""The log of a server or a worker."""

import logging


def start_logging(json: bool) -> None:
    logging.basicConfig(level=logging.WARNING)
