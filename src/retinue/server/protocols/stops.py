"""Why a run gave no answer, in the words that its reader may see."""

from retinue.kernel import events as e


def status_of(stop: e.RunStopped) -> str:
    return "pending" if isinstance(stop, e.RunPaused) else stop.type.removeprefix("run.")


def account_of(stop: e.RunStopped) -> str:
    status, reason = status_of(stop), getattr(stop, "reason", "")
    if isinstance(stop, e.RunCancelled):
        return "the run was cancelled."
    if reason == "queued":
        return "the message is queued behind an earlier run of its conversation."
    detail = getattr(stop, "error", "") or getattr(stop, "message", "")
    head = f"the run {status if status in ('failed', 'halted') else f'is {status}'} ({reason})"
    return f"{head}: {detail}" if detail else f"{head}."
