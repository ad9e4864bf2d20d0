"""What must hold after tests.chaos. Journals are held against what the provider, the tools and the clients saw."""

import re
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

TAKEOVER_SECONDS = 10
REPLIES = {"boss": 4, "clerk": 2, "cashier": 2, "thrifty": 2, "timer": 2}
ENDED = "completed", "failed", "cancelled"


class Effect(NamedTuple):
    run: str
    key: str
    pid: str
    schedule: str


def effects():
    return [Effect(*line.split()) for line in Path("effects").read_text().split("\n")[:-1]]


def of_type(events, *kinds):
    return [event for event in events if event["type"] in kinds]


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def mark_of(request):
    """A conversation keeps its first prompt, so there only the latest input tells the run."""
    return (re.findall(r"turn=(\w+)", request.raw.decode()) or re.findall(r"mark=(\S+)", request.system))[-1]


def check_stops(load, runs):
    for run_id in load.accepted.keys() - runs.keys():
        yield f"{run_id} was accepted, and is lost"
    for run_id, run in runs.items():
        plan, stop = load.accepted.get(run_id), (run["status"], run["reason"])
        if plan is None and run["target"] != "timer":
            yield f"{run_id} was never accepted, so a request started two runs"
        allowed = (
            run["status"] == "completed"
            or (run["status"] == "cancelled" and plan and plan.cancel_after is not None)
            or (run["status"] == "waiting" and plan and plan.ignored and run["reason"])
            or (stop == ("halted", "quota") and run["tenant"] == "small")
        )
        if not allowed or (run_id in load.cancelled and run["status"] not in ENDED):
            yield f"{run_id} ({run['target']}) is left {stop}"


def check_calls(load, runs, journals, provider):
    asked = Counter(map(mark_of, provider.requests))
    yield from (f"the provider refused a request: {problem}" for problem in provider.refused)
    for run_id, events in journals.items():
        run, replies = runs[run_id], len(of_type(events, "model.completed"))
        if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
            yield f"{run_id} has a gap in its journal"
        if replies > REPLIES[run["target"]] or (run["status"] == "completed" and replies != REPLIES[run["target"]]):
            yield f"{run_id} ({run['target']}) has {replies} replies"
        asked[events[0]["params"]["mark"]] -= replies + len(of_type(events, "model.failed"))
    yield from (f"{count} requests of {mark} repeat a committed call" for mark, count in (+asked).items())


def check_effects(runs, journals):
    made = effects()
    for run_id, count in Counter(effect.run for effect in made).items():
        if count > 1 or run_id not in runs:
            yield f"{run_id} had {count} effects, and {'is' if run_id in runs else 'is not'} stored"
    charged = {effect.run for effect in made}
    for run_id, run in runs.items():
        approved = any(event["approved"] for event in of_type(journals[run_id], "approval.decided"))
        if run["status"] == "completed" and run_id not in charged:
            yield f"{run_id} completed without its effect"
        if run["target"] == "cashier" and run_id in charged and not approved:
            yield f"{run_id} had its effect without an approval"


def check_conversations(load, journals):
    for name, ids in load.conversations.items():
        ended = 0
        for events in (journals[run_id] for run_id in ids if run_id in journals):
            if (calls := of_type(events, "model.started")) and moment(calls[0]["time"]) < ended:
                yield f"two runs of the conversation {name} overlapped"
            ended = moment(events[-1]["time"])


def check_ticks(runs, histories, minutes):
    """`minutes` is how many began while there were workers."""
    fired = defaultdict(list)
    for effect in effects():
        fired[effect.schedule].append(effect.run)
    for name, ticks in histories.items():
        started = [tick["runId"] for tick in ticks if tick["outcome"] == "started"]
        if len({tick["time"] for tick in ticks}) < len(ticks) or len(fired[name]) > minutes:
            yield f"a tick of {name} was doubled"
        if not started or len(started) < len(ticks) or sorted(started) != sorted(fired[name]):
            yield f"{name} has the ticks {ticks}, and the effects of {fired[name]}"
    ticked = {tick["runId"] for ticks in histories.values() for tick in ticks}
    yield from (
        f"{key} belongs to no tick" for key, run in runs.items() if run["target"] == "timer" and key not in ticked
    )


def check_readers(load, journals):
    for run_id, seen in load.read.items():
        if seen != journals.get(run_id):
            yield f"the reader of {run_id} saw {[event['seq'] for event in seen]} of {len(journals.get(run_id, ()))}"


def takeovers(fleet, journals):
    """For each, the seconds from the first fault after the old driver's last event to the new driver's first."""
    for run_id, events in journals.items():
        for before, event in pairwise(events):
            if event["type"] == "run.paused" and event["reason"] == "crash":
                last, taken = moment(before["time"]), moment(event["time"])
                yield fleet.uptime(next((at for at in fleet.faults if last <= at < taken), last), taken), run_id


def starts(fleet, journals):
    """The seconds for which each run waited for its first drive. A worker may have died with its job."""
    for run_id, events in journals.items():
        if len(events) > 1 and not events[0].get("conversation"):
            yield fleet.uptime(moment(events[0]["time"]), moment(events[1]["time"])), run_id
