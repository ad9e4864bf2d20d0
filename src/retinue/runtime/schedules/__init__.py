"""Schedules. `managing` is what people use, `timekeeper` finds what is due, and `firing` starts it."""

from retinue.runtime.schedules.managing import Schedules
from retinue.runtime.schedules.views import ScheduleView, TickView

__all__ = ["ScheduleView", "Schedules", "TickView"]
