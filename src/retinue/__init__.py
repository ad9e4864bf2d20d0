"""Retinue runs teams of LLM agents for many tenants."""

import logging

from retinue.definitions.agent import Agent, Document, Example, Settings
from retinue.definitions.guards import Guards
from retinue.definitions.limits import Limits, Quota
from retinue.definitions.mcp import McpServer
from retinue.definitions.provider import Price, Provider
from retinue.definitions.remote import RemoteAgent
from retinue.definitions.schedule import Schedule
from retinue.definitions.tenant import Plan, Tenant
from retinue.definitions.tool import Approval, Tool
from retinue.definitions.workflow import Step, Team, Workflow
from retinue.errors import (
    Conflict,
    DefinitionError,
    Forbidden,
    InputError,
    MissingExtra,
    ModelError,
    NotFound,
    NotReady,
    OutcomeUnknown,
    Question,
    Refused,
    RetinueError,
    RunError,
    StoreError,
    ToolError,
)
from retinue.kernel import events
from retinue.kernel.events import Event
from retinue.kernel.messages import Usage
from retinue.runtime.app import Retinue
from retinue.runtime.principal import Principal
from retinue.runtime.run import Run
from retinue.runtime.sync import run_sync
from retinue.tools.context import Context
from retinue.tools.files import File
from retinue.tools.function import tool

__all__ = [
    "Agent",
    "Approval",
    "Conflict",
    "Context",
    "DefinitionError",
    "Document",
    "Event",
    "Example",
    "File",
    "Forbidden",
    "Guards",
    "InputError",
    "Limits",
    "McpServer",
    "MissingExtra",
    "ModelError",
    "NotFound",
    "NotReady",
    "OutcomeUnknown",
    "Plan",
    "Price",
    "Principal",
    "Provider",
    "Question",
    "Quota",
    "Refused",
    "RemoteAgent",
    "Retinue",
    "RetinueError",
    "Run",
    "RunError",
    "Schedule",
    "Settings",
    "Step",
    "StoreError",
    "Team",
    "Tenant",
    "Tool",
    "ToolError",
    "Usage",
    "Workflow",
    "events",
    "run_sync",
    "tool",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
