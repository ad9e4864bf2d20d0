import subprocess
import sys

import pytest

from retinue import DefinitionError, Retinue, Schedule
from retinue.errors import MissingExtra
from tests.support.teams import agent

FILE = """\
agents:
  solo: {instructions: x}
  other: {instructions: x}
workflows:
  report: {params: {days: {type: integer}}, nodes: {write: {agent: solo}}}
plans: {free: {agents: [solo, report]}}
tenants: {acme: {plan: free}}
schedules:
  job:
    cron: "0 9 * * *"
    timezone: Europe/Lisbon
    tenant: acme
    target: report
    params:
      days: 7
"""


@pytest.mark.parametrize(
    ("right", "wrong", "line", "message"),
    [
        ("0 9 * * *", "0 0 9 * * *", 13, "not five fields"),
        ("0 9 * * *", "@daily", 13, "not five fields"),
        ("0 9 * * *", "0 25 * * *", 13, "bad hour"),
        ("0 9 * * *", "0 9 30 2 *", 13, "bad day-of-month"),
        ("0 9 * * *", "0 9 */31 * MON#2", 13, "never comes round"),
        ("Europe/Lisbon", "Europe/Lisbo", 14, 'nearest is "Europe/Lisbon"'),
        ("Europe/Lisbon", "../UTC", 14, "not a time zone"),
        ("tenant: acme", "tenant: acne", 15, 'Did you mean "acme"'),
        ("tenant: acme", "user: ann", 12, "has tenants, so name one"),
        ("target: report", "target: repot", 16, 'Did you mean "report"'),
        ("target: report", "target: other", 16, 'tenant "acme" has no agent'),
        ("target: report", "target: solo", 12, "needs a message"),
        ("days: 7", "dais: 7", 18, 'Did you mean "days"'),
        ("days: 7", "days: many", 17, "do not fit"),
    ],
)
def test_mistake_is_reported_with_its_line(project, right, wrong, line, message):
    project(FILE.replace(right, wrong))
    with pytest.raises(DefinitionError, match=rf"retinue.yaml:{line}: .*{message}"):
        Retinue.load()


def test_tenant_that_only_a_resolver_knows_is_taken_on_trust():
    def load(**fields):
        job = Schedule(name="job", cron="* * * * *", tenant="anybody", **fields)
        return Retinue([agent("solo")], model="local", schedules=[job], resolve_tenant=lambda _: {})

    load(target="its-own", input="go")
    with pytest.raises(DefinitionError, match="needs a message"):
        load(target="solo")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cronsim", None)
    with pytest.raises(MissingExtra, match=r"retinue\[server\]"):
        Schedule(name="job", cron="1 2 3 4 5", target="solo")


def test_app_without_schedules_does_not_import_cronsim():
    code = "import sys, retinue; retinue.Retinue([]); assert 'cronsim' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
